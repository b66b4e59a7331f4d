"""`pipeline("exon-classification", model=...)`: exons for a string of bases."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from transformers.pipelines import PIPELINE_REGISTRY, Pipeline

from genomic_hf.common.errors import InputError
from genomic_hf.genome.genome import Genome, prepare_genome
from genomic_hf.launch.placement import prediction_batch
from genomic_hf.tasks.exons.decoder import Decoder
from genomic_hf.tasks.exons.model import Evo2ForExonClassification
from genomic_hf.tasks.exons.predictor import Predictor, calibration_of
from genomic_hf.tasks.exons.scoring import called_exons


class ExonPipeline(Pipeline):
    """Returns `start`, `end` (0-based, half-open) and `score`, the mean probability, for each."""

    _load_tokenizer = _load_processor = _load_image_processor = _load_feature_extractor = False

    def _sanitize_parameters(self, **options: Any) -> tuple[dict, dict, dict]:
        if options:
            raise TypeError(f"This pipeline takes no option {', '.join(options)}.")
        return {}, {}, {}

    def __call__(self, inputs: Any, **options: Any) -> Any:
        """Sequences go one at a time; the windows of each are batched."""
        if isinstance(inputs, str):
            return super().__call__(inputs, **options)
        return [self(sequence, **options) for sequence in inputs]

    def preprocess(self, sequence: str) -> dict[str, str]:
        if ">" in sequence:
            raise InputError("Give the bases alone. For a FASTA file, use `genomic-hf predict`.")
        return {"sequence": sequence}

    def _forward(self, inputs: dict[str, str]) -> dict[str, Any]:
        calibration = calibration_of(self.model.config)
        window, pos_weight = calibration["window"], self.model.config.pos_weight
        size = prediction_batch(self.model, window, self.device)
        predictor = Predictor(self.model, self.device, window, size, pos_weight=pos_weight)
        with tempfile.TemporaryDirectory() as temporary:
            fasta, folder = Path(temporary, "sequence"), Path(temporary, "genome")
            fasta.write_text(f">sequence\n{inputs['sequence']}\n", encoding="utf-8")
            prepare_genome(fasta, folder)
            genomes = [Genome(folder)]
            pieces = list(predictor.tracks(genomes, [genomes[0].whole(0)]))
            decoders = [Decoder.from_dict(calibration["decoder"])]
            ((_, (exons,)),) = called_exons(pieces, genomes, calibration["threshold"], decoders)
            exons = np.concatenate(list(genomes[0].known_parts(exons, *genomes[0].whole(0)[2:])))
        track = np.full(genomes[0].whole(0).length, np.nan)
        for tile, values in pieces:
            track[tile.start : tile.end] = values
        return {"exons": exons.tolist(), "track": track}

    def postprocess(self, found: dict[str, Any]) -> list[dict[str, Any]]:
        return [
            {"start": start, "end": end, "score": float(found["track"][start:end].mean())}
            for start, end in found["exons"]
        ]


def register_pipeline() -> None:
    PIPELINE_REGISTRY.register_pipeline(
        "exon-classification", ExonPipeline, pt_model=Evo2ForExonClassification, type="text"
    )
