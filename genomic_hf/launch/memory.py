"""Estimate the memory of a training step from the shapes alone. docs/hardware.md has the method."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.launch.devices import Devices
from genomic_hf.models.backbone import Evo2Model
from genomic_hf.models.heads import head_hidden_size
from genomic_hf.models.quantization import kind_of
from genomic_hf.ops.dispatch import verdict
from genomic_hf.ops.hyena import CPU_TILE, DEVICE_TILE

STRATEGIES = ("ddp", "zero2", "zero3", "zero3_offload")  # by rising cost in time
CHUNK = 8192  # bases of a long record that run at a time
USABLE_SHARE = 0.9  # The rest is for the CUDA context and the allocator's slack.
HOST_SHARE = 0.8  # of a memory that the model shares with the system and with Python
# Memory that only buys speed is filled less far, so that an estimate that is low does no harm.
_SPARE_SHARES = {"cuda": 0.8, "cpu": 0.5, "mps": 0.5}
_SCORE_BYTES = 10  # for each pair of positions and head: scores, weights and a gradient
_BYTES_QUANTIZED = {"int8": 1.0, "nf4": 0.5 + 4 / 64}


@dataclass(frozen=True)
class Workload:
    config: Evo2Config
    blocks: int
    window: int
    batch: int
    lora_rank: int | None  # None trains all weights
    quantize: str | None = None
    element_size: int = 2
    checkpointed: int | None = None  # blocks that are run twice to save memory; None for all
    next_base: bool = False
    is_lean: bool = False  # with the LoRA kernels, which save less for the backward pass
    holds_scores: bool = False  # Attention on a Mac builds its whole matrix.

    @property
    def recomputed(self) -> int:
        return self.blocks if self.checkpointed is None else min(self.checkpointed, self.blocks)


def workload_of(model: Any, window: int) -> Workload:
    """For running a model that is loaded."""
    backbone = next(module for module in model.modules() if isinstance(module, Evo2Model))
    size = backbone.embed_tokens.weight.element_size()
    return Workload(backbone.config, len(backbone.layers), window, 1, 0, kind_of(model), size)


class Estimate(NamedTuple):
    """Bytes on each device, and on the host for all of a node's ranks."""

    weights: float
    adapters: float
    optimizer: float
    activations: float
    host: float

    @property
    def device(self) -> float:
        return self.weights + self.adapters + self.optimizer + self.activations

    def fits(self, devices: Devices) -> bool:
        if devices.kind != "cuda":
            return self.device * devices.count + self.host <= HOST_SHARE * devices.host_memory
        return self.device <= USABLE_SHARE * devices.memory and self.host <= devices.host_memory


def estimate(work: Workload, strategy: str, ranks: int, ranks_on_node: int) -> Estimate:
    stage = int(strategy[4]) if strategy.startswith("zero") else None
    weights, trained = _weight_bytes(work), _trained_values(work)
    # DeepSpeed holds what it trains in the working precision, beside a float32 copy.
    size = 4 if stage is None else work.element_size
    values, gradients = trained * size, trained * size
    optimizer = trained * (8 if stage is None else 12) / (ranks if stage else 1)
    if work.lora_rank is None:
        weights, values = values, 0
    if stage is not None and stage >= 2:
        gradients /= ranks
    # The rank that saves copies what is trained: the best weights so far, and those it writes.
    host = 2.0 * trained * size if work.lora_rank is None else 0.0
    if stage == 3:
        work = replace(work, is_lean=False)  # ZeRO-3 needs each projection called by itself.
        gathered = 2 * weights / work.blocks  # the block that runs, and the one being fetched
        weights, values = weights / ranks, values / ranks
        if strategy.endswith("offload"):
            host += (weights + values + gradients + optimizer) * ranks_on_node
            weights = values = gradients = optimizer = 0
        weights += gathered
    return Estimate(weights, values + gradients, optimizer, _activation_bytes(work), host)


def saves_less(
    work: Workload, implementation: str, device: torch.device, dtype: torch.dtype
) -> bool:
    """Whether the LoRA kernels will run. Under `auto` this is their first use, which tries them."""
    if work.lora_rank is None:
        return False
    shapes = (work.config.hidden_size, 2), (work.config.intermediate_size, 1)
    return all(
        verdict("LoRA", implementation, device, dtype, width, work.lora_rank, count)
        for width, count in shapes
    )


def with_least_recomputation(
    work: Workload, strategy: str, ranks: int, devices: Devices
) -> Workload:
    room = _SPARE_SHARES[devices.kind] * devices.memory
    for count in range(work.blocks):
        variant = replace(work, checkpointed=count)
        if estimate(variant, strategy, ranks, devices.count).device <= room:
            return variant
    return replace(work, checkpointed=work.blocks)


