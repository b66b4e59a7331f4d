"""Stream a genome's predictions into a BED file and a bigWig."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from genomic_hf.common.ranks import is_main
from genomic_hf.genome.bigwig import write_bigwig
from genomic_hf.genome.genome import Genome, Span
from genomic_hf.genome.tracks import bed_lines
from genomic_hf.inference.outputs import Output
from genomic_hf.tasks.exons.decoder import Decoder, ExonCaller, Track
from genomic_hf.tasks.exons.predictor import Predictor

OUTPUTS = ("exons.bed", "exon_probability.bw")


def write_prediction(
    predictor: Predictor,
    calibration: dict[str, Any],
    genome: Genome,
    spans: list[Span],
    output: Output,
) -> None:
    tracks = predictor.tracks([genome], spans, "Predicting")
    if not is_main():
        deque(tracks, maxlen=0)
        return
    decoder, count = Decoder.from_dict(calibration["decoder"]), 0
    with output.staged() as staged, (staged / OUTPUTS[0]).open("w", encoding="utf-8") as bed:

        def pieces() -> Iterator[tuple[int, int, Track]]:
            nonlocal count
            for span, its_tracks in groupby(tracks, lambda piece: piece[0].span):
                caller = ExonCaller(genome, span.sequence, calibration["threshold"], decoder)
                for tile, track in its_tracks:
                    caller.feed(tile.start, track)
                    yield span.sequence, tile.start, track
                name, origin = genome.names[span.sequence], genome.offsets[span.sequence]
                for exons in genome.known_parts(caller.finish(), span.start, span.end):
                    bed.writelines(bed_lines(name, exons - origin))
                    count += len(exons)

        write_bigwig(staged / OUTPUTS[1], genome, pieces())
    print(f"{count:,} exons in {output.path}; probabilities in {output.folder / OUTPUTS[1]}.")
