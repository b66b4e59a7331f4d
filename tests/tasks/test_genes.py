import re
import shutil
import subprocess
from pathlib import Path

import forked
import numpy as np
import pybigtools
import pytest
import torch
from dialects import row
from samples import (
    ROOT,
    example_bases,
    random_dna,
    random_ids,
    read_json,
    reverse_complement,
    write_fasta,
)
from transformers import AutoModelForTokenClassification

from genomic_hf import Evo2ForGenePrediction
from genomic_hf.genome.genome import Genome
from genomic_hf.genome.labels import label_genome
from genomic_hf.tasks.genes.code import Gene
from genomic_hf.tasks.genes.labels import GeneLabeller
from genomic_hf.tasks.genes.priors import Priors
from genomic_hf.tasks.genes.reference import masking_note, read_loci
from genomic_hf.tasks.genes.scoring import count_errors, scores_of, tally

PIECE = example_bases("chr1_e", 9000, 39_000)
RECORDS = {"whole": PIECE, "a;b=c": PIECE[:9000] + "N" * 200 + PIECE[9200:15_000], "tiny": "AT"}
INTRON = "GT" + "C" * 20 + "AG"


def genes_in(folder):
    found = {}
    for line in Path(folder, "genes.gff3").read_text().splitlines():
        if (cells := line.split("\t"))[2:3] == ["CDS"]:
            exons = found.setdefault((cells[0], cells[6], cells[8]), [])
            exons.append((int(cells[3]) - 1, int(cells[4])))
    return [(name, strand, exons) for (name, strand, _), exons in found.items()]


def proteins_in(path):
    records = (text.partition("\n") for text in Path(path).read_text().split(">")[1:])
    return {header.split()[0]: bases.replace("\n", "") for header, _, bases in records}


def tool(*argv):
    if not shutil.which(argv[0]):
        pytest.skip(f"{argv[0]} is not installed")
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("strand", "+-")
def test_labels_on_paper(strand):
    text = f"CCATGA{INTRON}AATAAC"
    expected = [0, 0, 13, 2, 3, 1, 8, *[5] * 22, 11, 2, 3, 1, 2, 14, 0]
    blocks = [(3, 6), (31, 32)]  # without the stop codon, which is found
    if strand == "-":
        text, blocks = reverse_complement(text), [(37 - b, 37 - a) for a, b in blocks]
    Path("a.gff").write_text("".join(row("CDS", a, b, strand=strand) for a, b in blocks))
    labelled = label_genome(write_fasta("g.fa", c=text), "a.gff", "cds")
    labeller = GeneLabeller({"g.fa": read_loci(labelled)})
    for start, end in ((0, 36), (5, 31)):
        found = labeller(labelled, start, end, labelled.genome.fetch(start, end))
        own, other = found.T[:: 1 if strand == "+" else -1].tolist()
        assert own == (expected if strand == "+" else expected[::-1])[start:end]
        assert not any(other)


def test_transcripts_that_cannot_be_labelled_are_masked_and_counted():
    records = {"stop": "ATGTAAAAATAA", "start": "TTGAAAAAATAA", "open": "ATGAAAAAAAAA"}
    rows = [row("CDS", 1, 12, f"Parent={name}", name=name) for name in records]
    records |= {"sound": "ATGAAAAAATAA", "pseudo": "ATGTAAAAATAA"}
    rows += [row("CDS", 1, 12, name="sound"), row("CDS", 1, 12, "pseudo=true", name="pseudo")]
    Path("a.gff").write_text("".join(rows))
    labelled = label_genome(write_fasta("g.fa", **records), "a.gff", "cds")
    loci = read_loci(labelled)
    assert masking_note(loci) == (
        "1 of 4 coding genes are labelled, and 3 masked. 3 transcripts cannot be labelled: 1 with "
        "a stop in frame, 1 not starting with ATG, 1 with no stop codon."
    )
    found = GeneLabeller({"g.fa": loci})(labelled, 0, 60, labelled.genome.fetch(0, 60))
    assert found[::12].tolist() == [[-100, 0]] * 3 + [[13, 0], [0, 0]]


def test_scores_and_kinds_of_error_on_paper():
    def genes(*chains, strand=0):
        return [[Gene(strand, tuple(zip(c[::2], c[1::2], strict=True)))] for c in chains]

    reference = genes((0, 9, 20, 29), (40, 49), (60, 69, 80, 89), (100, 109), (120, 129))
    reference += genes((140, 149, 160, 169), (180, 189, 200, 209), (220, 229, 240, 249))
    reference[0].append(Gene(0, ((3, 9), (20, 29))))
    predicted = genes((3, 9, 20, 29), (60, 69), (80, 89), (100, 109, 120, 129))
    predicted += genes((143, 149, 160, 169), (180, 189, 203, 209), (220, 229, 240, 255))
    predicted += genes((40, 49), strand=1)
    scores = scores_of(tally(predicted, reference))
    assert (scores["gene_precision"], scores["gene_recall"]) == (1 / 8, 1 / 8)
    assert scores["cds_exon_f1"] == pytest.approx(2 * 8 / (13 + 13))
    kinds = ("missed", "false", "split", "fused", "wrong_start", "wrong_splice_site", "wrong_stop")
    assert count_errors(predicted, reference) == dict.fromkeys(kinds, 1)


def test_priors_follow_a_genome_with_no_introns_and_overlapping_genes():
    genome = Genome.from_fasta(write_fasta("g.fa", c=random_dna(9000)))
    genes = [(genome, Gene(0, ((at, at + 300),))) for at in range(0, 8000, 296)]
    priors = Priors.fit(genes, [genome.fetch(8400, 9000)])
    assert (priors.has_introns, priors.overlap) == (False, 4)
    assert priors.lengths[0].argmax() == pytest.approx(300, abs=20)


