"""Rows to a right-padded batch."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from genomic_hf.architecture.tokens import PAD_ID
from genomic_hf.common.errors import InputError
from genomic_hf.genome.fasta import as_bases
from genomic_hf.genome.labels import UNLABELLED

_PADDING = {"input_ids": PAD_ID, "attention_mask": 0, "embeddings": 0, "labels": UNLABELLED}


def collate(rows: list[dict[str, Any]]) -> dict[str, Tensor]:
    """A row has `input_ids`, `embeddings` or a `sequence` of bases, and may have `labels`."""
    rows = [model_inputs(row) for row in rows]
    return {name: _pad([row[name] for row in rows], _PADDING[name]) for name in rows[0]}


def collate_bases(rows: list[NDArray[np.uint8]]) -> dict[str, Tensor]:
    return collate([{"input_ids": row.astype(np.int64)} for row in rows])


def model_inputs(row: dict[str, Any]) -> dict[str, Tensor]:
    inputs = {name: torch.as_tensor(row[name]) for name in _PADDING if name in row}
    if "labels" not in row and "label" in row:
        inputs["labels"] = torch.as_tensor(row["label"])
    if "embeddings" in inputs:
        return inputs
    if "input_ids" not in inputs:
        if not isinstance(row.get("sequence"), str):
            raise InputError(f"A row needs input_ids or a sequence, and has {', '.join(row)}.")
        inputs["input_ids"] = torch.tensor(as_bases(row["sequence"], "A row's sequence"))
    inputs["input_ids"] = inputs["input_ids"].long()
    return {"attention_mask": torch.ones_like(inputs["input_ids"])} | inputs


def length_of(row: dict[str, Any]) -> int:
    inputs = model_inputs(row)
    return len(inputs["embeddings" if "embeddings" in inputs else "input_ids"])


def _pad(tensors: list[Tensor], value: int) -> Tensor:
    if all(tensor.shape == tensors[0].shape for tensor in tensors):
        return torch.stack(tensors)
    return pad_sequence(tensors, batch_first=True, padding_value=value)
