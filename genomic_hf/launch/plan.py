"""Turn memory estimates into advice: a table, the strategy that fits, and its command."""

from __future__ import annotations

import math
import shlex
from dataclasses import replace

from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.architecture.releases import BY_SIZE, RELEASES
from genomic_hf.common.errors import InputError
from genomic_hf.common.files import format_bytes
from genomic_hf.launch.devices import Devices, launched_world_size
from genomic_hf.launch.memory import (
    Workload,
    cheapest_fit,
    estimate,
    forward_estimate,
    longest_record,
    usable_strategies,
    with_least_recomputation,
)

_GB = 1e9
_HARDWARE = {
    "Laptop, 16 GB": Devices("cpu", 1, 16 * _GB, 16 * _GB),
    "1 GPU, 24 GB": Devices("cuda", 1, 24 * _GB, 64 * _GB),
    "1 A40, 48 GB": Devices("cuda", 1, 48 * _GB, 64 * _GB),
    "1 A100 or H100, 80 GB": Devices("cuda", 1, 80 * _GB, 128 * _GB),
    "4 A100 or H100, 80 GB": Devices("cuda", 4, 80 * _GB, 512 * _GB),
}
_SHORTEST_WINDOW = 512


def launch_command(work: Workload, strategy: str, devices: Devices, flags: list[str]) -> str:
    start = ["genomic-hf"]
    if devices.count > 1:
        start = ["torchrun", f"--nproc_per_node={devices.count}", "-m", "genomic_hf"]
    words = [*start, "train", *flags, "--window", str(work.window)]
    words += ["--quantize", work.quantize] if work.quantize else []
    return shlex.join(words + ([] if strategy == "ddp" else ["--deepspeed", strategy]))


def best_effort(work: Workload, devices: Devices) -> tuple[Workload, str] | None:
    """The cheapest fit, with the window halved as often as it takes."""
    while not (found := cheapest_fit(work, devices)) and work.window > _SHORTEST_WINDOW:
        work = replace(work, window=work.window // 2)
    return found


def describe_plan(work: Workload, devices: Devices, flags: list[str]) -> list[str]:
    titles = ("weights", "adapters", "optimizer", "activations", "per device", "host", "recomputed")
    lines = [
        f"{work.blocks} of {work.config.num_hidden_layers} blocks, {work.batch} x {work.window:,} "
        f"bases a device, rank {work.lora_rank}, {work.quantize or 'not quantised'}",
        f"{devices.count} x {devices.kind} with {format_bytes(devices.memory)}; "
        f"host with {format_bytes(devices.host_memory)}",
        "",
        f"{'strategy':<14}{''.join(f'{title:>13}' for title in titles)}  fits",
    ]
    for strategy in usable_strategies(work, devices):
        planned = with_least_recomputation(work, strategy, devices.count, devices)
        needs = estimate(planned, strategy, devices.count, devices.count)
        cells = "".join(
            f"{format_bytes(n) if n else '-':>13}" for n in (*needs[:4], needs.device, needs.host)
        )
        fits = "yes" if needs.fits(devices) else "no"
        lines.append(f"{_name(strategy, devices):<14}{cells}{planned.recomputed:>13}  {fits}")
    lines += ["", _describe_longest(work, devices)]
    if not (found := best_effort(work, devices)):
        return [*lines, "", "Nothing fits. Use a smaller model, a lower --layer or more memory."]
    return [
        *lines,
        "",
        f"Cheapest that fits: {_describe_fit(work, *found, devices)}. With your files, run:",
        f"  {launch_command(*found, devices, flags)} --fasta GENOME --annotation GENES",
    ]


def deepspeed_config_for(work: Workload, devices: Devices) -> str:
    """What a bare `--use_deepspeed` means: the cheapest that fits, or else the leanest."""
    shardable = devices.kind == "cuda" and not work.quantize
    names = ("zero2", "zero3", "zero3_offload") if shardable else ("zero2",)
    ranks = launched_world_size()
    return next(
        (n for n in names if estimate(work, n, ranks, devices.count).fits(devices)), names[-1]
    )


def check_fits(work: Workload, strategy: str, devices: Devices) -> None:
    needs = estimate(work, strategy, launched_world_size(), devices.count)
    if needs.fits(devices):
        return
    found = best_effort(work, devices)
    cure = f"What fits: {_describe_fit(work, *found, devices)}" if found else "Nothing fits here"
    host = f" and {format_bytes(needs.host)} on the host" if needs.host else ""
    raise InputError(
        f"This run needs about {format_bytes(needs.device)} a device{host}, of which "
        f"{format_bytes(needs.activations)} are activations; a device has "
        f"{format_bytes(devices.memory)}. {cure}. See `genomic-hf plan`, or pass "
        "--skip_memory_check."
    )


def check_backbone_fits(work: Workload, devices: Devices) -> None:
    needs = forward_estimate(work)
    if not needs.fits(devices):
        raise InputError(
            f"The backbone needs about {format_bytes(needs.device)} on each device, and a device "
            f"has {format_bytes(devices.memory)}. Pass --quantize, a lower --layer, a shorter "
            "--window, or --skip_memory_check."
        )


def hardware_table() -> list[str]:
    lines = [
        "| Hardware | Model | Memory a device | Blocks recomputed | Command |",
        "| --- " * 5 + "|",
    ]
    for hardware, devices in _HARDWARE.items():
        for size, name in BY_SIZE.items():
            config, is_lean = Evo2Config(**RELEASES[name].settings()), devices.kind == "cuda"
            work = Workload(
                config, config.tap.block + 1, config.default_window, 1, 16, is_lean=is_lean
            )
            if found := best_effort(work, devices):
                work = with_least_recomputation(*found, devices.count, devices)
                needs = format_bytes(estimate(work, found[1], devices.count, devices.count).device)
                command = launch_command(*found, devices, ["--model_size", size])
                cells = (
                    hardware,
                    size.upper(),
                    needs,
                    f"{work.recomputed} of {work.blocks}",
                    f"`{command}`",
                )
                lines.append(f"| {' | '.join(cells)} |")
    return lines


def _describe_longest(work: Workload, devices: Devices) -> str:
    one, whole = replace(devices, count=1), replace(work, blocks=work.config.num_hidden_layers)
    embed, score = (longest_record(each, one) for each in (work, whole))
    embed_text, score_text = (
        "any length"
        if math.isinf(x)
        else f"{float(f'{x:.2g}'):,.0f} bases"
        if x
        else "none without offloading"
        for x in (embed, score)
    )
    return (
        f"The longest record that fits one device: {embed_text} for `embed`, and {score_text} for "
        f"`score`. The model was trained on {work.config.max_position_embeddings:,}."
    )


def _name(strategy: str, devices: Devices) -> str:
    return "single" if strategy == "ddp" and devices.count == 1 else strategy


def _describe_fit(asked: Workload, work: Workload, strategy: str, devices: Devices) -> str:
    changes = [_name(strategy, devices) if strategy == "ddp" else f"--deepspeed {strategy}"]
    if work.quantize != asked.quantize:
        changes.append(f"--quantize {work.quantize}")
    if work.window != asked.window:
        changes.append(f"--window {work.window}")
    return ", ".join(changes)