def test_the_model_mirrors_ignores_padding_and_reloads_by_the_auto_class(finder, cli):
    model, ids = Evo2ForGenePrediction.from_pretrained(finder), random_ids(1, 200)
    logits = model(ids).logits
    flipped = torch.tensor([list(reverse_complement(bytes(ids[0].tolist()).decode()).encode())])
    torch.testing.assert_close(model(flipped).logits.flip(1, 2), logits, atol=1e-4, rtol=0)
    padded = torch.nn.functional.pad(ids, (7, 30), value=1)
    found = model(padded, padded != 1).logits[:, 7:-30]
    torch.testing.assert_close(found, logits, atol=1e-4, rtol=0)
    cli("merge", finder, "merged")
    for name in (finder, "merged"):
        again = AutoModelForTokenClassification.from_pretrained(name)
        torch.testing.assert_close(again(ids).logits, logits, atol=1e-4, rtol=0)
        assert again.config.task_settings == model.config.task_settings


def test_the_files_pass_other_tools_checks(finder, cli):
    cli("predict", finder, "--fasta", write_fasta("g.fa", **RECORDS))
    text = Path("predictions/genes.gff3").read_text()
    assert "partial=true" in text
    assert {strand for _, strand, _ in genes_in("predictions")} == {"+", "-"}
    with pybigtools.open("predictions/cds_probability.bw") as track:
        values = np.array([value for *_, value in track.records("whole")])
    np.testing.assert_allclose(values, values.round(2), atol=1e-7)
    assert "valid GFF3" in tool("gt", "gff3validator", "-typecheck", "so", "predictions/genes.gff3")
    tool("gffread", "-y", "theirs.faa", "-g", "g.fa", "predictions/genes.gff3")
    assert proteins_in("predictions/proteins.faa") == proteins_in("theirs.faa")


def test_genes_do_not_depend_on_batches_ranks_strand_or_regions(finder, cli):
    fasta = write_fasta("g.fa", plus=PIECE, minus=reverse_complement(PIECE))
    argv = "predict", finder, "--fasta", fasta, "--no_bigwig", "--output_dir"
    cli(*argv, "whole")
    forked.run(*argv, "ranks", "--batch_size", 3, ranks=2)
    genes = genes_in("whole")
    assert genes == genes_in("ranks")
    assert not Path("whole/cds_probability.bw").exists()
    plus, minus = ([gene for gene in genes if gene[0] == name] for name in ("plus", "minus"))
    assert plus == [
        ("plus", "+-"[strand == "+"], [(30_000 - b, 30_000 - a) for a, b in exons[::-1]])
        for _, strand, exons in minus[::-1]
    ]
    inside = plus[2][2][0][0] + 1
    cli(*argv, "region", "--regions", f"plus:{inside}-{inside + 1}")
    assert genes_in("region") == [plus[2]]


def test_training_evaluate_and_the_written_file_score_alike_and_as_gt_does(finder, cli):
    cli("predict", finder, "--regions", "chr1_e:1-30000", "--no_bigwig")
    trained = read_json(finder, "test_results.json")
    assert trained["test_cds_exon_f1"] > 0.15
    for name, folder in ((finder, "model"), ("predictions/genes.gff3", "file")):
        cli("evaluate", name, "--chromosomes", "chr1_e:1-30000", "--output_dir", folder)
        results = read_json(folder, "test_results.json")
        assert results["per_sequence"] == trained["per_sequence"]
    assert Path("file/report.html").read_text().count('class="wide"') == 6
    # `gt eval` counts every isoform and partial genes, so its reference has none of either.
    lines = Path("predictions/genes.gff3").read_text().split("###\n")
    Path("fewer.gff3").write_text("###\n".join(lines[:3] + lines[4:]))
    files = ("--fasta", ROOT / "genomic_hf/assets/example/genome.fa.gz", "--annotation")
    cli("evaluate", "fewer.gff3", *files, "predictions/genes.gff3")
    ours, theirs = (
        read_json("evaluation/test_results.json"),
        tool("gt", "eval", "predictions/genes.gff3", "fewer.gff3"),
    )
    for key, title in (
        ("gene", r"gene sensitivity \(CDS level\)"),
        ("cds_exon", r"exon sensitivity \(CDS level, all\)"),
    ):
        right, count = map(int, re.search(title + r":.*?\((\d+)/(\d+)\)", theirs).groups())
        assert ours[f"test_{key}_recall"] == pytest.approx(right / count) != 1


def test_an_annotation_with_no_cds_is_refused_before_any_download(cli, hub):
    Path("a.gff").write_text(row("exon", 1, 9))
    argv = "train-genes", "--fasta", write_fasta("g.fa", c=random_dna(99)), "--annotation", "a.gff"
    assert "has no CDS rows" in cli(*argv, status=2).err
    assert hub.downloads == []


def test_zero3_trains_a_finder_whose_head_starts_as_without_it():
    splits = "--chromosomes", "chr1_a:1-40000", "--eval_chromosomes", "chr1_d:1-15000"
    splits += "--test_chromosomes", "chr1_e:1-15000", "--layer", 0, "--eval_strategy", "no"
    still = "--max_steps", 1, "--learning_rate", 0, "--deepspeed", "zero3", "--output_dir", "out"
    forked.run("train-genes", *splits, *still, ranks=2)
    assert read_json("out/run.json")["zero_stage"] == 3
    new, saved = (Evo2ForGenePrediction.from_pretrained(name) for name in ("demo", "out"))
    assert new.classifier.output.bias.min() == -5
    torch.testing.assert_close(saved.classifier.output.bias, new.classifier.output.bias)
