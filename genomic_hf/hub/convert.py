"""Stream an Arc-format checkpoint into a folder of safetensors shards."""

from __future__ import annotations

import json
import math
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor
from tqdm import tqdm

from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.architecture.tokenization import Evo2Tokenizer
from genomic_hf.common.errors import InputError, note, some
from genomic_hf.common.files import require_disk, share_weights
from genomic_hf.hub.arc_file import ArcFile, JoinedParts, StoredTensor
from genomic_hf.hub.arc_layout import ArcTensor, arc_layout, is_weight

SHARD_BYTES = 1 << 30


def convert_checkpoint(parts: list[Path], folder: Path, config: Evo2Config, fp8: bool) -> None:
    """`folder` is a temporary name, which the caller renames once this returns."""
    layout = arc_layout(config)
    require_disk(folder, _size(*layout.values()), "The converted model", "Choose another disk.")
    with JoinedParts(parts) as stream:
        source = ArcFile(stream, str(parts[0]))
        _check_tensors(source, layout)
        blobs = {k: source.read_nested(k) for k in source.entries if k.endswith("._extra_state")}
        if fp8:
            config.fp8_scales = _fp8_scales(blobs, config, source.name)
        folder.mkdir()
        _write_shards(source, layout, folder)
        Evo2Tokenizer().save_pretrained(folder)
        config.architectures = ["Evo2ForCausalLM"]
        config.save_pretrained(folder)
        share_weights(folder)


def _size(*entries: ArcTensor) -> int:
    return sum(math.prod(entry.shape) * entry.dtype.itemsize for entry in entries)


def _check_tensors(source: ArcFile, layout: dict[str, ArcTensor]) -> None:
    found = {key: value for key, value in source.entries.items() if is_weight(key)}
    misshapen = []
    for key in filter(found.__contains__, layout):
        value = found[key]
        if not isinstance(value, StoredTensor) or not value.dtype.is_floating_point:
            misshapen.append(f"{key} is not a floating-point tensor")
        elif tuple(value.shape) != layout[key].shape:
            misshapen.append(f"{key} is {tuple(value.shape)}, not {layout[key].shape}")
    problems = {
        "missing": [key for key in layout if key not in found],
        "unknown": [key for key in found if key not in layout],
        "misshapen": misshapen,
    }
    if any(problems.values()):
        lines = [
            f"\n  {len(keys)} {kind}: {some(keys, 3)}" for kind, keys in problems.items() if keys
        ]
        raise InputError(f"The tensors in {source.name} do not fit the config:{''.join(lines)}")


def _fp8_scales(blobs: dict, config: Evo2Config, name: str) -> dict[str, list[float]] | None:
    scales, lacking = {}, []
    for index, kind in enumerate(config.blocks):
        state = blobs.get(f"blocks.{index}.projections._extra_state")
        if isinstance(state, dict) and isinstance(state.get("scale_fwd"), Tensor):
            scales[str(index)] = pair = state["scale_fwd"].flatten()[:2].float().tolist()
            if len(pair) < 2 or not all(0 < scale < math.inf for scale in pair):
                raise InputError(f"{name} has unusable FP8 scales in block {index}: {pair}.")
        elif kind != "attention":
            lacking.append(index)
    if lacking and (scales or config.release):
        raise InputError(f"{name} needs FP8, but has no scales for blocks {some(lacking)}.")
    if not scales:
        note(f"{name} holds no FP8 scales, so the model will run in bfloat16.")
    return scales or None


def _write_shards(source: ArcFile, layout: dict[str, ArcTensor], folder: Path) -> None:
    shards: list[list[str]] = [[]]
    for key, entry in layout.items():
        if shards[-1] and _size(entry, *(layout[k] for k in shards[-1])) > SHARD_BYTES:
            shards.append([])
        shards[-1].append(key)
    weight_map: dict[str, str] = {}
    for number, keys in enumerate(tqdm(shards, desc="Converting", unit="shard"), 1):
        tensors: dict[str, Tensor] = {}
        for key in keys:
            tensors |= layout[key].convert(source.read(key))
        name = f"model-{number:05}-of-{len(shards):05}.safetensors"
        save_file(tensors, folder / name, metadata={"format": "pt"})
        weight_map |= dict.fromkeys(tensors, name)
    index = {"metadata": {"total_size": _size(*layout.values())}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
