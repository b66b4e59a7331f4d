import re
import shutil
from pathlib import Path

import forked
import pytest
import torch
from huggingface_hub import ModelCard
from peft import AutoPeftModelForTokenClassification, PeftModel
from samples import ROOT, SPLITS, example_bases, random_ids, read_json, write_fasta
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForTokenClassification

from genomic_hf import (
    Evo2ForCausalLM,
    Evo2PeftModel,
    ExonTrainer,
    ExonTrainingArguments,
    InputError,
)
from genomic_hf.common.templates import _as_markdown_text as _as_text

ADAPTER_FILES = {
    "README.md",
    "adapter_config.json",
    "adapter_model.safetensors",
    "config.json",
    "tokenizer_config.json",
}


def run_snippet(card):
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})


def test_round_trip(trained, hub, cli, token):
    cli("push", trained, "tester/exons")
    files = hub.repos["tester/exons"]
    assert set(files) == ADAPTER_FILES
    assert not any(str(trained.parents[1]).encode() in content for content in files.values())
    card = ModelCard(files["README.md"].decode())
    assert (card.data.base_model, card.data.library_name, card.data.license) == (
        "demo",
        "peft",
        "apache-2.0",
    )
    assert f"{read_json(trained, 'test_results.json')['test_mcc']:.3f}" in card.text
    assert "chr1_a" in card.text
    assert forked.run(card.text, function=run_snippet).out.startswith("[")
    ids = random_ids(1, 99)
    expected = Evo2PeftModel.from_pretrained(trained)(input_ids=ids).logits
    for loader in (Evo2PeftModel, AutoPeftModelForTokenClassification):
        torch.testing.assert_close(
            loader.from_pretrained("tester/exons")(input_ids=ids).logits, expected
        )
    write_fasta("new.fa", new=example_bases("chr1_e", 0, 5000))
    for name, folder in (("tester/exons", "remote"), (trained, "local")):
        cli("predict", name, "--fasta", "new.fa", "--output_dir", folder)
    assert (
        Path("remote/exon_probability.bw").read_bytes()
        == Path("local/exon_probability.bw").read_bytes()
    )


@pytest.mark.filterwarnings("error:Already found a `peft_config`")
@pytest.mark.parametrize("where", ["folder", "hub"])
def test_the_auto_class_loads_an_adapter_once_with_its_settings(where, trained, hub, cli, token):
    cli("push", trained, "tester/auto")
    name = str(trained) if where == "folder" else "tester/auto"
    expected, ids = Evo2PeftModel.from_pretrained(trained), random_ids(1, 99)
    loaded = AutoModelForTokenClassification.from_pretrained(name, fp8="off")
    torch.testing.assert_close(loaded(input_ids=ids).logits, expected(input_ids=ids).logits)
    stored = read_json(trained, "config.json")
    for field in ("exon_layer", "pos_weight", "exon_calibration"):
        assert getattr(loaded.config, field) == stored[field]
    assert loaded.config.fp8 == "off"
    with pytest.raises(InputError, match="adapter for the task exons"):
        AutoModelForCausalLM.from_pretrained(name)


def test_the_auto_class_loads_a_next_base_adapter_from_the_hub(hub, cli, token):
    options = ("--max_steps", 2, "--learning_rate", 0.01, "--fp8", "off", "--output_dir", "lm")
    cli("train-lm", *SPLITS, *options)
    cli("push", "lm", "tester/lm")
    ids = random_ids(1, 99)
    expected = PeftModel.from_pretrained(Evo2ForCausalLM.from_pretrained("demo"), "lm")(ids).logits
    assert not torch.allclose(expected, Evo2ForCausalLM.from_pretrained("demo")(ids).logits)
    loaded = AutoModelForCausalLM.from_pretrained("tester/lm")
    torch.testing.assert_close(loaded(ids).logits, expected)
    assert loaded.config.fp8 == "off"
    with pytest.raises(InputError, match="next_base, which Evo2Model cannot use"):
        AutoModel.from_pretrained("lm")


def test_push_to_hub_on_an_adapter_and_on_a_merged_model(trained, hub, token):
    model = Evo2PeftModel.from_pretrained(trained)
    model.push_to_hub("method")
    model.merge_and_unload().push_to_hub("merged")
    assert set(hub.repos["tester/method"]) == ADAPTER_FILES
    assert "model.safetensors" in hub.repos["tester/merged"]
    run_snippet(hub.repos["tester/merged"]["README.md"].decode())


def test_a_missing_or_wrong_token_stops_before_training(cli, monkeypatch):
    assert "needs a token" in cli("train", *SPLITS, "--push_to_hub", status=2).err
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    assert "Cannot create" in cli("train", *SPLITS, "--push_to_hub", status=2).err
    assert not Path("outputs").exists()


