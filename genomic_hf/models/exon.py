"""`Evo2ForExonClassification`: both strands through the backbone, then the head."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import initialization as init
from transformers.modeling_outputs import TokenClassifierOutput
from transformers.utils import can_return_tuple

from genomic_hf.errors import InputError, some
from genomic_hf.models.configuration import TRAINED_FIELDS, Evo2Config, Tap
from genomic_hf.models.head import AttachedHead, ExonClassifier, exon_output
from genomic_hf.models.modeling import Evo2Model
from genomic_hf.models.pretrained import Evo2PreTrainedModel, expecting_new_head
from genomic_hf.models.sources import base_of, check_same_base
from genomic_hf.ops.norm import normalize

_COMPLEMENTS = {"A": "T", "C": "G", "G": "C", "T": "A", "U": "A"}
_LOWER_CASE_BIT = 32


class Evo2ForExonClassification(Evo2PreTrainedModel):
    """One logit a base. Blocks above `config.exon_layer` are neither built nor loaded.

    Logits include the class weight's bias: P(exon) is `sigmoid(logit - log(config.pos_weight))`.
    """

    def __init__(self, config: Evo2Config) -> None:
        super().__init__(config)
        tap = config.tap
        config.exon_layer, config.num_labels = str(tap), 1
        self.model = Evo2Model(config, num_blocks=tap.block + 1)
        self.classifier = AttachedHead(config.hidden_size, tap, config.base_fingerprint)
        above = range(tap.block + 1, config.num_hidden_layers)
        self._keys_to_ignore_on_load_unexpected = [
            r"^lm_head\.",
            r"^(model\.)?norm\.",
            *(rf"layers\.{index}\." for index in above),
        ]
        self.post_init()

    @classmethod
    def _with_head(cls, folder: Path, **options: Any) -> Evo2ForExonClassification:
        """The base model that a saved `ExonClassifier` names, with that head on it."""
        options.pop("config", None)
        try:
            head, report = ExonClassifier.from_pretrained(folder, output_loading_info=True)
        except (OSError, SafetensorError) as error:
            raise InputError(f"The weights in {folder} are missing or damaged: {error}") from None
        if report["missing_keys"]:
            raise InputError(f"{folder} lacks the weights {some(report['missing_keys'])}.")
        base = options.pop("base_model", None) or base_of(folder)
        options |= {
            "exon_layer": head.config.exon_layer,
            "fp8": options.get("fp8") or head.config.fp8,
        }
        with expecting_new_head():
            model = cls.from_pretrained(base, **options)
        check_same_base(head.config.base_fingerprint, model, folder)
        model.classifier.float().load_state_dict(head.classifier.state_dict(), strict=False)
        model.config.update({key: getattr(head.config, key) for key in TRAINED_FIELDS})
        return model

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, AttachedHead):
            init.copy_(module.origin, module.current_origin())

    def _finish_loading(self, missing: set[str], name: str) -> None:
        super()._finish_loading(missing, name)
        head = self.classifier
        if any(key.startswith("classifier.") for key in missing):
            # Built here, a new head starts the same under ZeRO-3, quantised or neither.
            fresh = AttachedHead(self.config.hidden_size, head.tap, self.config.base_fingerprint)
            self.classifier = fresh.to(self.device, self.dtype).eval()
            self.config.exon_calibration = None
            return
        block, mlp, _ = head.origin.tolist()
        if Tap(block, mlp) != head.tap:
            raise InputError(f"The head in {name} reads {Tap(block, mlp)}, not {head.tap}.")
        head.origin.copy_(head.current_origin())

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **kwargs: Any,
    ) -> TokenClassifierOutput:
        """Logits are (batch, length, 1). Labels are 1, 0, or -100 for bases with no loss."""
        (features,) = self.embed(input_ids, attention_mask, [self.classifier.tap])
        return exon_output(self.classifier(features), labels, self.config.pos_weight)

    def embed(self, input_ids: Tensor, mask: Tensor | None, taps: Sequence[Tap]) -> list[Tensor]:
        """Normalised features, (batch, length, 2, width), for each tap: this strand, the other."""
        batch, length = input_ids.shape
        real = torch.ones_like(input_ids) if mask is None else mask.long()
        # Where each base goes on each strand. Padding goes last, where causality hides it.
        count, seen = real.sum(1, keepdim=True), real.cumsum(1)
        padding = count + torch.arange(length, device=input_ids.device) - seen
        slots = torch.where(real.bool(), torch.stack([seen - 1, count - seen]), padding)
        bases = _both_strands(input_ids)
        strands = torch.empty_like(bases).scatter_(2, slots, bases).flatten(0, 1)
        rows = torch.arange(2 * batch, device=input_ids.device).view(2, batch, 1)
        source = (rows * length + slots).permute(1, 2, 0).flatten()
        return [
            normalize(x).flatten(0, 1).index_select(0, source).view(batch, length, 2, -1)
            for x in self.model.features(strands, taps)
        ]

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Upload weights, configs and the card. Options are those of `genomic-hf push`."""
        from genomic_hf.models.hub import push_model

        return push_model(self, repo_id, **options)


def require_finite(values: Tensor) -> Tensor:
    if not torch.isfinite(values).all():
        raise InputError(
            "The model's output is not finite. float16 overflows in Evo 2, so use bfloat16; "
            "otherwise the weights are damaged, or training diverged."
        )
    return values


def _both_strands(input_ids: Tensor) -> Tensor:
    """Each base and its complement, in upper case as in training; any other letter is N."""
    same = other = torch.full_like(input_ids, ord("N"))
    for base, complement in _COMPLEMENTS.items():
        found = (input_ids | _LOWER_CASE_BIT) == ord(base.lower())
        same = same.masked_fill(found, ord(_COMPLEMENTS[complement]))
        other = other.masked_fill(found, ord(complement))
    return torch.stack([same, other])
