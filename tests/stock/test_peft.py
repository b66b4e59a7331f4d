"""The calls of PEFT's quick tour, with our models in place of theirs."""

import json
from pathlib import Path

import pytest
import torch
from peft import (
    AutoPeftModelForCausalLM,
    IA3Config,
    LoraConfig,
    PeftModel,
    get_peft_model,
    prepare_model_for_kbit_training,
)
from samples import random_dna, random_ids, stirred, write_fasta
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

from genomic_hf import Evo2ForExonClassification, Evo2PeftModel, InputError, load_exon_dataset

IDS = random_ids(2, 40)
PROJECTIONS = {f"{name}_proj" for name in ("q", "k", "v", "in", "out", "gate", "up", "down")}


def base(name, seed=0, **options):
    torch.manual_seed(seed)
    return Evo2ForExonClassification.from_pretrained(name, dtype=torch.float32, **options)


def logits(model):
    return model.eval()(input_ids=IDS).logits


@pytest.mark.parametrize(
    "config",
    [
        LoraConfig(),
        LoraConfig(target_modules="all-linear", task_type="TOKEN_CLS"),
        LoraConfig(task_type="FEATURE_EXTRACTION"),
        LoraConfig(use_dora=True, task_type="TOKEN_CLS"),
    ],
    ids=["bare", "all-linear", "features", "dora"],
)
def test_stock_lora_adapts_our_projections_and_reloads_with_its_head(tiny, config):
    model = stirred(get_peft_model(base(tiny), config))
    trained = {name for name, p in model.named_parameters() if p.requires_grad}
    assert {name.split(".")[-4] for name in trained if "lora_A" in name} == PROJECTIONS
    assert any("classifier" in name for name in trained)
    model.save_pretrained("adapter")
    for again in (
        PeftModel.from_pretrained(base(tiny, seed=1), "adapter"),
        Evo2PeftModel.from_pretrained("adapter", dtype=torch.float32),
    ):
        torch.testing.assert_close(logits(again), logits(model))


def test_another_method_than_lora_reloads(tiny):
    config = IA3Config(target_modules=["down_proj"], feedforward_modules=["down_proj"])
    model = get_peft_model(base(tiny), config)
    for name, parameter in model.named_parameters():
        if "ia3" in name:
            torch.nn.init.uniform_(parameter)
    model.save_pretrained("adapter")
    torch.testing.assert_close(logits(base("adapter")), logits(model))


def test_a_language_model_adapter_reloads_switches_and_merges(tiny):
    model = AutoModelForCausalLM.from_pretrained(tiny, dtype=torch.float32)
    plain = logits(model)
    model = stirred(get_peft_model(model, LoraConfig(task_type="CAUSAL_LM")))
    model.save_pretrained("adapter")
    again = AutoPeftModelForCausalLM.from_pretrained("adapter", dtype=torch.float32)
    torch.testing.assert_close(logits(again), adapted := logits(model))
    inside = AutoModelForCausalLM.from_pretrained("adapter", dtype=torch.float32)
    inside.disable_adapters()
    torch.testing.assert_close(logits(inside), plain)
    torch.testing.assert_close(logits(again.merge_and_unload()), adapted, atol=1e-4, rtol=0)


def test_two_adapters_keep_their_own_heads(tiny):
    first = stirred(Evo2PeftModel(base(tiny)))
    first.save_pretrained("first")
    second = Evo2PeftModel(base(tiny, seed=1))
    second.load_adapter("first", "other")
    own = logits(second)
    second.set_adapter("other")
    torch.testing.assert_close(logits(second), logits(first))
    second.set_adapter("default")
    torch.testing.assert_close(logits(second), own)


def test_the_kbit_recipe_trains(tiny):
    model = prepare_model_for_kbit_training(base(tiny, quantize="int8"))
    model = stirred(get_peft_model(model, LoraConfig())).train()
    model(input_ids=IDS, labels=IDS % 2).loss.backward()
    assert all(p.grad.abs().sum() > 0 for p in model.parameters() if p.requires_grad)


def test_predict_runs_what_stock_peft_and_trainer_saved_and_says_it_is_not_calibrated(cli):
    import pybigtools

    model = get_peft_model(base("demo", exon_layer=1), LoraConfig(task_type="TOKEN_CLS"))
    rows = load_exon_dataset(chromosomes="chr1_a:1-1100", window=128)["train"]
    args = TrainingArguments(max_steps=2, learning_rate=0.01, save_strategy="no")
    trainer = Trainer(model, args, train_dataset=rows)
    trainer.train()
    trainer.save_model("stock")
    assert not Path("stock/config.json").exists()
    text = random_dna(200)
    assert "not calibrated" in cli("predict", "stock", "--fasta", write_fasta("g.fa", c=text)).err
    expected = model.eval()(input_ids=torch.tensor([list(text.encode())])).logits.sigmoid()
    with pybigtools.open("predictions/exon_probability.bw") as track:
        assert track.values("c") == pytest.approx(expected.flatten().tolist(), abs=1e-5)
    cli("merge", "stock", "merged")
    torch.testing.assert_close(logits(base("merged")), logits(model))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("adapter_config.json", {"r": 4}, "adapter_config.json: they have rank 16, and it says 4"),
        ("adapter_config.json", {"target_modules": ["q_proj"]}, "do not fit its adapter_config"),
        ("adapter_config.json", {"base_model_name_or_path": "demo"}, "different base model"),
        ("adapter_config.json", {"base_model_name_or_path": "gone"}, "base model of adapter"),
        ("config.json", {"exon_layer": "blocks.1"}, "reads blocks.3|do not fit"),
        ("config.json", {"format_version": 2}, "adapter format version 2"),
    ],
)
def test_an_adapter_that_does_not_fit_says_with_what(tiny, file, change, message):
    Evo2PeftModel(base(tiny)).save_pretrained("adapter")
    path = Path("adapter", file)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        Evo2PeftModel.from_pretrained("adapter")
