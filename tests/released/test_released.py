"""What was stored with a release still opens, and what was written against it still runs."""

import shutil
from pathlib import Path

import pytest
import torch
from interface import arguments, flags
from safetensors.torch import load_file
from samples import example_bases, random_ids, read_json, relative_error, weights_in, write_fasta
from stored import EMBEDDING, RUNS, embedded_rows

import genomic_hf

RELEASE = Path(__file__).with_name("0.1.0")
NUMBERS = load_file(RELEASE / "numbers.safetensors")
INTERFACE = read_json(RELEASE, "interface.json")


def logits(model_class, name):
    model = model_class.from_pretrained(RELEASE / name, dtype=torch.float32)
    return model(input_ids=random_ids(1, 80)).logits


@pytest.mark.parametrize("name", ["adapter", "head", "merged"])
def test_exon_models_give_the_same_logits_and_predict(name, cli):
    found = logits(genomic_hf.Evo2ForExonClassification, name)
    assert relative_error(found, NUMBERS[name]) < 1e-4
    fasta = write_fasta("new.fa", new=example_bases("chr1_e", 0, 6000))
    assert "not calibrated" not in cli("predict", RELEASE / name, "--fasta", fasta).err
    if name == "adapter":
        assert Path("predictions/exons.bed").read_text() == (RELEASE / "exons.bed").read_text()


@pytest.mark.parametrize("name", ["converted", "next_base"])
def test_language_models_give_the_same_logits(name):
    found = logits(genomic_hf.Evo2ForCausalLM, name)[..., list(b"ACGT")]
    assert relative_error(found, NUMBERS[name]) < 1e-5


def test_the_embedding_cache_is_a_hit(capsys):
    cache = shutil.copytree(RELEASE / EMBEDDING, "cache")
    assert torch.equal(embedded_rows(cache), NUMBERS["embeddings"])
    assert "all are cached" in capsys.readouterr().err


def test_a_checkpoint_resumes_to_the_uninterrupted_result(cli):
    shutil.copytree(RELEASE / "unfinished", "run")
    result = cli(*RUNS["adapter"], "--output_dir", "run", "--resume_from_checkpoint")
    assert "Resuming from run/checkpoint-2" in result.err
    halfway, expected, found = map(
        weights_in, (RELEASE / "unfinished" / "checkpoint-2", RELEASE / "adapter", "run")
    )
    moves = [
        torch.cat([(weights[key] - halfway[key]).flatten() for key in halfway])
        for weights in (found, expected)
    ]
    assert relative_error(*moves) < 0.01


@pytest.mark.parametrize("name", RUNS)
def test_a_run_writes_the_same_files_and_keys(name, cli):
    cli(*RUNS[name], "--output_dir", "run")
    assert weights_in("run").keys() == weights_in(RELEASE / name).keys()
    for file in (RELEASE / name).iterdir():
        assert Path("run", file.name).is_file()
        if file.name in ("config.json", "run.json", "test_results.json"):
            assert read_json("run", file.name).keys() >= read_json(file).keys()


def assert_accepts(function, released):
    """Named arguments keep their places and defaults, and new ones are optional."""
    now = arguments(function)
    named = [argument for argument in released if not argument[1].startswith("VAR_")]
    positional = [name for name, kind, _ in named if kind != "KEYWORD_ONLY"]
    assert [name for name, kind, _ in now if kind != "KEYWORD_ONLY"][
        : len(positional)
    ] == positional
    defaults = {name: default for name, kind, default in now if not kind.startswith("VAR_")}
    for name, _, default in named:
        assert default in (defaults.pop(name), None)
    if len(named) == len(released):
        assert all(defaults.values())


@pytest.mark.parametrize("name", INTERFACE["classes"])
def test_each_class_keeps_its_members(name):
    cls = getattr(genomic_hf, name)
    for member, released in INTERFACE["classes"][name].items():
        assert hasattr(cls, member)
        if released is not None:
            assert_accepts(getattr(cls, member), released)


@pytest.mark.parametrize("name", INTERFACE["functions"])
def test_each_function_keeps_its_arguments(name):
    assert_accepts(getattr(genomic_hf, name), INTERFACE["functions"][name])


@pytest.mark.parametrize("command", INTERFACE["commands"])
def test_each_command_keeps_its_flags_and_their_choices(command):
    now = flags(command)
    for flag, choices in INTERFACE["commands"][command].items():
        assert set(choices) <= set(now[flag])
