import numpy as np
import pytest
from samples import write_fasta

from genomic_hf.genome.genome import Genome
from genomic_hf.genome.labels import EXAMPLE_ANNOTATION, EXAMPLE_FASTA, label_genome
from genomic_hf.tasks.exons import decoder as decoder_module
from genomic_hf.tasks.exons.decoder import Decoder, ExonCaller
from genomic_hf.tasks.exons.splice import SpliceModel, fit_splice_model

ANY_SITE = SpliceModel({"donor": [[0.3] * 16] * 10, "acceptor": [[0.13] * 16] * 23}, 40, 100.0)


def call(genome, track, decoder, piece=10**9, sequence=0):
    caller, origin = ExonCaller(genome, sequence, 0.5, decoder), genome.whole(sequence).start
    for start in range(0, len(track), piece):
        caller.feed(origin + start, track[start : start + piece].astype(np.float32))
    return (caller.finish() - origin).tolist()


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ("GTAG", [[50, 150], [250, 350]]),
        ("CTAC", [[50, 150], [250, 350]]),
        ("GTAC", [[50, 143], [256, 350]]),
    ],
)
def test_boundaries_move_to_splice_sites_of_one_strand_and_flicker_goes(ends, expected):
    genome = Genome.from_fasta(
        write_fasta("g.fa", c="T" * 150 + ends[:2] + "T" * 96 + ends[2:] + "T" * 150)
    )
    track = np.full(400, 0.1)
    track[50:143] = track[256:350] = track[20:23] = 0.9
    track[100:104] = 0.1
    assert len(call(genome, track, None)) == 4
    assert call(genome, track, Decoder(ANY_SITE, gene_cost=20)) == expected


@pytest.mark.parametrize("seed", range(5))
def test_without_splice_sites_it_finds_what_a_base_by_base_search_finds(seed, monkeypatch):
    monkeypatch.setattr(decoder_module, "_SHORTEST_EXON", 1)
    gains = np.random.default_rng(seed).normal(size=600).clip(-4, 4)
    outside = inside = 0.0
    for gain in gains:
        outside, inside = max(outside, inside - 3), max(inside, outside - 3) + gain
    genome = Genome.from_fasta(write_fasta("g.fa", c="A" * 600))
    found = call(genome, 1 / (1 + np.exp(-gains)), Decoder(None, gene_cost=3))
    score = sum(gains[a:b].sum() - 3 * (a > 0) - 3 * (b < 600) for a, b in found)
    assert score == pytest.approx(max(outside, inside), abs=1e-3)


def test_learned_sites_recover_real_exons_from_a_blurred_track_in_any_block_size(monkeypatch):
    labelled = label_genome(EXAMPLE_FASTA, EXAMPLE_ANNOTATION)
    decoder = Decoder(fit_splice_model([labelled], labelled.spans(0)[:3]))
    origin = labelled.genome.whole(3).start
    truth = labelled.labels(origin, origin + 100_000)
    noise = np.convolve(np.random.default_rng(0).normal(size=len(truth)), np.ones(50) / 50, "same")
    track = (np.convolve(truth, np.ones(41) / 41, "same") + noise).clip(0.1, 0.9)
    real = set(map(tuple, np.flatnonzero(np.diff(truth, prepend=0, append=0)).reshape(-1, 2)))
    decoded, raw = (call(labelled.genome, track, each, sequence=3) for each in (decoder, None))
    assert (
        len(real & set(map(tuple, raw)))
        < 0.05 * len(real)
        < 0.4 * len(real)
        < len(real & set(map(tuple, decoded)))
    )
    monkeypatch.setattr(decoder_module, "_BLOCK", 300)
    assert call(labelled.genome, track, decoder, piece=77, sequence=3) == decoded
