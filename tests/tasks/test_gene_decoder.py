"""The compiled decoder against a naive form that lists every gene."""

import re
from functools import cache

import numpy as np
import pytest
from samples import reverse_complement, write_fasta

from genomic_hf.data.windows import segment_tiles
from genomic_hf.genome.genome import Genome
from genomic_hf.tasks.genes import decoder, labels, viterbi
from genomic_hf.tasks.genes.decoder import Decoder, Weights, blocks_of
from genomic_hf.tasks.genes.priors import Priors
from genomic_hf.tasks.genes.sites import tile_sites

STOPS = ("TAA", "TAG", "TGA")
WEIGHTS = Weights(7, 4, 0.05, 0.1, 0.2, 0.7)


def random_case(seed, length, overlap=0, kept=0.5):
    rng = np.random.default_rng(seed)
    words = ["ATG", "CAT", "TAA", "TCA", "GT", "AG", "AC", "CT", "C", "G", "A", "T", "GC"]
    text = "".join(rng.choice(words, length))[:length]
    chances = rng.dirichlet(np.ones(15), (length, 2)).astype(np.float32)
    chances[..., labels.DONOR :] *= rng.random((length, 2, 1)) < kept
    priors = Priors(overlap=overlap, shortest=[9, *[max(3, overlap + 1)] * 2, 3, 6], tails=[9, 5])
    # A short table, so that the straight line beyond it is used too.
    priors.lengths, priors.odds = -2 * rng.random((5, 16)), rng.normal(size=(3, 4096))
    return text, chances, priors


def decoded(text, chances, priors, window=10**9):
    genome = Genome.from_fasta(write_fasta("g.fa", before="ACGTA", c=text))
    span, pieces, finder = genome.whole(1), [], Decoder(priors, WEIGHTS)
    for tile in segment_tiles(span.start, span.end, window, span):
        read = chances[tile.first - 5 : tile.last - 5]
        pieces.append((tile, tile_sites(tile, genome.fetch(*tile[3:]), read, priors.odds)))
    genes = [gene for block in blocks_of(genome, pieces) for gene in finder.feed(block)]
    shifted = [g._replace(exons=tuple((a - 5, b - 5) for a, b in g.exons)) for g in genes]
    return shifted, len(finder.nodes)


def genes_on_strand(text, chances, priors):
    """Every legal whole gene with its score, by the definitions."""
    chances = chances.astype(np.float64)

    def site(at, label, phase=0):
        own = chances[at, label : label + (3 if label < labels.START else 1)]
        return np.log(own[phase] / (1 - own.sum())) if own.max() > 1e-4 else -np.inf

    def length(kind, size):
        if size < priors.shortest[kind]:
            return -np.inf
        beyond = max(size - 15, 0) / priors.tails[kind == viterbi.INTRON]
        return WEIGHTS.lengths * (priors.lengths[kind, min(size, 15)] - beyond)

    def base(at, chance):
        return WEIGHTS.network * np.log((chance + 1e-3) / (chances[at, 0] + 1e-3))

    @cache
    def exon(start, end, before):
        total = 0
        for at in range(start, end):
            place = (before + at - start) % 3
            total += base(at, chances[at, labels.CODING + place]) + WEIGHTS.coding_bonus
            if at >= 5:
                kmer = int(text[at - 5 : at + 1].translate(str.maketrans("ACGT", "0123")), 4)
                total += WEIGHTS.codon_usage * priors.odds[place, kmer]
        return total

    def extend(exons, start, coding, score):
        for end in range(start + 3, len(text) + 1):
            joined = coding + text[start:end]
            total, chain = score + exon(start, end, len(coding) % 3), (*exons, (start, end))
            if len(joined) % 3 == 0 and joined[-3:] in STOPS:
                kind = viterbi.TERMINAL if exons else viterbi.SINGLE
                yield chain, total + length(kind, end - start) + site(end - 1, labels.STOP)
            if any(codon in STOPS for codon in re.findall("...", joined)):
                return
            phase, kind = len(joined) % 3, viterbi.INTERNAL if exons else viterbi.INITIAL
            if text[end : end + 2] not in ("GT", "GC"):
                continue
            total += length(kind, end - start) + site(end, labels.DONOR, phase)
            for after in (found.end() for found in re.finditer("AG", text)):
                intron = length(viterbi.INTRON, after - end) + site(
                    after - 1, labels.ACCEPTOR, phase
                )
                if total + intron > -np.inf:
                    intron += sum(base(at, chances[at, 4:13].sum()) for at in range(end, after))
                    yield from extend(chain, after, joined, total + intron + WEIGHTS.intron_bonus)

    for found in re.finditer("ATG", text):
        if (score := site(found.start(), labels.START)) > -np.inf:
            yield from extend((), found.start(), "", score + WEIGHTS.gene_bonus)


