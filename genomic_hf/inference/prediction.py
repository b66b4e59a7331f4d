"""Stream a genome's predictions into a BED file and a bigWig."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from genomic_hf.files import atomic
from genomic_hf.genome.bigwig import write_bigwig
from genomic_hf.genome.genome import Genome, Span
from genomic_hf.genome.tracks import bed_lines
from genomic_hf.inference.decoder import Decoder, ExonCaller, Track
from genomic_hf.inference.predictor import Predictor
from genomic_hf.ranks import is_main

OUTPUTS = ("exons.bed", "exon_probability.bw")


def write_prediction(
    predictor: Predictor,
    calibration: dict[str, Any],
    genome: Genome,
    spans: list[Span],
    folder: Path,
) -> int:
    """Returns the number of exons. Both files are sorted by name, as browsers and bedtools want."""
    spans = sorted(spans, key=lambda span: (genome.names[span.sequence], span.start))
    tracks = predictor.tracks([genome], spans, "Predicting")
    if not is_main():
        deque(tracks, maxlen=0)
        return 0
    decoder, count = Decoder.from_dict(calibration["decoder"]), 0
    with (
        atomic(folder / OUTPUTS[0]) as bed_path,
        atomic(folder / OUTPUTS[1]) as bigwig_path,
        bed_path.open("w", encoding="utf-8") as bed,
    ):

        def pieces() -> Iterator[tuple[int, int, Track]]:
            nonlocal count
            for sequence, its_tracks in groupby(tracks, lambda piece: piece[0].span.sequence):
                caller = ExonCaller(genome, sequence, calibration["threshold"], decoder)
                for tile, track in its_tracks:
                    caller.feed(tile.start, track)
                    yield sequence, tile.start, track
                exons = caller.finish() - genome.offsets[sequence]
                bed.writelines(bed_lines(genome.names[sequence], exons))
                count += len(exons)

        write_bigwig(bigwig_path, genome, pieces())
    return count
