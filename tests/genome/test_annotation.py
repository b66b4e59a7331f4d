import bz2
import gzip
import lzma
import random
from pathlib import Path

import numpy as np
import pytest
from dialects import FORMS, random_genes, row, written
from xopen import xopen

from genomic_hf.common import text as textfile
from genomic_hf.common.errors import InputError
from genomic_hf.genome.annotation import read_annotation


def read(content):
    Path("genes").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_annotation("genes")


def intervals(content, feature="exon"):
    parsed = read(content)
    merged = parsed.transcripts.merged(feature).tolist()
    return sorted((parsed.names[index], *pair) for index, *pair in merged)


def transcripts(parsed):
    return list(parsed.transcripts.each(np.arange(len(parsed.transcripts))))


def zstd(text):
    with xopen("packed.zst", "wt") as file:
        file.write(text)
    return Path("packed.zst").read_bytes()


RESAVINGS = {
    "plain": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
    "zstd": zstd,
    "crlf and mark": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows": lambda text: text.encode("cp1252"),
    "chatter": lambda text: f"track name=x\n# hi\n\n{text}###\n##FASTA\n>x\nACGT".encode(),
    "joined": lambda text: text.replace("\n", "\n##FASTA\n>x a b\nACGT\n", 2).encode(),
}


@pytest.mark.parametrize("seed", range(8))
def test_every_form_of_a_random_gene_set_gives_the_same_transcripts(seed, monkeypatch):
    monkeypatch.setattr(textfile, "BLOCK", 700)  # so that whole blocks are split at once too
    rng = random.Random(seed)
    genes = list(random_genes(rng))
    for form, shown in FORMS.items():
        lines = written(genes, form)
        rng.shuffle(lines)
        name = rng.choice([name for name in RESAVINGS if name != "joined" or "bed" not in form])
        parsed = read(RESAVINGS[name]("".join(lines)))
        found = [
            {
                "place": (parsed.names[each.sequence], each.strand),
                "gene": each.gene,
                "exons": list(map(tuple, each.exons.tolist())),
                "cds": list(map(tuple, each.cds.tolist())),
                "phase": each.phase,
                "is_pseudogene": each.is_pseudogene,
            }
            for each in transcripts(parsed)
        ]
        ours, theirs = (sorted([each[key] for key in shown] for each in x) for x in (found, genes))
        assert ours == theirs, (form, name)
        assert sum(sum(each.values()) for each in parsed.counts.values()) == len(lines)
        assert not any("Warning" in line for line in parsed.summary("exon"))


@pytest.mark.parametrize("resave", RESAVINGS)
def test_a_file_as_it_may_be_saved_gives_the_same_bases(resave):
    genes = list(random_genes(random.Random(0)))
    found = intervals(RESAVINGS[resave]("".join(written(genes, "gtf"))))
    bases = {(g["place"][0], at) for g in genes for a, b in g["exons"] for at in range(a, b)}
    assert {(name, at) for name, a, b in found for at in range(a, b)} == bases


@pytest.mark.parametrize("form", FORMS)
def test_a_corrupted_file_is_read_or_refused_but_never_crashes(form):
    rng, refused = random.Random(form), 0
    for _ in range(60):
        content = "".join(written(random_genes(rng), form)).encode()
        content = bytearray(gzip.compress(content) if rng.random() < 0.1 else content)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(content))
            content[at : at + rng.choice([0, 1, 9])] = rng.choice(
                [b"", b"\t", b"\n", b'"', b"-", b"9" * 30, rng.randbytes(2)]
            )
        try:
            assert all(0 <= a < b for _, a, b in intervals(bytes(content)))
        except InputError:
            refused += 1
    assert 5 < refused < 60


def test_a_transcript_is_all_its_parts_and_what_is_odd_is_said():
    rows = row("five_prime_UTR", 1, 4) + row("CDS", 5, 10) + row("stop_codon", 11, 13)
    rows += row("exon", 21, 30, "Parent=u") + row("CDS", 21, 40, "Parent=u")
    rows += row("exon", 51, 60, 'transcript_id "L1";').replace("source", "hg38_rmsk")
    assert intervals(rows) == [("c", 0, 13), ("c", 20, 40), ("c", 50, 60)]
    notes = " ".join(read(rows).notes)
    for expected in (
        "1 transcripts have no exon",
        "1 CDS or UTR rows reach",
        "1 transcripts are rep",
    ):
        assert expected in notes


