"""Next-base log-likelihoods: `score` for a FASTA's records, and Arc's check of a release."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from genomic_hf.common.files import ASSETS
from genomic_hf.common.ranks import progress_bar
from genomic_hf.data.collator import collate_bases
from genomic_hf.genome.genome import Genome, N, reverse_complement
from genomic_hf.inference.chunks import chunks_of
from genomic_hf.inference.journal import Record
from genomic_hf.inference.transfers import to_device, to_host
from genomic_hf.models.checks import require_finite


class Piece(NamedTuple):
    """Bases [start, end) of one strand of a record, of which those from `scored` on count."""

    sequence: int
    reverse: bool
    start: int
    scored: int
    end: int


def pieces_of(sequence: int, reverse: bool, length: int, window: int) -> Iterator[Piece]:
    """Past the first window, every base is scored with at least half a window before it."""
    yield Piece(sequence, reverse, 0, 1, min(window, length))
    for scored in range(window, length, window // 2):
        end = min(scored + window // 2, length)
        yield Piece(sequence, reverse, end - window, scored, end)


def start_sums(model: Any, genome: Genome, pieces: list[Piece]) -> Callable[[], list[Record]]:
    """For each piece's summed log-likelihood, and the bases in that sum."""
    rows = [_bases(genome, piece) for piece in pieces]
    if max(map(len, rows)) < 2:
        return lambda: [{"sums": np.zeros(2)}] * len(rows)
    input_ids = to_device(collate_bases(rows), model.device)["input_ids"]
    return partial(_sums, pieces, rows, to_host(_next_base(model, input_ids)[0]))


def record_means(results: Iterator[tuple[Piece, Record]]) -> Iterator[tuple[int, float]]:
    """Each record's index and mean log-likelihood; NaN if it has no known base after its first."""
    for sequence, its_results in groupby(results, lambda pair: pair[0].sequence):
        strands = [
            sum(record["sums"] for _, record in pairs)
            for _, pairs in groupby(its_results, lambda pair: pair[0].reverse)
        ]
        totals, counts = np.array(strands).T
        yield sequence, float(np.mean(totals / counts)) if counts.all() else float("nan")


def reference_scores(model: Any) -> tuple[float, float]:
    """Loss and percent accuracy on Arc's four test sequences: per sequence, then the mean."""
    with (ASSETS / "arc" / "prompts.csv").open(encoding="utf-8-sig", newline="") as file:
        sequences = [row["Sequence"] for row in csv.DictReader(file)]
    scores = []
    with progress_bar("Verifying", len(sequences), "sequence") as bar:
        for sequence in sequences:
            input_ids = torch.tensor([list(sequence.encode())], device=model.device)
            likelihoods, right = _next_base(model, input_ids)
            loss = -require_finite(likelihoods).mean().item()
            scores.append((loss, 100 * right.float().mean().item()))
            bar.update()
    loss, accuracy = np.mean(scores, axis=0)
    return float(loss), float(accuracy)


def likelihoods_of(logits: Tensor, targets: Tensor) -> Tensor:
    return logits.float().log_softmax(-1).gather(-1, targets.to(logits.device)[..., None])[..., 0]


def _bases(genome: Genome, piece: Piece) -> NDArray[np.uint8]:
    whole = genome.whole(piece.sequence)
    if piece.reverse:
        return reverse_complement(genome.fetch(whole.end - piece.end, whole.end - piece.start))
    return genome.fetch(whole.start + piece.start, whole.start + piece.end)


def _sums(
    pieces: list[Piece], rows: list[np.ndarray], collect: Callable[[], Tensor]
) -> list[Record]:
    sums = []
    for piece, row, values in zip(pieces, rows, require_finite(collect()).numpy(), strict=True):
        counted = np.flatnonzero(row != N)
        counted = counted[counted >= piece.scored - piece.start]
        sums.append({"sums": np.array([values[counted - 1].sum(dtype=np.float64), len(counted)])})
    return sums


@torch.no_grad()
def _next_base(model: Any, input_ids: Tensor) -> tuple[Tensor, Tensor]:
    """For each base but the first: its log-likelihood, and whether it was the likeliest."""
    likelihoods, right = [], []
    for start, chunk, cache in chunks_of(input_ids[:, :-1], model.config):
        logits = model(chunk, cache=cache).logits
        targets = input_ids[:, start + 1 :][:, : chunk.shape[1]].to(logits.device)
        likelihoods.append(likelihoods_of(logits, targets))
        right.append(logits.argmax(-1) == targets)
    return torch.cat(likelihoods, 1), torch.cat(right, 1)
