"""Stream a genome's predictions into a BED file and a bigWig."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from genomic_hf.common.options import PredictOptions
from genomic_hf.common.ranks import is_main
from genomic_hf.data.windows import with_flanks
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.genome import Genome, Span
from genomic_hf.genome.tracks import bed_lines
from genomic_hf.inference.outputs import Output
from genomic_hf.inference.tracks import Track, parts_within, write_track
from genomic_hf.tasks.exons.decoder import REGION_FLANK, Decoder, ExonCaller
from genomic_hf.tasks.exons.predictor import Predictor

OUTPUTS = ("exons.bed", "exon_probability.bw")


def write_prediction(
    predictor: Predictor,
    calibration: dict[str, Any],
    genome: Genome,
    spans: list[Span],
    output: Output,
    options: PredictOptions,
) -> None:
    """An exon that touches a span is written whole."""
    inner = with_flanks([genome], spans, REGION_FLANK)
    tracks = predictor.tracks([genome], list(inner), "Predicting")
    if not is_main():
        deque(tracks, maxlen=0)
        return
    decoder, count = Decoder.from_dict(calibration["decoder"]), 0
    with output.staged() as staged, (staged / OUTPUTS[0]).open("w", encoding="utf-8") as bed:

        def pieces() -> Iterator[Track]:
            nonlocal count
            for wide, its_tracks in groupby(tracks, lambda piece: piece[0].span):
                caller = ExonCaller(genome, wide.sequence, calibration["threshold"], decoder)
                for tile, track in its_tracks:
                    caller.feed(tile.start, track)
                    yield from parts_within(tile, track, inner[wide])
                name, origin = genome.names[wide.sequence], genome.offsets[wide.sequence]
                wanted = iv.as_intervals([span[2:] for span in inner[wide]])
                for exons in genome.known_parts(caller.finish(), wide.start, wide.end):
                    touching = exons[iv.covered(wanted, exons) > 0]
                    bed.writelines(bed_lines(name, touching - origin))
                    count += len(touching)

        write_track(staged / OUTPUTS[1], genome, pieces(), options)
    track = "" if options.no_bigwig else f"; probabilities in {output.folder / OUTPUTS[1]}"
    print(f"{count:,} exons in {output.path}{track}.")