def test_an_rna_with_nothing_below_it_is_one_exon_unless_it_is_seen_to_be_spliced():
    rows = row("CDS", 1, 30, "ID=a") + row("tRNA", 41, 50, "ID=b") + row("mRNA", 61, 70, "ID=c")
    rows += row("mRNA", 101, 200, "ID=lost") + row("exon", 101, 120, "Parent=misspelt")
    rows += row("tRNA", 301, 400, "ID=d") + row("intron", 330, 350, "Parent=d")
    rows += row("gene", 501, 600, "ID=e") + row("pseudogene", 701, 800, "ID=f")
    rows += row("exonic_part", 901, 910) + row("match", 9, 1) + row("region", 1, 999)
    assert intervals(rows) == [("c", 0, 30), ("c", 40, 50), ("c", 60, 70), ("c", 100, 120)]
    assert read(rows).summary("exon")[:3] == [
        "Used 4 of 12 rows: CDS (1), exon (1), tRNA (1), mRNA (1).",
        "The others are implied by those: intron (1); no part of a gene: region (1); pseudogenes "
        "without exons: pseudogene (1); with bad coordinates: match (1); unused: exonic_part (1), "
        "tRNA (1), mRNA (1), gene (1).",
        "Warning: 4 rows look like genes or parts of them, but give no exons, so their bases "
        "count as not exonic: exonic_part (1), tRNA (1), mRNA (1), gene (1).",
    ]
    assert read(rows).summary("cds")[0] == "Used 1 of 12 rows: CDS (1)."


@pytest.mark.parametrize(
    "attributes", ["partial=true", "start_range=.,1", 'tag "cds_end_NF"', "partial=01"]
)
def test_partial_transcripts_are_marked(attributes):
    rows = row("mRNA", 1, 9, f"ID=t;{attributes}") + row("CDS", 1, 9)
    rows += row("CDS", 21, 29, "Parent=u;partial=00;Note=partial pseudogene nearby")
    found = [(each.is_partial, each.is_pseudogene) for each in transcripts(read(rows))]
    assert sorted(found) == [(False, False), (True, False)]


def test_whole_numbers_as_r_and_pandas_write_them():
    assert intervals("c\t1e+05\t100200.0\n") == [("c", 100_000, 100_200)]
    assert intervals(row("exon", "101.0", "1.2e+07")) == [("c", 100, 12_000_000)]


def test_unwrapped_bases_after_the_rows_may_be_of_any_length():
    text = row("exon", 1, 9) + f"##FASTA\n>c\n{'A' * 20_000_000}\n" + row("exon", 1, 5, name="d")
    assert intervals(text) == [("c", 0, 9), ("d", 0, 5)]


def test_cds_is_the_same_from_gtf_gff3_and_bed12():
    gtf = "".join(
        row(*r, 'transcript_id "t";')
        for r in (("exon", 1, 30), ("CDS", 5, 10), ("stop_codon", 11, 13))
    )
    gff3 = row("exon", 1, 30) + row("CDS", 5, 13)
    bed = "c\t0\t30\tt\t0\t+\t4\t13\t0\t1\t30\t0\n"
    assert (
        intervals(gtf, "cds") == intervals(gff3, "cds") == intervals(bed, "cds") == [("c", 4, 13)]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (row("exon", 1, 9) + row("exon", "x", 9), "genes, line 2: the start 'x'"),
        (row("exon", 9, 1), "line 1: the coordinates 9 and 1 are reversed"),
        (row("exon", 0, 9), "count from 1"),
        (
            row("exon", 1, 9) + "c\tsource\texon\t3\n",
            "line 2: a GTF or GFF row needs 8 or 9 columns",
        ),
        ("c\t0\t30\tt\t0\t+\t4\t13\t0\t2\t5,5\t0,25\nc\t40\t90\n", "line 2: the row has 3 columns"),
        (row("gene", 1, 9) + row("mRNA", 1, 9), r"Types found: gene \(1\), mRNA \(1\)"),
        (gzip.compress(row("exon", 1, 9).encode() * 99, mtime=0)[:-12], "cut short or damaged"),
        (lzma.compress(row("exon", 1, 9).encode() * 99)[:-30], "cut short or damaged"),
        (row("exon", 1, 9, name=""), "column 1, the sequence's name, is empty"),
        ("c\tNA\t600\tg\t0\t+\n", "the start 'NA'"),
        ("c\t1.23457e+07\t12345800\n", "has been rounded"),
        ("c\t1.5\t9\n", "not a whole number"),
        ("LOCUS       c   3000 bp    DNA\n", "GenBank"),
        ("585\tt\tc\t+\t0\t9\t0\t9\t2\t0,5,\t3,9,\n", "genePredToGtf"),
        (b"\x43\x27\x41\x1a\0\0\0\0", "twoBitToFa"),
        (b"PK\x03\x04\0\0", "zip from NCBI"),
        ('"seqnames" "start" "end" "width"\n"1" "c" 1 9 9\n', "rtracklayer"),
        ("c\t101\t200\t100\t+\texon\n", "rtracklayer"),
        ("c\t0\t90\tg\tgene\nc\t0\t9\tg\texon\n", "whole genes as well as for exons"),
        ("", "is empty"),
        (">c\nACGT\n", "swapped"),
        ("<!DOCTYPE html><html>404", "HTML"),
    ],
)
def test_faults_are_named(content, message):
    with pytest.raises(InputError, match=message):
        intervals(content)


def test_an_endless_line_is_refused():
    with pytest.raises(InputError, match="longer than 16,777,216"):
        intervals("c\t" * 10_000_000)
