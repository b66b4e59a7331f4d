import csv
import gzip
import re
from pathlib import Path

import forked
import numpy as np
import pysam
import pytest
import torch
import vortex_cpu
from samples import TINY, example_bases, random_dna, reverse_complement, write_fasta

from genomic_hf import Evo2ForGenePrediction
from genomic_hf.launch import memory

TEXT = random_dna(300)
HEADER = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\ts\n"


def other(base):
    return "ACGT"["ACGT".index(base) - 1]


# Unsorted, with substitutions, an insertion and a deletion, and at both ends of the sequence.
VARIANTS = [
    (150, TEXT[149], f"{other(TEXT[149])},{TEXT[149]}GGA"),
    (1, TEXT[0], other(TEXT[0])),
    (100, TEXT[99:104], TEXT[99]),
    (300, TEXT[299], other(TEXT[299])),
    (20, TEXT[19:21].lower(), "".join(map(other, TEXT[19:21]))),
]


def record(position, reference, alternates, name="chr7", info="AF=0.123456789"):
    return (
        f"{name}\t{position}\trs{position}\t{reference}\t{alternates}\t30.0\tq\t{info}\tGT\t0/1\n"
    )


CLEAN = HEADER + "".join(record(*variant) for variant in VARIANTS)


def table(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


@pytest.fixture
def run(cli, tiny):
    def variants(content, output="out.tsv", *flags, status=0):
        Path("in").write_bytes(content if isinstance(content, bytes) else content.encode())
        files = "--fasta", write_fasta("g.fa", **{"7": TEXT}), "--vcf", "in", "--output", output
        return cli(
            "variants", tiny, *files, "--window", 64, "--overwrite_output", *flags, status=status
        )

    return variants


@pytest.mark.parametrize("chunk", [8192, 9])
def test_the_ratio_is_vortexs_for_substitutions_insertions_and_deletions(
    run, tiny, chunk, monkeypatch
):
    monkeypatch.setattr(memory, "CHUNK", chunk)
    vortex = vortex_cpu.load(TINY, tiny.parent / "model.pt")

    def likelihood(text):
        total = 0
        for strand in (text, reverse_complement(text)):
            ids = torch.tensor(list(strand.encode()))
            total += (
                vortex(ids[None])[0][0, :-1].log_softmax(-1)[range(len(ids) - 1), ids[1:]].sum()
            )
        return total.item() / 2

    expected = []
    for position, reference, alternates in VARIANTS:
        at = position - 1
        before, after = TEXT[max(at - 32, 0) : at], TEXT[at + len(reference) : at + 32]
        own = likelihood(before + reference.upper() + after)
        expected += [likelihood(before + allele + after) - own for allele in alternates.split(",")]
    run(CLEAN)
    found = [float(row["log_likelihood_ratio"]) for row in table("out.tsv")]
    assert found == pytest.approx(expected, abs=2e-3)


def test_ordinary_files_and_two_ranks_give_the_same_table(run, tiny):
    run(CLEAN, "clean.tsv", "--batch_size", 2)
    rows = "".join(f"rs{at};chr7;{at}.0;{ref};{alt}\n\n" for at, ref, alt in VARIANTS)
    for content in (
        gzip.compress(CLEAN.replace("\n", "\r\n").encode("utf-8-sig")),
        CLEAN.partition("\n")[2].replace("\n", "\n\n"),
        f"My variants\nID;Chromosome;POS;Ref;Alt\n{rows}",
    ):
        run(content, "out.tsv", "--batch_size", 2)
        assert Path("out.tsv").read_text() == Path("clean.tsv").read_text()
    flags = "--fasta", "g.fa", "--vcf", "in", "--window", 64, "--batch_size", 2
    forked.run("variants", tiny, *flags, "--output", "ranks.tsv", ranks=2)
    assert Path("ranks.tsv").read_text() == Path("clean.tsv").read_text()


def test_a_vcf_keeps_the_users_records_and_what_cannot_be_scored(run):
    odd = record(9, TEXT[8], f"<DEL>,{other(TEXT[8])},*", info=".") + record(5, other(TEXT[4]), "A")
    odd += record(5, "A", "C", name="scaffold") + record(7, TEXT[6], ".")
    said = run(CLEAN + odd, "out.vcf.gz").err
    assert (
        "7 alleles to score, and kept unscored: 2 symbolic, 1 ref_mismatch, 1 unknown_seq" in said
    )
    run(CLEAN + odd, "out.tsv")
    written = gzip.decompress(Path("out.vcf.gz").read_bytes()).decode()
    added = r";?(log_likelihood_ratio|unscored)=[^;\t]*"
    records = re.sub(added, "", written.partition("\ts\n")[2]).replace("\t\t", "\t.\t")
    assert records == (CLEAN + odd).removeprefix(HEADER)
    values = [
        x for r in pysam.VariantFile("out.vcf.gz") for x in r.info.get("log_likelihood_ratio", ())
    ]
    expected = [row["log_likelihood_ratio"] for row in table("out.tsv")][:9]
    assert values == [None if x == "NA" else pytest.approx(float(x), abs=1e-4) for x in expected]
    run(written, "again.vcf")
    assert Path("again.vcf").read_text() == written


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            HEADER + "".join(record(at, other(TEXT[at - 1]), "A") for at in range(1, 9)),
            "another assembly",
        ),
        (HEADER + record(5, "A", "C", name="NC_000007"), "pass --aliases"),
        (CLEAN + record("x", "A", "C"), "line 8: the position 'x'"),
        (CLEAN + "chr7\t5\n", "line 8: a record has 8 columns"),
        ("a,b\n1,2\n", "neither a VCF nor a table"),
    ],
    ids=range(5),
)
def test_faults_are_named_before_the_model_loads(run, content, message):
    said = run(content, status=2).err
    assert message in said
    assert "Running" not in said


