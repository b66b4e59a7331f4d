"""`ExonClassifier`: the exon head as a model of its own."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.modeling_outputs import TokenClassifierOutput
from transformers.utils import can_return_tuple

from genomic_hf.architecture.configuration import ExonClassifierConfig
from genomic_hf.common.errors import InputError
from genomic_hf.data.readers import reader_of
from genomic_hf.hub.upload import PushMixin
from genomic_hf.models.heads import Dense, Head
from genomic_hf.tasks.exons.model import base_loss


class ExonClassifier(PushMixin, PreTrainedModel):
    """The head alone, for embeddings from `embed_dataset`.

    Args:
        config: The embeddings' width, model and layer. `for_dataset` fills it in.
    """

    config_class = ExonClassifierConfig
    main_input_name = "embeddings"

    def __init__(self, config: ExonClassifierConfig) -> None:
        super().__init__(config)
        self.classifier = Head(config.hidden_size)
        self.post_init()

    @classmethod
    def for_dataset(cls, embedded: Any) -> ExonClassifier:
        """A new head for a split from `embed_dataset`."""
        if (source := getattr(reader_of(embedded), "source", None)) is None:
            raise InputError("ExonClassifier.for_dataset takes one split from embed_dataset.")
        config = ExonClassifierConfig(
            hidden_size=source.hidden_size,
            base_model_name_or_path=source.model,
            base_fingerprint=source.fingerprint,
            from_demo=source.from_demo,
            exon_layer=source.layer,
            fp8=source.fp8,
        )
        return cls(config)

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, Dense):
            bound = module.in_features**-0.5
            init.uniform_(module.weight, -bound, bound)
            init.zeros_(module.bias)

    @can_return_tuple
    def forward(
        self, embeddings: Tensor, labels: Tensor | None = None, **kwargs: Any
    ) -> TokenClassifierOutput:
        """`embeddings` is (batch, positions, 2, width); logits are (batch, positions, 1)."""
        logits = self.classifier(embeddings)
        loss = base_loss(logits, labels, self.config, kwargs.get("num_items_in_batch"))
        return TokenClassifierOutput(loss=loss, logits=logits)
