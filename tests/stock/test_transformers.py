"""The calls of transformers' quick tour, with our models in place of theirs."""

import math
import shutil
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator
from datasets import Dataset
from peft import LoraConfig
from samples import random_dna, random_ids, read_json, relative_error, stirred
from sklearn import metrics
from torch.nn import functional as F
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    DataCollatorForTokenClassification,
    Trainer,
    TrainingArguments,
    pipeline,
)

from genomic_hf import Evo2PeftModel, ExonTrainer, ExonTrainingArguments, InputError

IDS = random_ids(2, 40)
TRACKS = {"problem_type": "multi_label_classification"}
SGD = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "save_strategy": "no"}


def per_base(name, **options):
    torch.manual_seed(0)
    return AutoModelForTokenClassification.from_pretrained(name, dtype=torch.float32, **options)


def rows_of(label, count=4):
    texts = [random_dna(20 + 7 * index, index) for index in range(count)]
    return [{"sequence": text, "labels": [label(base) for base in text]} for text in texts]


@pytest.mark.parametrize("kind", ["exons", "classes", "next base"])
def test_stock_trainer_takes_the_same_step_with_accumulation_as_with_a_batch(tiny, kind):
    tokenizer, updates = AutoTokenizer.from_pretrained(tiny), []
    rows = [tokenizer(row.pop("sequence")) | row for row in rows_of(lambda base: int(base == "G"))]
    collator = DataCollatorForTokenClassification(tokenizer)
    if kind == "next base":
        tokenizer.padding_side, rows = "right", [{"input_ids": row["input_ids"]} for row in rows]
        collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    for batch in (4, 1):
        if kind == "next base":
            model = AutoModelForCausalLM.from_pretrained(tiny, dtype=torch.float32)
        else:
            model = per_base(tiny, num_labels=1 if kind == "exons" else 3)
        before = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
        sizes = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": 4 // batch}
        Trainer(model, TrainingArguments(max_steps=1, **SGD, **sizes), collator, rows).train()
        updates.append(torch.nn.utils.parameters_to_vector(model.parameters()) - before)
    assert relative_error(*updates) < 1e-3


@pytest.mark.parametrize("count", [2, 5])
def test_num_labels_gives_classes_or_tracks_that_survive_saving(tiny, count):
    classes, tracks = per_base(tiny, num_labels=count), per_base(tiny, num_labels=count, **TRACKS)
    labels = IDS % count
    found = classes(IDS, labels=labels)
    assert found.logits.shape == (2, 40, count)
    torch.testing.assert_close(found.loss, F.cross_entropy(found.logits.mT, labels))
    wanted = F.one_hot(labels, count).float()
    found = tracks(IDS, labels=wanted)
    torch.testing.assert_close(found.loss, F.binary_cross_entropy_with_logits(found.logits, wanted))
    Evo2PeftModel(tracks).save_pretrained("tracks")
    classes.save_pretrained("classes")
    torch.testing.assert_close(per_base("tracks")(IDS, labels=wanted).loss, found.loss)
    torch.testing.assert_close(per_base("classes")(IDS).logits, classes(IDS).logits)


def test_labels_that_do_not_fit_the_head_are_refused(tiny):
    with pytest.raises(RuntimeError, match="set num_labels"):
        per_base(tiny)(IDS, labels=IDS % 4)
    with pytest.raises(InputError, match="multi_label_classification"):
        per_base(tiny, num_labels=3)(IDS, labels=torch.zeros(2, 40, 3))


def test_exon_trainer_learns_the_users_own_sequences_and_classes(tiny, cli):
    dataset = Dataset.from_list(rows_of("ACGT".index, 8))
    model = Evo2PeftModel(per_base(tiny, exon_layer=0, id2label=dict(enumerate("ACGT"))))
    args = ExonTrainingArguments("run", max_steps=12, learning_rate=0.02, save_strategy="no")
    trainer = ExonTrainer(model, args, train_dataset=dataset, eval_dataset=dataset)
    trainer.train()
    trainer.save_model()
    tokenizer, again = AutoTokenizer.from_pretrained("run"), per_base("run")
    called = [
        again(**tokenizer(text, return_tensors="pt")).logits[0].argmax(-1)
        for text in dataset["sequence"]
    ]
    truth, called = [x for row in dataset["labels"] for x in row], torch.cat(called)
    scores = trainer.evaluate()
    assert scores["eval_mcc"] == pytest.approx(metrics.matthews_corrcoef(truth, called))
    assert scores["eval_f1"] == pytest.approx(metrics.f1_score(truth, called, average="macro"))
    assert scores["eval_accuracy"] > 0.4
    found = pipeline("token-classification", "run")(dataset[0]["sequence"])
    assert [token["entity"] for token in found] == ["ACGT"[label] for label in called[:20]]
    assert "4 outputs a base" in cli("predict", "run", status=2).err


def test_exon_trainer_takes_a_loss_of_the_users_and_names_a_row_with_too_few_labels(tiny):
    def constant(outputs, labels, num_items_in_batch):
        return outputs.logits.sum() * 0 + 7

    rows, args = rows_of(lambda base: int(base == "G")), ExonTrainingArguments(max_steps=1, **SGD)
    trainer = ExonTrainer(per_base(tiny), args, None, rows, compute_loss_func=constant)
    assert trainer.train().training_loss == trainer.evaluate(rows)["eval_loss"] == 7
    rows[1]["labels"].pop()
    with pytest.raises(InputError, match=r"27 bases, and labels of shape \(26,\)"):
        trainer.evaluate(rows)


