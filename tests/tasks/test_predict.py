import gzip
import subprocess
import sys
from pathlib import Path

import forked
import numpy as np
import pybigtools
import pytest
import torch
from samples import example_bases, read_json, reverse_complement, write_fasta
from sklearn import metrics
from transformers import pipeline

from genomic_hf import Evo2PeftModel
from genomic_hf.genome.labels import EXAMPLE_ANNOTATION, EXAMPLE_FASTA

LONG = (
    example_bases("chr1_e", 0, 3000)
    + "N" * 150
    + example_bases("chr1_e", 3000, 5001)
    + "NN"
    + "ACGT" * 9
)
RECORDS = {"z": LONG, "gap": "N" * 300, "short": example_bases("chr1_e", 9000, 9100), "a": "G"}


def track(folder, name, length):
    with pybigtools.open(f"{folder}/exon_probability.bw") as file:
        values = np.full(length, np.nan)
        for start, end, value in file.records(name) if name in file.chroms() else ():
            assert np.isnan(values[start:end]).all()
            values[start:end] = value
    return values


def exons(folder, name):
    rows = [line.split("\t") for line in Path(folder, "exons.bed").read_text().splitlines()]
    return [(int(start), int(end)) for found, start, end in rows if found == name]


@pytest.fixture
def predict(trained, cli):
    def run(folder, *flags, records=RECORDS):
        cli(
            "predict",
            trained,
            "--fasta",
            write_fasta("g.fa", **records),
            "--output_dir",
            folder,
            *flags,
        )
        return folder

    return run


def test_every_known_base_is_predicted_once_and_a_short_contig_is_the_models_output(
    predict, trained
):
    predict("out")
    for name, bases in RECORDS.items():
        assert np.isnan(track("out", name, len(bases))).tolist() == [base == "N" for base in bases]
    assert not any("N" in LONG[start:end] for start, end in exons("out", "z"))
    model = Evo2PeftModel.from_pretrained(trained)
    odds = model(input_ids=torch.tensor([list(RECORDS["short"].encode())])).logits.exp().flatten()
    odds = odds.detach() / read_json(trained, "run.json")["pos_weight"]
    np.testing.assert_allclose(track("out", "short", 100), odds / (1 + odds), atol=1e-5)


def test_batch_size_ranks_and_regions_do_not_change_the_values(predict, trained):
    expected = track(predict("default"), "z", len(LONG))
    forked.run(
        "predict", trained, "--fasta", "g.fa", "--output_dir", "ranks", "--batch_size", 2, ranks=3
    )
    for folder in ("ranks", predict("one", "--batch_size", 1)):
        np.testing.assert_allclose(track(folder, "z", len(LONG)), expected, atol=1e-5)
        assert exons(folder, "z") == exons("default", "z") != []
    Path("r.bed").write_text("z\t999\t1800\nz\t1700\t2000\n")
    expected[:999] = expected[2000:] = np.nan
    for folder, regions in (("bed", "r.bed"), ("text", "z:1,000-2,000")):
        np.testing.assert_allclose(
            track(predict(folder, "--regions", regions), "z", len(LONG)), expected, atol=1e-5
        )


def test_the_reverse_complement_gives_the_mirror_image(predict):
    predict("out", records={"plus": LONG, "minus": reverse_complement(LONG)})
    plus, minus = (track("out", name, len(LONG)) for name in ("plus", "minus"))
    np.testing.assert_allclose(plus, minus[::-1], atol=1e-5)
    mirrored = [(len(LONG) - end, len(LONG) - start) for start, end in exons("out", "minus")]
    assert len(mirrored) >= 3
    assert exons("out", "plus") == mirrored[::-1]


def test_a_regions_edge_cuts_no_exon(predict):
    start, end = max(exons(predict("whole"), "z"), key=lambda exon: exon[1] - exon[0])
    assert exons(predict("edge", "--regions", f"z:{end}-{end + 1}"), "z") == [(start, end)]


def test_earlier_results_and_untrained_models_are_refused(predict, trained, cli):
    predict("out")
    assert "exists" in cli("predict", trained, "--output_dir", "out", status=2).err
    assert "no trained exon head" in cli("predict", "demo", status=2).err
    assert "no sequence 'q'" in cli("predict", trained, "--regions", "q:1-5", status=2).err


def test_evaluate_and_training_score_what_predict_writes(trained, cli):
    cli("predict", trained, "--fasta", EXAMPLE_FASTA, "--regions", "chr1_e:1-40000")
    assert "Warning" not in cli("evaluate", trained, "--chromosomes", "chr1_e:1-40000").err
    truth = np.zeros(40_000, dtype=bool)
    for line in gzip.decompress(EXAMPLE_ANNOTATION.read_bytes()).decode().splitlines():
        if (cells := line.split("\t"))[:3:2] == ["chr1_e", "exon"]:
            truth[int(cells[3]) - 1 : int(cells[4])] = True
    values, decoded = track("predictions", "chr1_e", 40_000), np.zeros(40_000, dtype=bool)
    called = [(start, min(end, 40_000)) for start, end in exons("predictions", "chr1_e")]
    for start, end in called:
        decoded[start:end] = True
    real = set(
        map(tuple, np.flatnonzero(np.diff(truth, prepend=False, append=False)).reshape(-1, 2))
    )
    results = read_json("evaluation/test_results.json")
    expected = {
        "test_auroc": metrics.roc_auc_score(truth, values),
        "test_auprc": metrics.average_precision_score(truth, values),
        "test_mcc": metrics.matthews_corrcoef(truth, values >= results["test_threshold"]),
        "test_decoded_mcc": metrics.matthews_corrcoef(truth, decoded),
        "test_exon_f1": 2 * len(real & set(called)) / (len(real) + len(called)),
    }
    for found in (results, read_json(trained, "test_results.json")):
        assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert results["test_decoded_mcc"] >= results["test_mcc"]
    assert results["test_exon_f1"] > results["test_exon_f1_raw"] + 0.1


def test_a_renamed_training_sequence_is_warned_of_and_names_stay_text(trained, cli):
    name = "<script>alert(1)</script>"
    write_fasta("g.fa", **{name: example_bases("chr1_a", 0, 810_164)})
    Path("a.bed").write_text(f"{name}\t100\t400\n")
    result = cli(
        "evaluate",
        trained,
        "--fasta",
        "g.fa",
        "--annotation",
        "a.bed",
        "--chromosomes",
        f"{name}:1-2000",
    )
    assert "was used in training" in result.err
    page = Path("evaluation/report.html").read_text()
    assert "&lt;script&gt;" in page
    assert not any(text in page for text in ("<script", "src=", "href="))
    assert all(
        title in page for title in ("ROC", "Precision-recall", "Calibration", "Training", "P(exon)")
    )


def test_the_pipeline_returns_predicts_exons(predict, trained):
    predict("out")
    find_exons = pipeline("exon-classification", model=str(trained))
    found, _ = find_exons([LONG.lower(), "ACGT"])
    assert [(exon["start"], exon["end"]) for exon in found] == exons("out", "z")
    mean = track("out", "z", len(LONG))[found[0]["start"] : found[0]["end"]].mean()
    assert found[0]["score"] == pytest.approx(mean, abs=1e-5)


def test_importing_the_package_first_registers_the_pipeline(trained):
    code = (
        "import genomic_hf, sys, transformers\n"
        "transformers.pipeline('exon-classification', sys.argv[1])('AC')"
    )
    assert subprocess.run([sys.executable, "-c", code, trained]).returncode == 0
