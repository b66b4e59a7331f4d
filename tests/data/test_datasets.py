from pathlib import Path

import numpy as np
import pytest
from samples import example_bases, random_dna, read_json, write_fasta

from genomic_hf import InputError, load_exon_dataset
from genomic_hf.data.readers import regions_of
from genomic_hf.data.windows import segment_tiles
from genomic_hf.genome.genome import Span


def genome_files(name, lengths, seed=0):
    write_fasta(f"{name}.fa", **{f"s{i}": random_dna(n, seed + i) for i, n in enumerate(lengths)})
    rows = (
        f"s{i}\t{at}\t{at + 10}\n" for i, n in enumerate(lengths) for at in range(0, n - 10, 30)
    )
    Path(f"{name}.bed").write_text("".join(rows))
    return f"{name}.fa", f"{name}.bed"


def sequences(dataset):
    return {split: sorted(set(rows["sequence"])) for split, rows in dataset.items()}


def test_the_example_is_split_by_slice_and_rows_hold_its_bases():
    dataset = load_exon_dataset()
    assert sequences(dataset) == {
        "train": ["chr1_a", "chr1_b", "chr1_c"],
        "validation": ["chr1_d"],
        "test": ["chr1_e"],
    }
    assert sum(sum(split["positives"]) for split in dataset.values()) == 2_114_692
    row = dataset["test"][3]
    assert bytes(row["input_ids"].tolist()).decode() == example_bases("chr1_e", 3072, 4096)
    assert (row["labels"] == 1).sum() == row["positives"]


def test_unnamed_splits_come_from_outside_chromosomes_or_else_from_within():
    files = genome_files("g", [300] * 5)
    assert sequences(load_exon_dataset(*files, chromosomes="s1,s2,s4")) == {
        "train": ["s1", "s2", "s4"],
        "validation": ["s0"],
        "test": ["s3"],
    }
    assert sequences(load_exon_dataset(*files, chromosomes="s0,s1,s2,s3,s4"))["train"] == [
        "s0",
        "s1",
        "s2",
    ]


def test_one_sequence_is_cut_into_blocks_with_gaps():
    dataset = load_exon_dataset(*genome_files("g", [10_000]))
    spans = [regions_of(split).spans[0][2:] for split in dataset.values()]
    assert spans == [(0, 7800), (7900, 8900), (9000, 10_000)]


def test_regions_follow_a_selection_and_stay_apart_at_sequence_ends():
    train = load_exon_dataset(*genome_files("g", [200] * 4), window=100)["train"]
    assert regions_of(train).spans == [Span(0, 0, 0, 200), Span(0, 1, 200, 400)]
    assert regions_of(train.select([3, 0])).spans == [Span(0, 0, 0, 100), Span(0, 1, 300, 400)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chromosomes": "s0,s1", "test_chromosomes": "s1:100-200"}, "splits overlap"),
        ({"chromosomes": "s7"}, "no sequence 's7'. It has s0, s1, s2"),
        ({"test_chromosomes": "s2:12-28"}, "only one class"),
    ],
)
def test_bad_splits_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        load_exon_dataset(*genome_files("g", [300] * 3), **options)


def test_a_sheet_holds_out_species_and_metrics_come_per_genome(cli):
    for seed, name in enumerate("abcd"):
        genome_files(name, [400, 300], 10 * seed)
    rows = (
        f"{n},{n}.fa,{n}.bed,{s}" for n, s in zip("abcd", ("test", "", "val", "test"), strict=True)
    )
    Path("sheet.csv").write_text("\n".join(["My species", "Name,FASTA,annotation,split", *rows]))
    dataset = load_exon_dataset(genomes="sheet.csv")
    assert [set(split["genome"]) for split in dataset.values()] == [{1}, {2}, {0, 3}]
    cli("train", "--genomes", "sheet.csv", "--model", "demo", "--max_steps", 1)
    results = read_json("outputs/lora/test_results.json")
    assert {name: row["bases"] for name, row in results["per_genome"].items()} == {
        "a": 700,
        "d": 700,
    }
    assert list(results["per_sequence"]) == ["a/s0", "a/s1", "d/s0", "d/s1"]


def test_a_sheet_may_have_other_columns_but_not_splits_under_another_title():
    for seed, name in enumerate("abc"):
        genome_files(name, [300], seed)
    for remark in ("from NCBI", "test"):
        rows = "".join(f"{n},{n}.fa,{n}.bed,{remark}\n" for n in "abc")
        Path(f"{remark}.csv").write_text(f"name,fasta,annotation,set\n{rows}")
    assert set(load_exon_dataset(genomes="from NCBI.csv")["test"]["genome"]) == {2}
    with pytest.raises(InputError, match="call it 'split'"):
        load_exon_dataset(genomes="test.csv")


def test_one_genome_in_two_splits_is_caught_by_content():
    genome_files("a", [300]), genome_files("b", [300]), genome_files("c", [300], 5)
    Path("sheet.tsv").write_text(
        "name\tfasta\tannotation\tsplit\n"
        + "".join(
            f"{n}\t{n}.fa\t{n}.bed\t{s}\n" for n, s in zip("abc", ("test", "val", ""), strict=True)
        )
    )
    with pytest.raises(InputError, match="share sequence"):
        load_exon_dataset(genomes="sheet.tsv")


def test_an_overlap_is_caught_behind_a_shorter_copy_in_the_same_split():
    fasta, annotation = genome_files("g", [1000] * 2)
    text = Path(fasta).read_text()
    Path(fasta).write_text(text + text[: text.index(">s1")].replace(">s0", ">copy"))
    with Path(annotation).open("a") as file:
        file.write("copy\t120\t150\n")
    splits = {"chromosomes": "s0:1-500,copy:101-200", "eval_chromosomes": "s1"}
    load_exon_dataset(fasta, annotation, test_chromosomes="s0:501-1000", **splits)
    with pytest.raises(InputError, match="s0:1-500 in train and s0:500-1000 in test share"):
        load_exon_dataset(fasta, annotation, test_chromosomes="s0:500-1000", **splits)


@pytest.mark.parametrize("window", [8, 64, 100])
def test_tiles_cover_each_base_once_with_context_and_mirror(window):
    for length in range(1, 500):
        tiles = list(segment_tiles(0, length, window, Span(0, 0, 0, length)))
        places = np.array([tile[1:] for tile in tiles])
        assert [0, *places[:, 1]] == [*places[:, 0], length]
        assert (places[:, 3] - places[:, 2] <= window).all()
        assert (places[:, 2] == np.maximum(places[:, 0] - window // 8, 0)).all()
        assert (length - places[::-1, [1, 0, 3, 2]] == places).all()