def test_the_softmax_pipeline_refuses_one_logit(trained):
    with pytest.raises(InputError, match="exon-classification"):
        pipeline("token-classification", str(trained))


def test_the_text_generation_and_feature_pipelines():
    model, prompt = AutoModelForCausalLM.from_pretrained("demo"), torch.tensor([list(b"ACGT")])
    expected = bytes(model.generate(prompt, max_new_tokens=5)[0].tolist()).decode()
    generate = pipeline("text-generation", "demo", max_new_tokens=5, do_sample=False)
    assert generate("ACGT")[0]["generated_text"] == expected
    features = pipeline("feature-extraction", "demo", return_tensors=True)("ACGT")
    torch.testing.assert_close(features, model.model(prompt).last_hidden_state)


def test_the_users_own_folder_named_demo_wins_but_not_as_an_adapters_base(tiny, trained):
    expected = per_base(trained)(IDS).logits
    Path("demo").mkdir()
    assert AutoModel.from_pretrained("demo").config.hidden_size == 64
    shutil.copytree(tiny, "demo", dirs_exist_ok=True)
    assert AutoConfig.from_pretrained("demo").hidden_size == 32
    theirs = AutoModel.from_pretrained("demo")
    assert (theirs.config.hidden_size, theirs.config.from_demo) == (32, False)
    assert theirs.name_or_path == str(Path("demo").resolve())
    torch.testing.assert_close(per_base(trained)(IDS).logits, expected)


def test_rotary_base_is_honoured_and_an_adapter_remembers_it(tiny):
    model = per_base(tiny, rotary_base=100.0, exon_layer=3)
    expected = [100 ** (-index / 8) for index in range(8)]
    assert model.model.layers[3].mixer.inv_freq.tolist() == pytest.approx(expected)
    assert relative_error(model(IDS).logits, per_base(tiny, exon_layer=3)(IDS).logits) > 1e-3
    Evo2PeftModel(model).save_pretrained("adapter")
    torch.testing.assert_close(per_base("adapter")(IDS).logits, model(IDS).logits)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"intermediate_size": 64}, "does not fit"),
        ({"num_hidden_layers": 2}, "block_types must name"),
        ({"fp8_scales": {"0": [1.0, 1.0]}}, "cannot be changed"),
    ],
)
def test_a_change_that_the_weights_cannot_follow_is_refused(tiny, change, message):
    with pytest.raises(InputError, match=message):
        AutoModelForCausalLM.from_pretrained(tiny, **change)


def test_hidden_states_are_given_and_embeddings_as_input_are_refused(tiny):
    model = per_base(tiny, exon_layer=2)
    found = model(IDS, output_hidden_states=True)
    assert [state.shape for state in found.hidden_states] == [(2, 40, 2, 32)] * 3
    torch.testing.assert_close(model.classifier(found.hidden_states[-1]), found.logits)
    with pytest.raises(InputError, match="reverse complement"):
        model(None, inputs_embeds=torch.zeros(1, 4, 32))


def test_an_adapter_inside_a_plain_model_saves_as_an_adapter(tiny, trained):
    loaded, own = per_base(trained), per_base(tiny)
    own.add_adapter(LoraConfig())
    for name, model in (("loaded", loaded), ("own", stirred(own).eval())):
        model.save_pretrained(name)
        torch.testing.assert_close(per_base(name)(IDS).logits, model(IDS).logits)
    assert read_json("loaded/config.json")["pos_weight"] == loaded.config.pos_weight != 1


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_device_map_hooks_run_under_an_adapter_and_int8(tiny, quantize):
    from accelerate.hooks import ModelHook, add_hook_to_module

    from genomic_hf.models.quantization import adapt_layers

    class Counting(ModelHook):
        def pre_forward(self, module, *args, **kwargs):
            calls.append(module)
            return args, kwargs

    calls, model = [], per_base(tiny, quantize=quantize)
    projection = add_hook_to_module(model.model.layers[0].mlp.up_proj, Counting())
    adapt_layers(model)  # as after `device_map` has put its hooks on
    with torch.no_grad():
        Evo2PeftModel(model).eval()(input_ids=IDS)
    assert calls == [projection]


def test_an_adapter_loads_onto_offloaded_layers(tiny):
    model = stirred(Evo2PeftModel(per_base(tiny))).eval()
    model.save_pretrained("adapter")
    places = dict.fromkeys(["model.embed_tokens", "model.layers.0", "classifier"], "cpu")
    places |= {f"model.layers.{index}": "disk" for index in (1, 2, 3)}
    spread = per_base("adapter", device_map=places, offload_folder="offload")
    assert spread.model.layers[1].mlp.up_proj.base_layer.weight.is_meta
    with torch.no_grad():
        torch.testing.assert_close(spread(IDS).logits, model(input_ids=IDS).logits)


def test_accelerates_own_loop_lowers_the_loss(tiny):
    accelerator, model = Accelerator(gradient_accumulation_steps=2), Evo2PeftModel(per_base(tiny))
    rows = [{"input_ids": ids, "labels": (ids == ord("G")).long()} for ids in random_ids(16, 30)]
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    model, optimizer, loader = accelerator.prepare(
        model, optimizer, torch.utils.data.DataLoader(rows)
    )
    for batch in loader:
        with accelerator.accumulate(model):
            accelerator.backward(loss := model(**batch).loss)
            optimizer.step()
            optimizer.zero_grad()
    assert loss < 0.8 * math.log(2)
    accelerator.save_state("state")
    accelerator.unwrap_model(model).save_pretrained("adapter", save_function=accelerator.save)
    torch.testing.assert_close(per_base("adapter")(IDS).logits, model.eval()(input_ids=IDS).logits)
