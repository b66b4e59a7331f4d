"""We delete only what we wrote, and a refused command changes nothing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import forked
import pytest
from samples import SPLITS, contents, largest_difference, read_json, write_fasta

from genomic_hf.common.claims import Claim
from genomic_hf.inference.loading import ModelRequest
from genomic_hf.training.job import Job

QUICK = (*SPLITS, "--layer", 0, "--max_steps", 1)


def test_a_refused_overwrite_changes_nothing(trained, cli):
    before = contents(shutil.copytree(trained, "run"))
    for mistake in (("--adam_beta2", 7), ("--chromosomes", "nope"), ("--layer", 99)):
        cli("train", *QUICK, "--output_dir", "run", "--overwrite_output_dir", *mistake, status=2)
    assert contents("run") == before


@pytest.mark.parametrize("name", ["~/base", "link", "files"])
def test_the_base_model_is_guarded_under_any_name(tiny, cli, monkeypatch, name):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    before = contents(shutil.copytree(tiny, "base"))
    Path("link").symlink_to("base")
    shutil.copytree(Path("base").absolute(), "files", copy_function=os.symlink)
    argv = "train", *QUICK, "--model", name, "--output_dir", "base", "--overwrite_output_dir"
    assert "base model's own files" in cli(*argv, status=2).err
    assert contents("base") == before


@pytest.mark.parametrize("command", ["score", "embed"])
def test_an_output_never_replaces_an_input(cli, command):
    before = write_fasta("in.parquet", a="ACGT").read_text()
    Path("link.parquet").symlink_to("in.parquet")
    argv = command, "--model", "demo", "--fasta", "in.parquet", "--overwrite_output", "--output"
    for output in ("in.parquet", "link.parquet"):
        assert "one of the inputs" in cli(*argv, output, status=2).err
    assert Path("in.parquet").read_text() == before


def test_runs_that_start_together_get_a_folder_each_and_a_busy_one_is_refused(tiny, trained):
    argv = "train", *QUICK, "--model", tiny
    runs = [forked.Ranks(forked.command, *argv, "--seed", seed) for seed in (1, 2)]
    assert [run.wait().status for run in runs] == [0, 0]
    assert largest_difference("outputs/lora", "outputs/lora-2") > 0
    claim = Claim(Path("busy"))
    for command in (argv, ("predict", trained)):
        assert "in use" in forked.run(*command, "--output_dir", "busy", status=2).err
    claim.release()


def test_an_output_that_cannot_be_written_is_found_before_any_weights_load(
    trained, cli, monkeypatch
):
    monkeypatch.delattr(ModelRequest, "load")
    monkeypatch.delattr(Job, "load_model")
    write_fasta("file", a="ACGT")
    for argv in (
        ("train", *QUICK, "--output_dir"),
        ("predict", trained, "--output_dir"),
        ("evaluate", trained, "--output_dir"),
        ("score", "--model", "demo", "--fasta", "file", "--output"),
        ("merge", trained),
    ):
        assert "Cannot write to" in cli(*argv, "file/in/out.tsv", status=2).err


def test_a_damaged_genome_cache_is_made_again(cli, monkeypatch):
    monkeypatch.setenv("GENOMIC_HF_CACHE", "cache")
    write_fasta("g.fa", a="ACGT" * 50)
    Path("a.bed").write_text("a\t10\t50\n")
    argv = "labels", "a.bed", "--fasta", "g.fa"
    cli(*argv)
    cached = [p for p in Path("cache").rglob("*") if p.is_file() and p.suffix != ".lock"]
    assert len(cached) >= 3
    for path in cached:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        result = cli(*argv)
        assert (result.out, result.err.count("is made again")) == ("a\t10\t50\n", 1)
    cached[-1].unlink()
    assert cli(*argv).out == "a\t10\t50\n"


def test_a_name_never_becomes_a_formula_and_survives_an_ascii_locale():
    Path("größe.fa").write_text(">=1+1\nACGTAC\n>größe\nGGCATT\n", encoding="utf-8")
    argv = "score", "--model", "demo", "--fasta", "größe.fa", "--output", "größe.tsv"
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run(
        [sys.executable, "-m", "genomic_hf", *argv], env=os.environ | ascii_only, check=True
    )
    rows = Path("größe.tsv").read_text(encoding="utf-8").splitlines()[1:]
    assert [row.split("\t")[0] for row in rows] == ["'=1+1", "größe"]


def test_a_users_files_in_a_runs_way_are_kept(tiny, cli):
    Path("run/checkpoint-1").mkdir(parents=True)
    for name in ("checkpoint-1/notes", "README.md"):
        Path("run", name).write_text("mine")
    cli("train", *QUICK, "--model", tiny, "--output_dir", "run", "--overwrite_output_dir")
    assert list(contents("run").values()).count(b"mine") == 2
    assert read_json("run/run.json")["status"] == "finished"
