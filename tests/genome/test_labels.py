import gzip
import subprocess
import sys
from pathlib import Path

import pytest
from samples import random_dna, write_fasta

from genomic_hf.common.errors import InputError
from genomic_hf.genome.labels import EXAMPLE_ANNOTATION, EXAMPLE_FASTA, label_genome
from genomic_hf.genome.names import NameMatcher

REPORT = (
    "# Assembly name: x\n20\tassembled-molecule\t20\tChromosome\t"
    "CM000682.1\t=\tNC_000020.10\tPrimary\t9\tchr20\n"
)


def labelled(names, bed, **options):
    write_fasta("g.fa", **{name: random_dna(50, seed) for seed, name in enumerate(names)})
    Path("a.bed").write_text(bed)
    return label_genome("g.fa", "a.bed", **options)


@pytest.mark.parametrize("strand", "+-")
def test_both_ends_of_an_exon_and_n(strand):
    write_fasta("g.fa", other="ACGT", c="acGTNCGTAC")
    Path("a.gff").write_text(f"c\t.\texon\t3\t7\t.\t{strand}\t.\tParent=t\n")
    Path("a.bed").write_text(f"c\t2\t7\tt\t0\t{strand}\n")
    for annotation in ("a.gff", "a.bed"):
        genome = label_genome("g.fa", annotation)
        assert genome.labels(4, 14).tolist() == [0, 0, 1, 1, -100, 1, 1, 0, 0, 0]
        assert genome.usable == [1]
        assert any("Left out 1 sequences (4 bases)" in note for note in genome.notes)


def test_names_match_where_that_is_unambiguous():
    genome = labelled(["20", "MT"], "chrM\t1\t3\nchr20\t0\t2\n")
    assert genome.exons.tolist() == [[0, 2], [51, 53]]
    assert any("chrM = MT, chr20 = 20" in note for note in genome.notes)
    assert [span[2:] for span in NameMatcher(genome.genome).spans("chrM,20:3-4")] == [
        (50, 100),
        (2, 4),
    ]
    with pytest.raises(InputError, match="ambiguous"):
        labelled(["chr1", "Chr1"], "1\t0\t2\n")


@pytest.mark.parametrize("aliases", [REPORT, "NC_000020.10,chr20\n"])
def test_accessions_match_through_aliases(aliases):
    with pytest.raises(InputError, match=r"in common. FASTA: NC_000020.10. Annotation: chr20"):
        labelled(["NC_000020.10"], "chr20\t0\t2\n")
    Path("aliases").write_text(aliases)
    assert labelled(["NC_000020.10"], "chr20\t0\t2\n", aliases="aliases").exons.tolist() == [[0, 2]]


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("c1 Some species, scaffold 1", "c1 Some species, scaffold 1"),
        ("c1 Some species, scaffold 1", "c1_Some_species,_scaffold_1"),
        ("ENA|AB000001|AB000001.1 text", "AB000001.1"),
        ("AB000001.1", "ENA|AB000001|AB000001.1"),
        ("a,b", "a,b"),
    ],
)
def test_a_sequence_goes_by_its_header_or_accession_in_a_file_or_a_list(header, name):
    genome = labelled(["a", header], f"{name}\t0\t2\n")
    assert genome.exons.tolist() == [[50, 52]]
    spans = NameMatcher(genome.genome).spans(f"{name}:2-3,a")
    assert [span[2:] for span in spans] == [(51, 53), (0, 50)]


@pytest.mark.parametrize(
    ("end", "strand", "exons", "said"),
    [(53, ".", [[40, 50]], "Clipped"), (65, "+", [[0, 15], [40, 50]], "taken as circular")],
)
def test_a_gene_over_the_end_is_clipped_or_goes_round(end, strand, exons, said):
    genome = labelled(["c"], f"c\t40\t{end}\tg\t0\t{strand}\n")
    assert genome.exons.tolist() == exons
    assert any(said in note for note in genome.notes)


@pytest.mark.parametrize("bed", ["c\t0\t50\nc\t9\t61\n", "c\t0\t50\tg\t0\t+\nc\t55\t61\th\t0\t+\n"])
def test_a_row_beyond_the_sequence_is_refused(bed):
    with pytest.raises(InputError, match="line 2: 61 is beyond the end of c"):
        labelled(["c"], bed)


def test_the_wrong_assembly_stops_unless_told(cli):
    text = gzip.decompress(EXAMPLE_FASTA.read_bytes()).decode()
    Path("shifted.fa").write_text(
        "\n".join(line + "\nA" * line.startswith(">") for line in text.split("\n"))
    )
    argv = ("labels", EXAMPLE_ANNOTATION, "--fasta", "shifted.fa")
    assert "another assembly" in cli(*argv, status=2).err
    assert "Warning" in cli(*argv, "--skip_assembly_check").err


def test_labels_prints_the_examples_published_total(cli):
    rows = [line.split("\t") for line in cli("labels", EXAMPLE_ANNOTATION).out.splitlines()]
    assert sum(int(end) - int(start) for _, start, end in rows) == 2_114_692
    assert rows == sorted(rows, key=lambda row: (row[0], int(row[1])))


@pytest.mark.parametrize(
    "argv",
    [["labels", str(EXAMPLE_ANNOTATION)], ["--help"], ["train", "--help"], ["evaluate", "-h"]],
)
def test_help_and_labels_start_without_torch(argv):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "genomic_hf", *argv],
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stdout
    assert "torch" not in {line.rpartition(" ")[2] for line in result.stderr.splitlines()}