def naive(text, chances, priors):
    genes = [((0, chain), score) for chain, score in genes_on_strand(text, chances[:, 0], priors)]
    for chain, score in genes_on_strand(reverse_complement(text), chances[::-1, 1], priors):
        genes.append(((1, tuple((len(text) - b, len(text) - a) for a, b in chain[::-1])), score))
    best = {0: (0, [])}  # by the end of the last gene
    for gene, score in sorted(genes, key=lambda pair: pair[0][1][-1][1]):
        start, end = gene[1][0][0], gene[1][-1][1]
        total, path = max(value for last, value in best.items() if last <= start + priors.overlap)
        best[end] = max(best.get(end, (-np.inf,)), (total + score, [*path, gene]))
    return max(best.values())[1]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(decoder, "BLOCK", 20)
    monkeypatch.setattr(decoder, "SHORTEST_CDS", 0)


@pytest.mark.parametrize("overlap", [0, 5])
def test_the_decoder_finds_the_best_of_all_sets_of_genes(overlap, monkeypatch):
    scored = decoder.scored_sites
    cut = viterbi.STRETCH_START, viterbi.STRETCH_END
    monkeypatch.setattr(
        decoder, "scored_sites", lambda *a: (s := scored(*a))[~np.isin(s["kind"], cut)]
    )
    seen = []
    for seed in range(40):
        case = random_case(seed, 110, overlap)
        seen += (expected := naive(*case))
        assert [gene[:2] for gene in decoded(*case, window=48)[0]] == expected, seed
    assert {strand for strand, _ in seen} == {0, 1}
    assert {1, 2, 3} <= {len(exons) for _, exons in seen}


@pytest.mark.parametrize("overlap", [0, 5])
def test_partial_genes_are_legal_too_and_the_reverse_complement_is_the_mirror_image(overlap):
    cuts = set()
    for seed in range(30):
        text, chances, priors = random_case(seed, 300, overlap)
        genes = decoded(text, chances, priors)[0]
        mirrored = decoded(reverse_complement(text), chances[::-1, ::-1], priors, window=64)[0]
        assert [g[:4] for g in genes] == [
            (
                1 - g.strand,
                tuple((300 - b, 300 - a) for a, b in g.exons[::-1]),
                g.phase,
                g.cut[::-1],
            )
            for g in mirrored[::-1]
        ]
        for gene in genes:
            coding = "".join(text[a:b] for a, b in gene.exons)
            coding = reverse_complement(coding) if gene.strand else coding
            codons = re.findall("...", coding[gene.phase :])
            lacks_start, lacks_stop = gene.cut[:: -1 if gene.strand else 1]
            assert lacks_start or (gene.phase, codons[0]) == (0, "ATG")
            assert lacks_stop or codons.pop() in STOPS
            assert set(codons).isdisjoint(STOPS)
            cuts.add((gene.strand, *gene.cut))
    assert len(cuts) >= 6


def test_memory_does_not_grow_with_the_sequence(monkeypatch):
    monkeypatch.setattr(decoder, "BLOCK", 500)
    short, long = (decoded(*random_case(0, length), window=128) for length in (4000, 40_000))
    assert len(long[0]) > 4 * len(short[0])
    assert long[1] < 3 * short[1]
