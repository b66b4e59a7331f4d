"""Load a model for a command that only runs it."""

from __future__ import annotations

from typing import Any

import torch

from genomic_hf.errors import InputError
from genomic_hf.inference.predictor import Predictor
from genomic_hf.launch.devices import default_dtype, join_ranks
from genomic_hf.models import sources
from genomic_hf.models.configuration import Evo2Config
from genomic_hf.models.exon import Evo2ForExonClassification
from genomic_hf.models.modeling import Evo2ForCausalLM
from genomic_hf.models.quantization import check_quantize
from genomic_hf.options import DeviceOptions
from genomic_hf.ranks import note_once, together


def load_language_model(name: str, options: DeviceOptions) -> Evo2ForCausalLM:
    return _load(Evo2ForCausalLM, name, sources.described(name), options, None)


def load_predictor(name: str, options: DeviceOptions) -> tuple[Predictor, Evo2Config]:
    """From an adapter, a head or a merged model. It is quantised as in training unless told."""
    stored = sources.described(name)
    if not stored.get("exon_calibration"):
        raise InputError(f"{name} has no trained exon head. Make one with `genomic-hf train`.")
    quantized = (stored.get("exon_training") or {}).get("quantize")
    model = _load(Evo2ForExonClassification, name, stored, options, quantized)
    window = model.config.exon_calibration["window"]
    predictor = Predictor(model, model.device, window, model.config.pos_weight, options.batch_size)
    return predictor, model.config


def _load(
    model_class: Any,
    name: str,
    stored: dict[str, Any],
    options: DeviceOptions,
    quantized: str | None,
) -> Any:
    device, quantize = join_ranks(options.use_cpu), options.quantize or quantized
    quantize = None if quantize == "none" else quantize
    width = stored.get("hidden_size", 0)
    dtype = getattr(torch, options.dtype) if options.dtype else default_dtype(width, device.type)
    given = {"base_model": options.base_model} if options.base_model else {}
    with together():
        check_quantize(quantize)
        # Quantised weights cannot be moved afterwards, and others would pass through the host.
        model = model_class.from_pretrained(
            name, device_map={"": device}, dtype=dtype, quantize=quantize, fp8=options.fp8, **given
        ).eval()
    precision = str(dtype).removeprefix("torch.") + (
        f" with {quantize} weights" if quantize else ""
    )
    note_once(f"Running {name} on {device.type} in {precision}.")
    if model.name_or_path == sources.DEMO:
        note_once(sources.DEMO_NOTICE)
    return model
