"""Estimate the memory of a training step from the shapes alone. docs/hardware.md has the method."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.launch.devices import Devices
from genomic_hf.models.heads import head_hidden_size
from genomic_hf.ops.hyena import CPU_TILE, DEVICE_TILE

STRATEGIES = ("ddp", "zero2", "zero3", "zero3_offload")  # by rising cost in time
USABLE_SHARE = 0.9  # The rest is for the CUDA context and the allocator's slack.
HOST_SHARE = 0.8  # of a memory that the model shares with the system and with Python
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
    checkpointing: bool = True
    next_base: bool = False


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
    host = 0.0
    if stage == 3:
        gathered = 2 * weights / work.blocks  # the block that runs, and the one being fetched
        weights, values = weights / ranks, values / ranks
        if strategy.endswith("offload"):
            host = (weights + values + gradients + optimizer) * ranks_on_node
            weights = values = gradients = optimizer = 0
        weights += gathered
    return Estimate(weights, values + gradients, optimizer, _activation_bytes(work), host)


def forward_estimate(work: Workload) -> Estimate:
    """For the whole backbone on each device, with no gradients."""
    values = 4 * work.config.hidden_size + 3 * work.config.intermediate_size
    activations = 2 * work.window * values * work.element_size
    return Estimate(_weight_bytes(work), 0, 0, activations, 0)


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


def _activation_bytes(work: Workload) -> float:
    width, inner = work.config.hidden_size, work.config.intermediate_size
    positions = work.batch * work.window * (1 if work.next_base else 2)
    # Values a position that one block saves for its backward pass.
    block = (16 if work.lora_rank is None else 9) * width + 3 * inner + 6 * (work.lora_rank or 0)
    backward = 3 * inner + 2 * width
    if work.next_base:
        top = 3 * work.config.vocab_size * 4 / work.element_size
    else:
        top = 5 * width + 3 * head_hidden_size(width)
    if work.checkpointing:
        values = work.blocks * width + max(block + backward, top)
    else:
        values = work.blocks * block + max(backward, top)
    dropout_pool = inner
    tile = min(positions * width, max(CPU_TILE, DEVICE_TILE // 8))
    return (positions * (values + dropout_pool) + tile) * work.element_size