def forward_estimate(work: Workload) -> Estimate:
    """For the whole backbone on each device, with no gradients."""
    values = 4 * work.config.hidden_size + 3 * work.config.intermediate_size
    activations = _positions(work) * values * work.element_size + _score_bytes(work)
    return Estimate(_weight_bytes(work), 0, 0, activations, 0)


def longest_record(work: Workload, devices: Devices) -> float:
    """For one strand in chunks, on all of the devices; infinite if no block has attention."""
    needs = forward_estimate(replace(work, window=CHUNK, batch=1, next_base=True))
    share = USABLE_SHARE if devices.kind == "cuda" else HOST_SHARE
    room = (share * devices.memory - needs.activations) * devices.count - needs.weights
    layers = work.config.blocks[: work.blocks].count("attention")
    if not layers:
        return math.inf
    # Keys and values, and one more layer's while the cache grows.
    per_base = 2 * (layers + 1) * work.config.hidden_size * work.element_size
    if work.holds_scores:
        per_base += CHUNK * work.config.num_attention_heads * _SCORE_BYTES
    return max(room // per_base, 0)


def block_bytes(work: Workload) -> float:
    return _weight_bytes(work) / work.blocks


def usable_strategies(work: Workload, devices: Devices) -> list[str]:
    """Quantised weights cannot be sharded, and sharding gains nothing in one shared memory."""
    if devices.kind != "cuda":
        return ["ddp"]
    names = STRATEGIES if devices.count > 1 else ("ddp", "zero3_offload")
    return [name for name in names if not (work.quantize and name.startswith("zero3"))]


def cheapest_fit(work: Workload, devices: Devices) -> tuple[Workload, str] | None:
    """Quantisation changes the numbers, so it comes only when no strategy fits without it."""
    fallbacks = [] if work.quantize or work.lora_rank is None else ["int8", "nf4"]
    for variant in (work, *(replace(work, quantize=name) for name in fallbacks)):
        for strategy in usable_strategies(variant, devices):
            if estimate(variant, strategy, devices.count, devices.count).fits(devices):
                return variant, strategy
    return None


def _projections(work: Workload) -> list[tuple[int, int, bool]]:
    """Inputs and outputs of each linear layer, and whether it stays in FP8's own path."""
    width, inner = work.config.hidden_size, work.config.intermediate_size
    mlp = [(width, inner, False), (width, inner, False), (inner, width, False)]
    hyena = [(width, 3 * width, work.config.needs_fp8), (width, width, False), *mlp]
    attention = [(width, width, False)] * 4 + mlp
    kinds = work.config.blocks[: work.blocks]
    return [shape for kind in kinds for shape in (attention if kind == "attention" else hyena)]


def _weight_bytes(work: Workload) -> float:
    small = _BYTES_QUANTIZED.get(work.quantize or "", work.element_size)
    linear = sum(i * o * (work.element_size if fp8 else small) for i, o, fp8 in _projections(work))
    return linear + _other_values(work) * work.element_size


def _other_values(work: Workload) -> int:
    """The embedding, and about 32 values a channel in each block for filters and norms."""
    return work.config.hidden_size * (work.config.vocab_size + 32 * work.blocks)


def _trained_values(work: Workload) -> float:
    width = work.config.hidden_size
    head = 0 if work.next_base else (2 * width + 2) * head_hidden_size(width)
    if work.lora_rank is None:
        return sum(i * o for i, o, _ in _projections(work)) + _other_values(work)
    return head + work.lora_rank * sum(i + o for i, o, _ in _projections(work))


def _positions(work: Workload) -> int:
    return work.batch * work.window * (1 if work.next_base else 2)


def _score_bytes(work: Workload) -> float:
    """For one attention block."""
    if not work.holds_scores or "attention" not in work.config.blocks[: work.blocks]:
        return 0
    return _positions(work) * work.window * work.config.num_attention_heads * _SCORE_BYTES


def _activation_bytes(work: Workload) -> float:
    width, inner = work.config.hidden_size, work.config.intermediate_size
    # Values a position that one block saves for its backward pass.
    if work.lora_rank is None:
        block = 16 * width + 3 * inner
    elif work.is_lean and not work.quantize:
        block = (8 if work.config.needs_fp8 else 7) * width + 2 * inner + 6 * work.lora_rank
    else:
        block = 9 * width + 3 * inner + 6 * work.lora_rank
    backward = 3 * inner + 2 * width
    if work.next_base:
        top = 3 * work.config.vocab_size * 4 / work.element_size
    else:
        top = 5 * width + 3 * head_hidden_size(width)
    kept = work.blocks - work.recomputed
    values = work.recomputed * width + max(max(kept, 1) * block + backward, kept * block + top)
    dropout_pool = 0 if work.is_lean else inner
    tile = min(_positions(work) * width, max(CPU_TILE, DEVICE_TILE // 8))
    held = max(work.config.blocks[work.recomputed : work.blocks].count("attention"), 1)
    ordinary = (_positions(work) * (values + dropout_pool) + tile) * work.element_size
    return ordinary + held * _score_bytes(work)
