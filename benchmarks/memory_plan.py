"""`genomic-hf plan`'s estimate against the tensor memory of real LoRA steps on a CPU."""

from __future__ import annotations

from functools import partial

import torch

from benchmarks.measure import peak_tensor_bytes
from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.launch.memory import Workload, estimate
from genomic_hf.models.adapters import Evo2PeftModel
from genomic_hf.ops import dropout
from genomic_hf.tasks.exons.model import Evo2ForExonClassification

# width, blocks, window, batch, dtype, checkpointing
SIZES = (
    (64, 7, 1024, 8, torch.float32, False),
    (256, 14, 2048, 1, torch.bfloat16, False),
    (512, 7, 4096, 1, torch.bfloat16, True),
    (1920, 4, 2048, 1, torch.bfloat16, True),
)


def train(work: Workload, dtype: torch.dtype) -> None:
    """Two steps, so that the optimizer's state is there at the peak."""
    model = Evo2PeftModel(Evo2ForExonClassification._from_config(work.config, dtype=dtype)).train()
    if work.recomputed:
        model.activation_checkpointing_enable()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], fused=True)
    ids = torch.tensor(list(b"ACGT"))[torch.randint(4, (work.batch, work.window))]
    for _ in range(2):
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            loss = model(input_ids=ids, labels=ids % 2).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def main() -> None:
    print("| Width | Blocks | Bases | Precision | Checkpointing | Estimate | Measured | Error |")
    print("| --- " * 8 + "|")
    for width, blocks, window, batch, dtype, checkpointing in SIZES:
        config = Evo2Config(
            hidden_size=width,
            intermediate_size=width * 11 // 4,
            num_hidden_layers=blocks,
            num_attention_heads=max(width // 128, 1),
            short_filter_groups=width // 16,
            medium_filter_groups=width // 16,
            exon_layer=blocks - 1,
        )
        work = Workload(
            config, blocks, window, batch, 16, None, dtype.itemsize, None if checkpointing else 0
        )
        ours = estimate(work, "ddp", 1, 1).device
        real = peak_tensor_bytes(partial(train, work, dtype))
        dropout._pools.clear()  # so that the next size pays for its own masks
        cells = (
            width,
            blocks,
            f"{batch} x {window:,}",
            str(dtype)[6:],
            "yes" if checkpointing else "no",
        )
        figures = f"{ours / 1e6:,.0f} MB", f"{real / 1e6:,.0f} MB", f"{ours / real - 1:+.0%}"
        print(f"| {' | '.join(map(str, (*cells, *figures)))} |", flush=True)


if __name__ == "__main__":
    main()
