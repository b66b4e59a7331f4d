import gzip
import random
from pathlib import Path

import pytest

from genomic_hf.common.errors import InputError
from genomic_hf.genome.annotation import read_annotation


def intervals(content, feature="exon"):
    Path("genes").write_bytes(content if isinstance(content, bytes) else content.encode())
    parsed = read_annotation("genes", feature)
    return sorted((parsed.names[index], *pair) for index, *pair in parsed.intervals.tolist())


def row(kind, start, end, attributes="Parent=t", strand="+", name="c"):
    return f"{name}\tsource\t{kind}\t{start}\t{end}\t.\t{strand}\t.\t{attributes}\n"


def random_genes(rng):
    for number in range(rng.randint(1, 12)):
        edges = sorted(rng.sample(range(400), 2 * rng.randint(1, 4)))
        yield (
            rng.choice("xyz"),
            f"t{number}",
            rng.choice("+-"),
            list(zip(edges[::2], edges[1::2], strict=True)),
        )


def written(genes, form):
    lines = []
    for name, transcript, strand, exons in genes:
        start, end = exons[0][0], exons[-1][1]
        if form == "bed12":
            sizes = ",".join(str(b - a) for a, b in exons)
            starts = ",".join(str(a - start) for a, _ in exons)
            cells = (
                name,
                start,
                end,
                transcript,
                0,
                strand,
                start,
                end,
                0,
                len(exons),
                sizes,
                starts,
            )
            lines.append("\t".join(map(str, cells)) + "\n")
        elif form in ("bed3", "bed6"):
            more = f"\t{transcript}\t0\t{strand}" * (form == "bed6")
            lines += [f"{name}\t{a}\t{b}{more}\n" for a, b in exons]
        else:
            attributes = {
                "gtf": f'gene_id "gène"; transcript_id "{transcript}";',
                "gff3": f"Note=a%3Bb;Parent={transcript},other{transcript}",
                "gff2": f'Transcript "{transcript}"',
            }[form]
            lines.append(row("mRNA", start + 1, end, f"ID={transcript}", strand, name))
            lines += [row("Exon", a + 1, b, attributes, strand, name) for a, b in exons]
    return lines


FORMS = ("gtf", "gff3", "gff2", "bed3", "bed6", "bed12")
RESAVINGS = {
    "plain": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "crlf and mark": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows": lambda text: text.encode("cp1252"),
    "chatter": lambda text: f"track name=x\n# hi\n\n{text}###\n##FASTA\n>x\nACGT".encode(),
}


@pytest.mark.parametrize("seed", range(8))
def test_every_form_of_a_random_gene_set_gives_the_same_bases(seed):
    rng = random.Random(seed)
    genes = list(random_genes(rng))
    expected = {(name, at) for name, _, _, exons in genes for a, b in exons for at in range(a, b)}
    for form in FORMS:
        lines = written(genes, form)
        rng.shuffle(lines)
        for resave in RESAVINGS.values():
            found = intervals(resave("".join(lines)))
            assert {(name, at) for name, a, b in found for at in range(a, b)} == expected


@pytest.mark.parametrize("form", FORMS)
def test_a_corrupted_file_is_read_or_refused_but_never_crashes(form):
    rng, refused = random.Random(form), 0
    for _ in range(150):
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
    assert 20 < refused < 150


def test_a_transcript_without_exons_uses_its_other_rows_and_says_so():
    rows = row("five_prime_UTR", 1, 4) + row("CDS", 5, 10) + row("stop_codon", 11, 13)
    rows += row("exon", 21, 30, "Parent=u") + row("CDS", 21, 40, "Parent=u")
    assert intervals(rows) == [("c", 0, 13), ("c", 20, 30)]
    assert "1 transcripts have no exon rows" in read_annotation("genes").notes[0]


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
        (row("exon", 1, 9) + row("exon", "x", 9), "genes, line 2: the coordinate 'x'"),
        (row("exon", 9, 1), "line 1: the coordinates 9 and 1 are reversed"),
        (row("exon", 0, 9), "count from 1"),
        (
            row("exon", 1, 9) + "c\tsource\texon\t3\n",
            "line 2: a GTF or GFF row needs 8 or 9 columns",
        ),
        ("c\t0\t30\tt\t0\t+\t4\t13\t0\t2\t5,5\t0,25\nc\t40\t90\n", "line 2: the row has 3 columns"),
        (row("gene", 1, 9) + row("mRNA", 1, 9), r"Types found: gene \(1\), mRNA \(1\)"),
        (gzip.compress(row("exon", 1, 9).encode() * 99, mtime=0)[:-12], "cut or damaged gzip"),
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
        intervals("c" * 20_000_000)
