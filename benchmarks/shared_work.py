"""What the cache saves: a saturation mutagenesis, and the embedding of a long record."""

from __future__ import annotations

import argparse
import csv
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from datasets import Dataset

from benchmarks.measure import best_times, peak_tensor_bytes, seconds
from genomic_hf import Evo2ForCausalLM, embed_sequences
from genomic_hf.cli import main as genomic_hf
from genomic_hf.genome.genome import Genome, reverse_complement
from genomic_hf.genome.labels import EXAMPLE_FASTA
from genomic_hf.launch import memory

FIRST, COUNT, WINDOW, LONG = 10_000, 60, 1024, 131_072


@torch.no_grad()
def plain_loop(name: str, genome: Genome) -> list[float]:
    """The reference and the alternate of each variant, whole, on both strands, in one batch."""
    model, ratios = Evo2ForCausalLM.from_pretrained(name), []
    for at in range(FIRST, FIRST + COUNT):
        reference = genome.fetch(at - WINDOW // 2, at + WINDOW // 2)
        for base in b"ACGT".replace(reference[WINDOW // 2].tobytes(), b""):
            alternate = reference.copy()
            alternate[WINDOW // 2] = base
            rows = [reference, alternate, *map(reverse_complement, (reference, alternate))]
            ids = torch.from_numpy(np.stack(rows)).long()
            values = model(ids).logits[:, :-1].float().log_softmax(-1).gather(2, ids[:, 1:, None])
            sums = values.double().sum((1, 2))
            ratios.append((sums[1] - sums[0] + sums[3] - sums[2]).item() / 2)
    return ratios


def saturation(name: str, genome: Genome, folder: Path) -> None:
    region, output = f"{genome.names[0]}:{FIRST + 1}-{FIRST + COUNT}", folder / "all.tsv"
    flags = f"--saturate={region}", f"--window={WINDOW}", f"--output={output}", "--overwrite_output"
    theirs: list[float] = []
    times = best_times(
        {
            "ours": lambda: genomic_hf(["variants", name, "--use_cpu", *flags]),
            "loop": lambda: theirs.extend(plain_loop(name, genome)),
        },
        3,
    )
    with output.open() as file:
        ours = [float(row["log_likelihood_ratio"]) for row in csv.DictReader(file, delimiter="\t")]
    print(
        f"{len(ours)} substitutions: {times['ours']:.1f} s, against {times['loop']:.1f} s in a "
        f"plain loop ({times['loop'] / times['ours']:.1f} times as long); largest difference "
        f"{abs(np.subtract(ours, theirs[: len(ours)])).max():.1g} nats"
    )


def long_record(name: str, genome: Genome) -> None:
    dataset = Dataset.from_dict({"sequence": [genome.fetch(0, LONG).tobytes().decode()]})
    results: list[Any] = []

    def embed() -> None:
        results.append(list(embed_sequences(dataset, name)[0].values())[-1])

    for title, size in (("in chunks", memory.CHUNK), ("whole", LONG)):
        with patch.object(memory, "CHUNK", size):
            time, peak = seconds(embed), peak_tensor_bytes(embed)
        print(f"{LONG:,} bases {title}: {time:.1f} s, {peak / 1e6:,.0f} MB of tensors")
    chunked, whole = np.array(results[0]), np.array(results[-1])
    print(f"relative difference {np.linalg.norm(chunked - whole) / np.linalg.norm(whole):.1g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="demo")
    name, genome = parser.parse_args().model, Genome.from_fasta(EXAMPLE_FASTA)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        saturation(name, genome, Path(folder))
    long_record(name, genome)


if __name__ == "__main__":
    main()
