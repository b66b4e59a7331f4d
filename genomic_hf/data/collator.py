"""Rows to a right-padded batch."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from genomic_hf.genome.labels import UNLABELLED

_PADDING = {"input_ids": 1, "attention_mask": 0, "embeddings": 0, "labels": UNLABELLED}


def collate(rows: list[dict[str, Any]]) -> dict[str, Tensor]:
    columns = {
        name: [torch.as_tensor(row[name]) for row in rows] for name in _PADDING if name in rows[0]
    }
    if "input_ids" in columns and "attention_mask" not in columns:
        columns["attention_mask"] = [torch.ones_like(ids) for ids in columns["input_ids"]]
    return {name: _pad(tensors, _PADDING[name]) for name, tensors in columns.items()}


def collate_bases(rows: list[NDArray[np.uint8]]) -> dict[str, Tensor]:
    return collate([{"input_ids": row.astype(np.int64)} for row in rows])


def _pad(tensors: list[Tensor], value: int) -> Tensor:
    if all(len(tensor) == len(tensors[0]) for tensor in tensors):
        return torch.stack(tensors)
    return pad_sequence(tensors, batch_first=True, padding_value=value)
