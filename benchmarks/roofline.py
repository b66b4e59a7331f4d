"""A lower bound on the 7B's LoRA step on an H100, from shapes alone. It needs no GPU.

Each operation costs the larger of its arithmetic and its bytes at the card's ceilings, and a
kernel is charged for each tensor that it is given. Attention's arithmetic is left out.
"""

from __future__ import annotations

from collections import Counter
from typing import Any
from unittest.mock import patch

import torch
import triton
from torch._library.custom_ops import OPDEFS
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from genomic_hf import Evo2Config, Evo2ForExonClassification, Evo2PeftModel
from genomic_hf.architecture.releases import RELEASES
from genomic_hf.launch.devices import Devices
from genomic_hf.launch.memory import Workload, estimate, with_least_recomputation
from genomic_hf.ops import fir, hyena
from genomic_hf.ops.triton import lora

BFLOAT16_FLOPS, FLOAT32_FLOPS, BYTES = 750e12, 55e12, 3.0e12
FLOPS_OF = flop_registry | {torch.ops.aten.addmm_: flop_registry[torch.ops.aten.addmm]}
WINDOW, H100 = 8192, Devices("cuda", 1, 80e9, 128e9)


class Roofline(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.seconds: Any = Counter()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        if op.namespace == "genomic_hf":  # Its parts are charged one by one.
            with self:
                return OPDEFS[f"genomic_hf::{name}"]._init_fn(*args, **kwargs)
        result = op(*args, **kwargs)
        if op.is_view or name.startswith(
            ("empty", "new_empty", "_unsafe_view", "device", "detach")
        ):
            return result
        tensors = _tensors((args[1:] if name == "copy_" else args, result))
        moving, computing = _bytes(tensors) / BYTES, 0.0
        if op.overloadpacket in FLOPS_OF:
            rate = FLOAT32_FLOPS if tensors[0].dtype == torch.float32 else BFLOAT16_FLOPS
            computing = FLOPS_OF[op.overloadpacket](*args, **kwargs, out_val=result) / rate
        is_dense = name in ("mm", "addmm", "addmm_") and computing > moving
        self.seconds["dense matmuls" if is_dense else name] += max(moving, computing)
        return result

    def charge(self, kernel: Any, arguments: Any) -> None:
        self.seconds[kernel.fn.__name__] += _bytes(_tensors(arguments)) / BYTES


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _bytes(tensors: list[torch.Tensor]) -> int:
    return sum(x.numel() * x.element_size() for x in tensors)


def step(
    config: Evo2Config, implementation: str, checkpointed: int | None
) -> tuple[Counter, float]:
    """Seconds by operation, and the bytes saved for backward. None for `checkpointed` predicts."""
    with torch.device("meta"):
        model = Evo2PeftModel(Evo2ForExonClassification._from_config(config, dtype=torch.bfloat16))
    model.set_ops_implementation(implementation)
    model.train(checkpointed is not None)
    if checkpointed:
        model.activation_checkpointing_enable()
        model.get_base_model().model.checkpoint_only(checkpointed)
    saved: dict[Any, int] = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        saved[tensor.untyped_storage()] = tensor.untyped_storage().nbytes()
        return tensor

    with FakeTensorMode(allow_non_fake_inputs=True):
        for module in model.modules():
            for name, old in [
                *module.named_parameters(recurse=False),
                *module.named_buffers(recurse=False),
            ]:
                new = torch.empty(old.shape, dtype=old.dtype)
                is_parameter = isinstance(old, torch.nn.Parameter)
                setattr(
                    module,
                    name,
                    torch.nn.Parameter(new, old.requires_grad) if is_parameter else new,
                )
        ids, cost = torch.zeros(1, WINDOW, dtype=torch.long), Roofline()
        with cost, patch.object(triton.JITFunction, "run", lambda k, *a, **_: cost.charge(k, a)):
            with (
                torch.autocast("cpu", torch.bfloat16, enabled=model.training),
                torch.set_grad_enabled(model.training),
                torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor),
            ):
                loss = model(input_ids=ids, labels=ids).loss
            if model.training:
                loss.backward()
    for parameter in model.parameters():
        saved.pop(parameter.untyped_storage(), None)
    return cost.seconds, sum(saved.values())


def main() -> None:
    config = Evo2Config(**RELEASES["evo2_7b"].settings())
    blocks = config.tap.block + 1
    lean, plain = (Workload(config, blocks, WINDOW, 1, 16, is_lean=x) for x in (True, False))
    rows = {
        "Default step": ("triton", with_least_recomputation(lean, "ddp", 1, H100)),
        "Every block checkpointed": ("triton", lean),
        "Plain path": ("plain", with_least_recomputation(plain, "ddp", 1, H100)),
        "Prediction": ("triton", None),
    }
    print("| Work | Checkpointed blocks | ms | Matmuls, ms | Ratio | Plan, GB | Saved, GB |")
    print("| --- " * 7 + "|")
    for title, (implementation, work) in rows.items():
        count = None if work is None else work.recomputed
        seconds, saved = step(config, implementation, count)
        total, dense = 1e3 * sum(seconds.values()), 1e3 * seconds["dense matmuls"]
        memory = "" if work is None else f"{estimate(work, 'ddp', 1, 1).device / 1e9:.1f}"
        cells = title, count or 0, f"{total:.0f}", f"{dense:.0f}", f"{total / dense:.2f}", memory
        print("|", " | ".join(map(str, cells)), f"| {saved / 1e9:.1f} |")
        if title == "Default step":
            profile = ", ".join(f"{name} {1e3 * s:.0f}" for name, s in seconds.most_common(14))
    print(f"\nThe default step, in ms: {profile}.")


if __name__ == "__main__":
    # The fake tensors say "cpu", and hold no seed or offset for the host to read.
    with (
        patch.object(hyena, "CPU_TILE", hyena.DEVICE_TILE),
        patch.object(fir, "CONVOLVING_DEVICES", set()),
        patch.object(lora, "_draw", lambda p, seed: (0, 0)),
        patch("genomic_hf.ops.dispatch._is_interpreted", lambda: True),
        patch("genomic_hf.ops.dropout.new_offset", lambda: 0),
    ):
        main()
