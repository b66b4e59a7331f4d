"""Convert, run and train a random model of the 7B's exact shape. It needs 30 GB of disk."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.measure import USAGE_HEADER, python_usage
from genomic_hf import Evo2Config
from genomic_hf.architecture.releases import RELEASES
from genomic_hf.common.files import require_disk
from genomic_hf.hub.arc_layout import arc_layout
from genomic_hf.models.adapters import Evo2PeftModel
from genomic_hf.models.backbone import Evo2Model
from genomic_hf.tasks.exons.model import Evo2ForExonClassification

RELEASE = RELEASES["evo2_7b"]


def write(path: str) -> None:
    """Random values repeat from a small pool, since drawing 6.5 billion takes minutes."""
    pool, state = torch.randn(1 << 26).bfloat16(), {}
    for index, (key, entry) in enumerate(arc_layout(Evo2Config(**RELEASE.settings())).items()):
        noise = (
            pool[index : index + torch.Size(entry.shape).numel()].view(entry.shape).to(entry.dtype)
        )
        if key.endswith("log_poles"):
            state[key] = -noise.abs() - 1e-3
        else:
            state[key] = torch.ones_like(noise) if key.endswith("scale") else noise * 0.01
    torch.save(state, path)


def window() -> torch.Tensor:
    return torch.tensor(list(b"ACGT"))[torch.randint(4, (1, 512))]


def int8_pass(folder: str) -> None:
    model = Evo2Model.from_pretrained(folder, quantize="int8", device_map="cpu")
    with torch.no_grad():
        assert model(window()).last_hidden_state.isfinite().all()


def nf4_step(folder: str) -> None:
    base = Evo2ForExonClassification.from_pretrained(folder, quantize="nf4", device_map="cpu")
    model, ids = Evo2PeftModel(base).train(), window()
    model.activation_checkpointing_enable()
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    with torch.autocast("cpu"):
        loss = model(input_ids=ids, labels=ids % 2).loss
    loss.backward()
    torch.optim.AdamW(trained.values(), fused=True).step()
    assert all(0 < p.abs().max() < 1 for name, p in trained.items() if "lora_B" in name)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        require_disk(folder, 30 * 10**9, "This benchmark", "Set TMPDIR to a larger disk.")
        file, model, cache = folder / "random.pt", folder / "model", folder / "cache"
        python_usage("-m", __spec__.name, "write", file, cache=cache)
        print(USAGE_HEADER)
        convert = ("-m", "genomic_hf", "convert", file, model, "--config", RELEASE.name)
        usage = python_usage(*convert, cache=cache)
        print(f"| Convert {file.stat().st_size / 1e9:.1f} GB | {usage} |", flush=True)
        file.unlink()
        for title, step in (
            ("int8, 32 blocks, 512 bases", int8_pass),
            ("NF4 LoRA step, 27 blocks, 512 bases", nf4_step),
        ):
            usage = python_usage("-m", __spec__.name, step.__name__, model, cache=cache)
            print(f"| {title} | {usage} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:  # Each step runs in a process of its own, so that its peak is its own.
        {step.__name__: step for step in (write, int8_pass, nf4_step)}[sys.argv[1]](sys.argv[2])
    else:
        main()
