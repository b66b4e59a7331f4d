from pathlib import Path

import pytest
from samples import random_dna, reverse_complement, write_fasta

from genomic_hf import load_exon_dataset
from genomic_hf.data import overlap
from genomic_hf.data.readers import regions_of
from genomic_hf.genome.genome import Genome

A, B, C = (random_dna(3000, seed) for seed in range(3))


def load(records, step=None, **options):
    write_fasta("g.fa", **records)
    rows = (
        f"{name}\t{at}\t{at + 10}\n"
        for name, bases in records.items()
        for at in (step or {}).get(name, range(0, len(bases) - 10, 30))
    )
    Path("g.bed").write_text("".join(rows))
    dataset = load_exon_dataset("g.fa", "g.bed", **options)
    regions = {name: regions_of(split) for name, split in dataset.items()}
    return {name: [r.genomes[0].genome.describe(s) for s in r.spans] for name, r in regions.items()}


@pytest.mark.parametrize("anchor", [b"AT", b"CATG"])
def test_the_sampled_share_is_near_the_share_of_all_kmers(anchor, monkeypatch):
    monkeypatch.setattr(overlap, "_ANCHORS", [(10**9, anchor)])
    monkeypatch.setattr(overlap, "BLOCK", 5000)
    first = random_dna(90_000)
    second = reverse_complement(first[:30_000]) + "N" * 9000 + random_dna(60_000, 1)
    genome = Genome.from_fasta(write_fasta("g.fa", first=first, second=second))
    share = overlap.KmerSample([genome]).shared([genome.whole(1)], [genome.whole(0)])
    assert share == pytest.approx(1 / 3, abs=0.05)


def test_a_copy_is_never_held_out_nor_trained_on_against_its_original(capsys):
    changed = A[500:1200] + "N" + A[1201:2500]
    splits = load({"a": A, "b": B, "c": C, "a_alt": changed, "b_fix": reverse_complement(B[:900])})
    assert splits == {"train": ["a", "a_alt"], "validation": ["b"], "test": ["c"]}
    assert "b_fix (100% is in b)" in capsys.readouterr().err


def test_with_few_sequences_the_part_that_is_no_copy_is_held_out():
    splits = load({"1": A, "X": B, "Y": B[:2000] + C[:1000]})
    assert (splits["train"], splits["validation"]) == (["1"], ["X"])
    assert 2000 < int(splits["test"][0].removeprefix("Y:").removesuffix("-3000")) < 2150


def test_named_splits_are_kept_and_their_share_is_reported(capsys):
    splits = load({"1": A, "X": B, "Y": B[:2000] + C[:1000]}, test_chromosomes="Y", chromosomes="X")
    assert splits["test"] == ["Y"]
    warning = capsys.readouterr().err.partition("too high. By sampled 64-mers, ")[2]
    assert float(warning.partition("% of test is in train")[0]) == pytest.approx(66, abs=6)


def test_a_long_stretch_with_no_annotation_and_unlike_shares_get_warnings(capsys):
    records = {"a": random_dna(40_000, 5), "b": B, "c": C}
    load(records)
    assert "Warning" not in capsys.readouterr().err
    load(records, {"a": range(0, 9991, 30)})
    warnings = capsys.readouterr().err
    assert "a:10001-40000 has no annotation" in warnings
    assert "is 33.3% exonic and train is 8.3%" in warnings