@pytest.mark.parametrize("command", ["train", "train-head", "train-lm"])
def test_training_pushes_its_result_and_a_failed_upload_loses_nothing(command, cli, hub, token):
    argv = (command, *SPLITS, "--max_steps", 1, "--push_to_hub", "--hub_model_id", command)
    cli(*argv, "--output_dir", "first")
    pushed = dict(hub.repos[f"tester/{command}"])
    run_snippet(pushed["README.md"].decode())
    hub.refuse_commits = True
    assert "genomic-hf push second" in cli(*argv, "--output_dir", "second", status=2).err
    hub.refuse_commits = False
    cli("push", "second", command)
    assert hub.repos[f"tester/{command}"].keys() == pushed.keys()


def test_a_local_base_leaves_no_path_and_can_be_named(tiny, cli, hub, token):
    shutil.copytree(tiny, "my base")
    cli("train", *SPLITS, "--max_steps", 1, "--model", "my base")
    assert "--base_model" in cli("push", "outputs/lora", "private-base").err
    assert not any(b"my base" in content for content in hub.repos["tester/private-base"].values())
    assert "--base_model" in cli("predict", "tester/private-base", status=2).err
    cli("push", "my base", "base")
    cli("push", "outputs/lora", "public-base", "--base_model", "tester/base")
    for loader in (Evo2PeftModel, AutoModelForTokenClassification):
        loaded = loader.from_pretrained("tester/public-base")
        assert loaded.name_or_path == "tester/base"
        assert loaded.config.pos_weight == read_json("outputs/lora/config.json")["pos_weight"]
    argv = "push", "outputs/lora", "wrong-base", "--base_model"
    assert "different base" in cli(*argv, "demo", status=2).err
    other = Evo2ForCausalLM.from_pretrained("tester/base")
    assert other.config.hidden_size == 32
    other.model.norm.weight.data += 1
    other.push_to_hub("other")
    cli(*argv, "tester/other")
    assert "weights of tester/other" in cli("predict", "tester/wrong-base", status=2).err


def test_names_stay_text_in_the_card():
    import html

    name = "<img src=x>|[a](http://b)*c*_d_`e`"
    assert html.unescape(_as_text(name)) == name
    assert not re.search(r"[<>|\[\]()*`]|://", _as_text(name))


def test_a_second_push_removes_our_stale_files_in_its_commit_and_no_others(
    trained, hub, cli, token
):
    cli("merge", trained, "merged")
    cli("push", trained, "twice")
    files = hub.repos["tester/twice"]
    files |= (theirs := {"notes.txt": b"mine", "model-notes.safetensors": b"mine too"})
    commits = len(hub.commits)
    cli("push", "merged", "twice")
    assert len(hub.commits) == commits + 1
    assert theirs.items() <= files.items()
    assert not [name for name in files if name.startswith("adapter_")]
    # The first release wrote no list of its files.
    released = ROOT / "tests/released/0.1.0/adapter"
    hub.repos["tester/old"] = files = {n: (released / n).read_bytes() for n in ADAPTER_FILES}
    files |= theirs
    cli("push", "merged", "old")
    assert files.keys() == hub.repos["tester/twice"].keys()


def test_private_stops_before_anything_goes_to_a_public_repository(trained, hub, cli, token):
    hub.repos["tester/open"] = {}
    assert "already public" in cli("push", trained, "open", "--private", status=2).err
    argv = "train", *SPLITS, "--push_to_hub", "--hub_model_id", "open", "--hub_private_repo"
    assert "already public" in cli(*argv, status=2).err
    assert hub.repos["tester/open"] == {}
    cli("push", trained, "closed", "--private")
    assert "tester/closed" in hub.private


def test_the_stock_arguments_of_push_to_hub_work_or_are_refused_by_name(trained, hub, token):
    model = Evo2PeftModel.from_pretrained(trained)
    model.push_to_hub("stock", commit_message="Title", commit_description="Why", tags=["plants"])
    assert (hub.commits[-1]["summary"], hub.commits[-1]["description"]) == ("Title", "Why")
    before = dict(hub.repos["tester/stock"])
    assert {"evo2", "plants"} <= set(ModelCard(before["README.md"].decode()).data.tags)
    merged = model.merge_and_unload()
    merged.push_to_hub("stock", create_pr=True)
    assert hub.commits[-1]["is_proposal"]
    assert hub.repos["tester/stock"] == before
    merged.push_to_hub("shards", max_shard_size="200KB")
    assert sum(name.startswith("model-") for name in hub.repos["tester/shards"]) > 1
    with pytest.raises(TypeError, match="safe_serialization"):
        merged.push_to_hub("stock", safe_serialization=False)

    trainer = ExonTrainer(merged, ExonTrainingArguments("by-trainer"))
    trainer.push_to_hub("From the trainer", license="mit", dataset_tags=["tester/cress"])
    header = ModelCard(hub.repos["tester/by-trainer"]["README.md"].decode()).data
    assert (header.license, header.datasets) == ("mit", ["tester/cress"])
    assert hub.commits[-1]["summary"] == "From the trainer"
    with pytest.raises(InputError, match="finetuned_from"):
        trainer.push_to_hub(finetuned_from="other")
