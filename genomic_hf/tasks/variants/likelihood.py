"""An allele's log-likelihood ratio. What its sequence shares with the reference runs once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from genomic_hf.data.collator import collate_bases
from genomic_hf.genome.genome import N, reverse_complement
from genomic_hf.inference.chunks import chunks_of
from genomic_hf.inference.transfers import to_device, to_host
from genomic_hf.models.checks import require_finite
from genomic_hf.tasks.next_base.likelihood import likelihoods_of
from genomic_hf.tasks.variants.sites import Bases, Site

FIELDS = {
    "log_likelihood_ratio": (
        "Float",
        "Log-likelihood of the alternate sequence less the reference's, in nats, mean of strands",
    )
}


@dataclass
class LikelihoodScorer:
    model: Any
    fields = FIELDS

    def start(self, sites: list[Site], groups: list[list[Bases]]) -> Callable[[], list[np.ndarray]]:
        """A group is a reference and its alternates; its result is a row for each alternate."""
        strands = [*groups, *(list(map(reverse_complement, group)) for group in groups)]
        by_prefix = defaultdict(list)
        for index, group in enumerate(strands):
            by_prefix[_shared_length(group)].append(index)
        started = [
            (indices, to_host(self._after_prefix([strands[index] for index in indices], shared)))
            for shared, indices in by_prefix.items()
        ]

        def collect() -> list[np.ndarray]:
            ratios: dict[int, np.ndarray] = {}
            for indices, values in started:
                totals = require_finite(values()).double().sum(1)
                parts = totals.split([len(strands[index]) for index in indices])
                ratios |= {i: (x[1:] - x[0]).numpy() for i, x in zip(indices, parts, strict=True)}
            return [(ratios[i] + ratios[i + len(groups)])[:, None] / 2 for i in range(len(groups))]

        return collect

    @torch.no_grad()
    def _after_prefix(self, groups: list[list[Bases]], shared: int) -> Tensor:
        """The log-likelihood of each known base of each row, from the first that may differ."""
        model, cached = self.model, max(shared - 1, 0)  # The last shared base predicts the next.
        rows = [row[cached:] for group in groups for row in group]
        input_ids, is_real = _inputs(rows, model)
        cache = DynamicCache(config=model.config)
        if cached:
            prefixes = _inputs([group[0][:cached] for group in groups], model)[0]
            for _, chunk, _ in chunks_of(prefixes, model.config):
                model.model(chunk, cache=cache)
            owners = np.repeat(np.arange(len(groups)), list(map(len, groups)))
            cache.reorder_cache(to_device({"": torch.from_numpy(owners)}, model.device)[""])
        values = [input_ids.new_zeros(len(rows), 0, dtype=torch.float32)]
        for start, chunk, _ in chunks_of(input_ids[:, :-1], model.config):
            targets = input_ids[:, start + 1 :][:, : chunk.shape[1]]
            values.append(
                likelihoods_of(model(chunk, cache=cache).logits, targets).to(model.device)
            )
        return torch.cat(values, 1) * (is_real * (input_ids != N))[:, 1:]


def _inputs(rows: list[Bases], model: Any) -> tuple[Tensor, Tensor]:
    batch = to_device(collate_bases(rows), model.device)
    return batch["input_ids"], batch["attention_mask"]


def _shared_length(group: list[Bases]) -> int:
    shortest = min(map(len, group))
    differs = (np.stack([row[:shortest] for row in group]) != group[0][:shortest]).any(0)
    return int(np.append(differs, True).argmax())
