"""The exon head, its loss, and `ExonClassifier`: the head as a model of its own."""

from typing import Any

import torch
from huggingface_hub.dataclasses import strict
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedConfig, PreTrainedModel
from transformers import initialization as init
from transformers.modeling_outputs import TokenClassifierOutput
from transformers.utils import can_return_tuple

from genomic_hf.errors import InputError
from genomic_hf.files import FORMAT_VERSION, check_format_version
from genomic_hf.genome.labels import UNLABELLED
from genomic_hf.models.configuration import Tap


def exon_loss(logits: Tensor, labels: Tensor, pos_weight: float) -> Tensor:
    """Class-weighted binary cross-entropy in float32, summed over the labelled bases."""
    logits = logits.float().reshape(labels.shape)
    losses = torch.where(labels == 1, pos_weight * F.softplus(-logits), F.softplus(logits))
    return losses.masked_fill(labels == UNLABELLED, 0).sum()


def exon_output(logits: Tensor, labels: Tensor | None, pos_weight: float) -> TokenClassifierOutput:
    if labels is None:
        return TokenClassifierOutput(logits=logits)
    count = (labels != UNLABELLED).sum().clamp(min=1)
    return TokenClassifierOutput(loss=exon_loss(logits, labels, pos_weight) / count, logits=logits)


def head_hidden_size(width: int) -> int:
    return min(2 * width, 1024)


class ExonHead(nn.Module):
    """Features of both strands, (..., 2, width), to one logit, (..., 1)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden_size = head_hidden_size(width)
        self.hidden = nn.Linear(2 * width, hidden_size)
        self.output = nn.Linear(hidden_size, 1)

    def forward(self, features: Tensor) -> Tensor:
        features = features.to(self.hidden.weight.dtype)
        # The mean over both orders makes the result the same for either strand of an assembly.
        orders = torch.stack([features, features.flip(-2)]).flatten(-2)
        return self.output(F.relu(self.hidden(orders))).float().mean(0)


class AttachedHead(ExonHead):
    """A head that stores which layer of which backbone it reads.

    Stock PEFT loads an adapter onto whatever base it is given; this record makes that safe.
    """

    origin: Tensor

    def __init__(self, width: int, tap: Tap, fingerprint: str | None) -> None:
        super().__init__(width)
        self.tap, self.last_block = tap, tap.block
        self.backbone = int(fingerprint[:15], 16) if fingerprint else 0
        self.register_buffer("origin", self.current_origin())

    def current_origin(self) -> Tensor:
        return torch.tensor([self.tap.block, self.tap.mlp, self.backbone])

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        if f"{prefix}origin" in state_dict:
            block, mlp, backbone = state_dict[f"{prefix}origin"].tolist()
            tap = Tap(block, bool(mlp))
            if backbone and self.backbone and backbone != self.backbone:
                raise InputError("This adapter was trained on a different base model.")
            if block > self.last_block:
                raise InputError(
                    f"This adapter reads {tap}, above the blocks that were loaded. Load the base "
                    f'with exon_layer="{tap}", or use Evo2PeftModel.from_pretrained.'
                )
            self.tap = tap
        super()._load_from_state_dict(state_dict, prefix, *args)


@strict
class ExonClassifierConfig(PreTrainedConfig):
    """The head's width, the embeddings it reads, and the exon fields of `Evo2Config`."""

    model_type = "evo2_exon_head"

    hidden_size: int = 4096
    base_model_name_or_path: str | None = None
    base_fingerprint: str | None = None
    exon_layer: str | None = None
    fp8: str = "auto"
    pos_weight: float | int = 1.0
    exon_calibration: dict[str, Any] | None = None
    exon_training: dict[str, Any] | None = None
    format_version: int = FORMAT_VERSION

    def __post_init__(self, **kwargs: Any) -> None:
        check_format_version(self.format_version, "This head")
        super().__post_init__(**kwargs)


class ExonClassifier(PreTrainedModel):
    """The head alone, for embeddings from `embed_dataset`."""

    config_class = ExonClassifierConfig
    main_input_name = "embeddings"

    def __init__(self, config: ExonClassifierConfig) -> None:
        super().__init__(config)
        self.classifier = ExonHead(config.hidden_size)
        self.post_init()

    @classmethod
    def for_dataset(cls, embedded: Any) -> "ExonClassifier":
        """A new head for a split from `embed_dataset`."""
        source = embedded.format["format_kwargs"]["transform"].source
        config = ExonClassifierConfig(
            hidden_size=source.hidden_size,
            base_model_name_or_path=source.model,
            base_fingerprint=source.fingerprint,
            exon_layer=source.layer,
            fp8=source.fp8,
        )
        return cls(config)

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear):
            bound = module.in_features**-0.5
            init.uniform_(module.weight, -bound, bound)
            init.zeros_(module.bias)

    @can_return_tuple
    def forward(
        self, embeddings: Tensor, labels: Tensor | None = None, **kwargs: Any
    ) -> TokenClassifierOutput:
        """`embeddings` is (batch, positions, 2, width); logits are (batch, positions, 1)."""
        return exon_output(self.classifier(embeddings), labels, self.config.pos_weight)

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Upload weights, configs and the card. Options are those of `genomic-hf push`."""
        from genomic_hf.models.hub import push_model

        return push_model(self, repo_id, **options)
