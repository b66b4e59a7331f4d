"""One stripe of 7 blocks in bfloat16, beside Vortex with the same weights and the matmul floor."""

from __future__ import annotations

import argparse
import copy
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor

from benchmarks.measure import best_times, matmuls, peak_tensor_bytes, seconds
from genomic_hf.cli import main as genomic_hf
from genomic_hf.models.backbone import Evo2Model
from genomic_hf.models.pretrained import expecting_new_head
from genomic_hf.tasks.exons.model import Evo2ForExonClassification
from tests import vortex_cpu

SHAPES = {512: (4, 1376, 32), 1920: (15, 5120, 128)}  # heads, MLP width, filter groups
LENGTH = 8192


class Stripe:
    def __init__(self, width: int, device: str, folder: Path) -> None:
        self.width, self.device, self.folder = width, device, folder / "model"
        config = vortex_cpu.small_config(width, 7, *SHAPES[width])
        vortex_cpu.write_checkpoint(config, folder / "model.pt")
        (folder / "model.yml").write_text(yaml.safe_dump(config))
        genomic_hf(
            ["convert", f"{folder}/model.pt", str(self.folder), "--config", f"{folder}/model.yml"]
        )
        self.vortex: Any = vortex_cpu.load(config, folder / "model.pt", torch.bfloat16).to(device)
        self.model = Evo2Model.from_pretrained(self.folder).to(device)
        for model in (self.vortex, self.model):
            model.requires_grad_(False)

    def input(self, length: int = LENGTH) -> Tensor:
        return torch.randn(1, length, self.width, device=self.device, dtype=torch.bfloat16)

    def theirs(self, x: Tensor) -> Tensor:
        for block in self.vortex.blocks:
            x, _ = block(x, inference_params=None, padding_mask=None)
        return self.vortex.norm(x)

    def ours(self, x: Tensor) -> Tensor:
        return self.model(inputs_embeds=x).last_hidden_state


def one_pass(function: Callable[[Tensor], Tensor], x: Tensor, backward: bool) -> None:
    with torch.set_grad_enabled(backward):
        y = function(x.detach().requires_grad_(backward))
    if backward:
        y.backward(x)


def speed(stripe: Stripe, repeats: int, compiled: bool) -> None:
    functions = {"Vortex": stripe.theirs, "ours": stripe.ours}
    if compiled:
        functions["compiled"] = torch.compile(stripe.ours, fullgraph=True, dynamic=False)
    x = stripe.input()
    with torch.no_grad():
        ours, theirs = stripe.ours(x).float(), stripe.theirs(x).float()
    print(f"relative difference from Vortex: {(ours - theirs).norm() / theirs.norm():.3f}")
    for backward in (False, True):
        works: dict[str, Any] = {
            name: partial(one_pass, f, x, backward) for name, f in functions.items()
        }
        if compiled:
            works["compiled"]()
        times = best_times(
            works | {"floor": matmuls(stripe.model, LENGTH, backward)}, repeats, stripe.device
        )
        cells = (
            f"{name} {time:.3g} s ({times['Vortex'] / time:.2f}x)" for name, time in times.items()
        )
        print("with backward:" if backward else "forward:", ", ".join(cells))


def memory(stripe: Stripe) -> None:
    x = stripe.input()

    def peak(function: Callable[[Tensor], Tensor], backward: bool) -> float:
        return peak_tensor_bytes(partial(one_pass, function, x, backward), stripe.device) / 1e9

    checkpointed = copy.deepcopy(stripe.model).train()
    checkpointed.activation_checkpointing_enable()
    theirs = {backward: peak(stripe.theirs, backward) for backward in (False, True)}
    for name, function, backward in (
        ("forward", stripe.ours, False),
        ("with backward", stripe.ours, True),
        ("with checkpointing", lambda x: checkpointed(inputs_embeds=x).last_hidden_state, True),
    ):
        ours = peak(function, backward)
        print(
            f"memory {name}: Vortex {theirs[backward]:.2f} GB, "
            f"ours {ours:.2f} GB ({ours / theirs[backward]:.2f})"
        )


def lengths(stripe: Stripe) -> None:
    def hyena_blocks(x: Tensor) -> Tensor:
        for block in stripe.model.layers[:3]:
            x = block(x)[0]
        return x

    for length in (LENGTH, 10 * LENGTH):
        work = partial(one_pass, hyena_blocks, stripe.input(length), True)
        size = peak_tensor_bytes(work, stripe.device) / 1e9
        print(
            f"3 Hyena blocks with backward, {length:,} bases: "
            f"{seconds(work, stripe.device):.2f} s, {size:.2f} GB"
        )


def long_forward(stripe: Stripe) -> None:
    x = stripe.input(16 * LENGTH)
    size = (
        peak_tensor_bytes(partial(one_pass, stripe.ours, x, False), stripe.device) + x.nbytes
    ) / 1e9
    print(f"forward, {16 * LENGTH:,} bases: {size:.2f} GB")


def labelling(stripe: Stripe, repeats: int) -> None:
    """Arc's classifier runs the 8,192 bases that end at a position, once on each strand."""
    with expecting_new_head():
        model = Evo2ForExonClassification.from_pretrained(stripe.folder, exon_layer=6)
    ids = torch.tensor(list(b"ACGT"))[torch.randint(4, (1, LENGTH))].to(stripe.device)
    one_strand = partial(one_pass, stripe.theirs, stripe.input(), False)
    with torch.no_grad():
        times = best_times(
            {"ours": partial(model.to(stripe.device), ids), "Arc": one_strand},
            repeats,
            stripe.device,
        )
    ours, theirs = 0.75 * LENGTH / times["ours"], 1 / (2 * times["Arc"])  # A quarter is context.
    print(
        f"bases labelled a second: ours {ours:,.0f}, "
        f"Arc's method {theirs:.3f} ({ours / theirs:,.0f}x)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--widths", type=int, nargs="+", default=list(SHAPES), choices=SHAPES)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--compile", action="store_true", help="Also time torch.compile.")
    parser.add_argument("--long", action="store_true", help="Also run 131,072 bases: 7 minutes.")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    for width in args.widths:
        with tempfile.TemporaryDirectory() as folder:
            stripe = Stripe(width, args.device, Path(folder))
            print(f"\nWidth {width}, {LENGTH:,} bases, {args.device}, {args.threads} threads")
            speed(stripe, args.repeats, args.compile)
            memory(stripe)
            if width == min(SHAPES):
                lengths(stripe)
                labelling(stripe, args.repeats)
                if args.long:
                    long_forward(stripe)


if __name__ == "__main__":
    main()
