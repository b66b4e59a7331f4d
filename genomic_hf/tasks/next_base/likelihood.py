"""Next-base log-likelihoods: `score` for a FASTA's records, and Arc's check of a release."""

from __future__ import annotations

import csv
from collections.abc import Iterator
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
from genomic_hf.data.windows import batches
from genomic_hf.genome.genome import Genome, N, reverse_complement
from genomic_hf.inference.journal import Journal, Record, resumable
from genomic_hf.models.checks import require_finite


class _Piece(NamedTuple):
    """Bases [start, end) of one strand of a record, of which those from `scored` on count."""

    sequence: int
    reverse: bool
    start: int
    scored: int
    end: int


def record_scores(
    model: Any,
    genome: Genome,
    window: int,
    batch_size: int,
    both_strands: bool,
    journal: Journal | None,
) -> Iterator[tuple[int, float]]:
    """Each record's index and mean log-likelihood; NaN if it has no known base after its first."""
    pieces = (
        piece
        for sequence in range(len(genome.names))
        for reverse in (False, True)[: 1 + both_strands]
        for piece in _pieces(sequence, reverse, genome.whole(sequence).length, window)
    )
    results = resumable(batches(pieces, batch_size), partial(_sums, model, genome), journal)
    with progress_bar("Scoring", len(genome.names), "record") as bar:
        for sequence, its_results in groupby(results, lambda pair: pair[0].sequence):
            strands = np.zeros((1 + both_strands, 2))
            for piece, record in its_results:
                strands[int(piece.reverse)] += record["sums"]
            known = strands[:, 1].all()
            yield sequence, float(np.mean(strands[:, 0] / strands[:, 1])) if known else float("nan")
            bar.update()


def reference_scores(model: Any) -> tuple[float, float]:
    """Loss and percent accuracy on Arc's four test sequences: per sequence, then the mean."""
    with (ASSETS / "arc" / "prompts.csv").open(encoding="utf-8-sig", newline="") as file:
        sequences = [row["Sequence"] for row in csv.DictReader(file)]
    scores = []
    with progress_bar("Verifying", len(sequences), "sequence") as bar:
        for sequence in sequences:
            (likelihoods,), (right,) = _next_base(model, torch.tensor([list(sequence.encode())]))
            scores.append((-likelihoods.mean().item(), 100 * right.float().mean().item()))
            bar.update()
    loss, accuracy = np.mean(scores, axis=0)
    return float(loss), float(accuracy)


def _pieces(sequence: int, reverse: bool, length: int, window: int) -> Iterator[_Piece]:
    """Past the first window, every base is scored with at least half a window before it."""
    yield _Piece(sequence, reverse, 0, 1, min(window, length))
    for scored in range(window, length, window // 2):
        end = min(scored + window // 2, length)
        yield _Piece(sequence, reverse, end - window, scored, end)


def _bases(genome: Genome, piece: _Piece) -> NDArray[np.uint8]:
    whole = genome.whole(piece.sequence)
    if piece.reverse:
        return reverse_complement(genome.fetch(whole.end - piece.end, whole.end - piece.start))
    return genome.fetch(whole.start + piece.start, whole.start + piece.end)


def _sums(model: Any, genome: Genome, pieces: list[_Piece]) -> list[Record]:
    """Each piece's summed log-likelihood, and the bases in that sum."""
    rows = [_bases(genome, piece) for piece in pieces]
    if max(map(len, rows)) < 2:
        return [{"sums": np.zeros(2)}] * len(rows)
    batch = collate_bases(rows)["input_ids"]
    sums = []
    for piece, row, values in zip(pieces, rows, _next_base(model, batch)[0].numpy(), strict=True):
        counted = np.flatnonzero(row != N)
        counted = counted[counted >= piece.scored - piece.start]
        sums.append({"sums": np.array([values[counted - 1].sum(dtype=np.float64), len(counted)])})
    return sums


@torch.no_grad()
def _next_base(model: Any, input_ids: Tensor) -> tuple[Tensor, Tensor]:
    """For each base but the first: its log-likelihood, and whether it was the likeliest."""
    input_ids = input_ids.to(model.device)
    logits, targets = require_finite(model(input_ids).logits[:, :-1]).float(), input_ids[:, 1:]
    likelihoods = logits.log_softmax(-1).gather(-1, targets[..., None])[..., 0]
    return likelihoods.cpu(), (logits.argmax(-1) == targets).cpu()
