import os
import resource
import shutil
import signal
import types
from pathlib import Path

import forked
import pytest
import torch
from samples import SPLITS, random_dna, read_json, write_fasta

from genomic_hf import Evo2ForExonClassification, InputError, embed_dataset, load_exon_dataset
from genomic_hf.data import embedding_cache, embedding_shards
from genomic_hf.models.two_strand import Evo2TwoStrandModel

RECORDS = {
    "a": random_dna(300) + "NN" + random_dna(300, 1),
    "b": random_dna(90, 2),
    "c": random_dna(200, 3),
}


@pytest.fixture
def loads(monkeypatch):
    calls, original = [], embedding_cache.load_backbone
    monkeypatch.setattr(
        embedding_cache, "load_backbone", lambda *a: calls.append(1) or original(*a)
    )
    return calls


def windows(fasta="g.fa", window=128, **changes):
    write_fasta(fasta, **RECORDS | changes)
    Path("a.bed").write_text("".join(f"{name}\t10\t50\n" for name in RECORDS))
    return load_exon_dataset(fasta, "a.bed", window=window)


def shards(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).glob("*/*.arrow")}


def embed_in_small_shards(fault, *argv):
    embedding_shards.MOST_SHARD_TILES = 4
    written, original = [], Evo2TwoStrandModel.embed

    def embed(*args):
        written.append(1)
        if len(written) == 3 and fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if len(written) == 3 and fault == "full":
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        return original(*args)

    Evo2TwoStrandModel.embed = embed
    forked.command("embed", *SPLITS, "--layer", "0,1", *argv)


def test_dense_rows_are_the_models_features_with_the_annotations_labels(tiny):
    dataset = windows()
    layers = embed_dataset(
        dataset, tiny, [1, "blocks.2.mlp.l3"], dense=True, embedding_cache="cache"
    )
    for layer, embedded in layers.items():
        model = Evo2ForExonClassification.from_pretrained(
            tiny, dtype=torch.float32, exon_layer=layer
        )
        whole = dataset["validation"][0]
        (expected,) = model.embed(whole["input_ids"][None], None, [model.classifier.tap])
        torch.testing.assert_close(embedded["validation"][0]["embeddings"], expected[0].bfloat16())
        labels = torch.cat([row["labels"] for row in embedded["train"]])
        assert labels.tolist() == [0] * 10 + [1] * 40 + [0] * 550


def test_sampling_keeps_the_class_balance(tiny):
    train = load_exon_dataset(chromosomes="chr1_a:1-60000", window=128)["train"]
    embedded = embed_dataset(train, tiny, 0, positions_per_window=16, embedding_cache="cache")
    labels = torch.cat([row["labels"] for row in embedded])
    assert len(embedded[5]["labels"]) == 16
    assert labels.float().mean().item() == pytest.approx(sum(train["positives"]) / 60_000, abs=0.01)


def test_what_hits_the_cache_and_what_misses(tiny, loads):
    def misses(dataset, model=tiny, layer=1, **options):
        before = len(loads)
        embed_dataset(dataset["train"], model, layer, embedding_cache="cache", **options)
        return len(loads) > before

    assert misses(windows())
    assert not misses(windows("renamed.fa"), shutil.copytree(tiny, "moved"))
    assert misses(windows(a="C" + RECORDS["a"][1:]))
    assert misses(windows(window=64))
    assert misses(windows(), "demo")
    for options in (
        {"layer": 2},
        {"dtype": torch.bfloat16},
        {"quantize": "int8"},
        {"positions_per_window": 3},
    ):
        assert misses(windows(), **options)


def test_a_cut_zeroed_or_missing_shard_is_made_again(tiny, capsys):
    def fill():
        embed_dataset(windows()["train"], tiny, 1, embedding_cache="cache")
        return shards("cache")

    whole = fill()
    ((name, content),) = whole.items()
    for damaged in (content[:-100], bytes(len(content))):
        Path("cache", name).write_bytes(damaged)
        capsys.readouterr()
        assert fill() == whole
        assert "again" in capsys.readouterr().err
    Path("cache", name).unlink()
    assert fill() == whole


def test_what_the_disk_cannot_hold_is_refused_first(tiny, loads, monkeypatch):
    dataset = windows()
    monkeypatch.setattr("shutil.disk_usage", lambda path: types.SimpleNamespace(free=1000))
    with pytest.raises(InputError, match=r"needs 117\.5 kB"):  # 890 bases of 2 x 32 x 2 + 4 bytes
        embed_dataset(dataset, tiny, dense=True, embedding_cache="cache")
    assert not loads


def test_interrupted_split_and_simultaneous_runs_all_give_the_same_cache(tiny):
    def start(folder, fault=None, **options):
        return forked.Ranks(
            embed_in_small_shards, fault, "--model", tiny, "--embedding_cache", folder, **options
        )

    assert start("whole").wait().status == 0
    for fault, status in (("kill", -signal.SIGKILL), ("full", 2)):
        assert start(fault, fault).wait().status == status
        kept = {path: path.stat().st_mtime_ns for path in Path(fault).glob("*/shard*.arrow")}
        assert len(kept) == 4
        assert start(fault).wait().status == 0
        assert all(path.stat().st_mtime_ns == time for path, time in kept.items())
        assert shards(fault) == shards("whole")
    for run in [start("shared"), start("shared"), start("ranks", ranks=2)]:
        assert run.wait().status == 0
    assert shards("shared") == shards("ranks") == shards("whole")


def test_train_head_keeps_the_best_layer_and_needs_no_backbone_on_a_hit(cli, loads):
    flags = (*SPLITS, "--layer", "0,2", "--embedding_cache", "cache")
    cli("embed", *flags)
    cli("train-head", *flags, "--cached_test", "--max_steps", 4)
    assert len(loads) == 1
    results = read_json("outputs/head/test_results.json")
    by_layer = {layer: row["eval_mcc"] for layer, row in results["validation_by_layer"].items()}
    assert list(by_layer) == ["blocks.0", "blocks.2"]
    assert read_json("outputs/head/config.json")["exon_layer"] == max(by_layer, key=by_layer.get)


def test_a_saved_head_scores_as_it_did_in_training(cli):
    cli("train-head", *SPLITS, "--max_steps", 4, "--layer", 1)
    cli("evaluate", "outputs/head", "--chromosomes", "chr1_e:1-2500")
    first, second = (read_json(f, "test_results.json") for f in ("outputs/head", "evaluation"))
    assert first["per_sequence"]["chr1_e"] == pytest.approx(second["per_sequence"]["chr1_e"])