def test_saturation_equals_its_variants_one_by_one_and_is_drawn(run, cli, tiny):
    each = [
        (at, TEXT[at - 1], base) for at in range(28, 37) for base in "ACGT" if base != TEXT[at - 1]
    ]
    run(HEADER + "".join(record(*variant) for variant in each), "out.tsv", "--batch_size", 1)
    flags = "--fasta", "g.fa", "--saturate", "7:28-36", "--window", 64
    cli("variants", tiny, *flags, "--output", "all.tsv")
    ours, plain = (
        [float(row["log_likelihood_ratio"]) for row in table(f"{x}.tsv")] for x in ("all", "out")
    )
    assert ours == pytest.approx(plain, abs=1e-3)
    colours = re.findall(r'height="12" fill="#(\w+)"/>', Path("all.svg").read_text())
    assert colours[np.abs(ours).argmax()] in ("1769aa", "c84614")
    assert len(colours) == 27


def test_a_gene_finder_gives_losses_and_gains_at_the_exons_ends(finder, cli):
    text = reverse_complement(example_bases("chr1_e", 9000, 10_500))
    model = Evo2ForGenePrediction.from_pretrained(finder)
    chances = model.probabilities(model(torch.tensor([list(text.encode())])).logits)[0].detach()
    donors = chances[:, 0, 7:10].sum(1) * torch.tensor(
        [text[i : i + 2] == "GT" for i in range(1500)]
    )
    at = int(donors[100:-100].argmax()) + 100
    broken = text[: at + 1] + "A" + text[at + 2 :]
    fasta = write_fasta("g.fa", plus=text, minus=reverse_complement(text), broken=broken)
    rows = [
        ("plus", at + 2, "T", "A"),
        ("minus", 1499 - at, "A", "T"),
        ("broken", at + 2, "A", "T"),
    ]
    Path("in").write_text(HEADER + "".join(record(*row[1:], name=row[0]) for row in rows))
    cli(
        "variants",
        finder,
        "--fasta",
        fasta,
        "--vcf",
        "in",
        "--output",
        "o.tsv",
        "--window",
        4000,
        "--distance",
        2,
    )
    found = table("o.tsv")
    for row, event, offset in zip(found, ("DL", "DL", "DG"), (-2, 2, -2), strict=True):
        assert float(row[f"DS_{event}"]) == pytest.approx(donors[at].item(), abs=2e-6)
        assert int(row[f"DP_{event}"]) == offset
