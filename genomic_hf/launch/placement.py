"""Where a model that is only run goes: on one device if it fits, or else block by block."""

from __future__ import annotations

import atexit
import shutil
import tempfile
from typing import Any

import torch

from genomic_hf.common import files
from genomic_hf.common.errors import InputError, note
from genomic_hf.launch.devices import detect_devices, launched_world_size
from genomic_hf.launch.memory import (
    HOST_SHARE,
    USABLE_SHARE,
    Workload,
    block_bytes,
    forward_estimate,
    workload_of,
)

CPU_BATCH_BASES = 8192  # More gains nothing there.
# Beyond this many values in one activation, a GPU is as busy as it gets.
_MOST_BATCH_VALUES = 1 << 27
_BATCH_SHARE = 0.5  # of the memory that the weights leave


def placement(
    work: Workload, device: torch.device, max_memory: float | None = None
) -> dict[str, Any]:
    """Options for `from_pretrained`. `max_memory` limits the weights on each device, in bytes."""
    needs, found = forward_estimate(work), detect_devices(device.type)
    rooms: dict[Any, float] = {device.type: max_memory or float("inf")}
    if device.type == "cuda":
        room = max_memory or USABLE_SHARE * found.memory - needs.activations
        # Ranks have a GPU each, and one process has them all.
        others = range(found.count) if launched_world_size() == 1 else [device.index]
        rooms = dict.fromkeys(others, room) | {"cpu": HOST_SHARE * found.host_memory}
    if needs.weights <= next(iter(rooms.values())):
        return {"device_map": {"": device}}
    places = spread(work.blocks, block_bytes(work), rooms)
    offloaded = [place for place in places if place not in rooms or (place == "cpu" != device.type)]
    if offloaded and work.quantize:
        raise InputError("The quantised model does not fit the GPUs. Drop --quantize to offload.")
    counts = ", ".join(f"{places.count(place)} on {place}" for place in dict.fromkeys(places))
    note(f"The model is spread, with blocks {counts}{'; offloading is slow' if offloaded else ''}.")
    ends = [
        "model.embed_tokens",
        *(["model.norm", "lm_head"] if work.next_base else ["classifier"]),
    ]
    device_map = dict.fromkeys(ends, next(iter(rooms)))
    device_map |= {f"model.layers.{index}": place for index, place in enumerate(places)}
    if "disk" not in places:
        return {"device_map": device_map}
    folder = tempfile.mkdtemp(dir=files.cache_dir("offload"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return {"device_map": device_map, "offload_folder": folder}


def spread(blocks: int, size: float, rooms: dict[Any, float]) -> list[Any]:
    """Each block's place, in order. The first device keeps room for one that is offloaded."""
    counts = {place: max(int(min(room / size, blocks)), 0) for place, room in rooms.items()}
    first = next(iter(rooms))
    if sum(count for place, count in counts.items() if place == first or place != "cpu") < blocks:
        counts[first] = max(counts[first] - 1, 0)
    places = [place for place, count in counts.items() for _ in range(count)]
    return (places + ["disk"] * blocks)[:blocks]


def prediction_batch(model: Any, window: int, device: torch.device) -> int:
    """Windows at a time. It follows from the device's size alone, so a second run has the same."""
    if device.type != "cuda":
        return max(CPU_BATCH_BASES // window, 1)
    work = workload_of(model, window)
    needs = forward_estimate(work)
    room = _BATCH_SHARE * (USABLE_SHARE * detect_devices("cuda").memory - needs.weights)
    most = _MOST_BATCH_VALUES // (window * work.config.hidden_size)
    return max(min(int(room // needs.activations), most, 256), 1)
