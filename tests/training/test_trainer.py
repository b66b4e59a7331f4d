import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from peft import LoraConfig
from samples import SPLITS, largest_difference, random_ids, read_json, weights_in
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from genomic_hf import (
    Evo2ForCausalLM,
    Evo2ForExonClassification,
    Evo2PeftModel,
    ExonTrainer,
    ExonTrainingArguments,
    InputError,
)
from genomic_hf.models.layers import Evo2MLP
from genomic_hf.models.losses import binary_loss
from genomic_hf.tasks.exons.predictor import to_probabilities
from genomic_hf.training.usage import Usage
from genomic_hf.training.weights import trained_weights


def uneven_rows(count=8):
    rows = []
    for index in range(count):
        ids = random_ids(20 + 9 * index, seed=index)
        labels = (ids == ord("G")).long()
        labels[: 30 * (index % 3)] = -100
        rows.append({"input_ids": ids, "labels": labels})
    return rows


def trainer_for(tiny, name, rows=None, validation=None, callbacks=None, **options):
    torch.manual_seed(0)
    base = Evo2ForExonClassification.from_pretrained(tiny, dtype=torch.float32)
    args = ExonTrainingArguments(
        name,
        **{"optim": "sgd", "learning_rate": 0.1, "warmup_steps": 0, "save_strategy": "no"}
        | options,
    )
    model = Evo2PeftModel(base, LoraConfig(r=4))
    return ExonTrainer(
        model,
        args,
        train_dataset=rows or uneven_rows(),
        eval_dataset=validation,
        callbacks=callbacks,
    )


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        # With logits 0 and ln 3, the probabilities are 1/2 and 3/4. The weight is 5.
        ([1, 0], 5 * math.log(2) + math.log(4)),
        ([1, 1], 5 * math.log(2) + 5 * math.log(4 / 3)),
        ([0, 0], math.log(2) + math.log(4)),
        ([-100, 1], 5 * math.log(4 / 3)),
        ([-100, -100], 0),
    ],
)
def test_the_loss_on_paper(labels, expected):
    logits = torch.tensor([[[0], [math.log(3)]]])
    assert binary_loss(logits, torch.tensor([labels]), 5).item() == pytest.approx(expected)
    assert binary_loss(logits.bfloat16(), torch.tensor([labels]), 5).dtype == torch.float32


def test_probabilities_have_the_weights_bias_removed():
    logit = torch.tensor([[math.log(9 * 0.1 / 0.9)]], requires_grad=True)
    binary_loss(logit.expand(10, 1), torch.tensor([1] + [0] * 9), 9).backward()
    assert logit.grad.item() == pytest.approx(0, abs=1e-6)  # the optimum for a share of 0.1
    assert to_probabilities(logit.detach(), 9) == pytest.approx(0.1)


def test_a_step_is_sgd_on_the_mean_over_the_global_batch_however_it_is_split(tiny):
    naive = trainer_for(tiny, "naive")
    labels = torch.cat([row["labels"] for row in uneven_rows()])
    logits = torch.cat(
        [naive.model(input_ids=row["input_ids"][None]).logits.flatten() for row in uneven_rows()]
    )
    kept, weight = labels != -100, (labels == 0).sum() / (labels == 1).sum()
    torch.nn.BCEWithLogitsLoss(pos_weight=weight)(logits[kept], labels[kept].float()).backward()
    expected = {
        n: (p - 0.1 * p.grad).detach() for n, p in naive.model.named_parameters() if p.requires_grad
    }
    for batch, steps in ((8, 1), (2, 4)):
        trainer = trainer_for(
            tiny,
            f"{batch}",
            per_device_train_batch_size=batch,
            gradient_accumulation_steps=steps,
            max_grad_norm=0,
        )
        frozen = {n: p.clone() for n, p in trainer.model.named_parameters() if not p.requires_grad}
        trainer.train()
        torch.testing.assert_close(trained_weights(trainer), expected, atol=1e-6, rtol=0)
        assert all(torch.equal(trainer.model.get_parameter(n), p) for n, p in frozen.items())


def test_a_batch_with_no_labels_changes_nothing(tiny):
    trainer = trainer_for(tiny, "masked", uneven_rows()[1:2], pos_weight=2)
    before = trained_weights(trainer)
    assert trainer.train().training_loss == 0
    torch.testing.assert_close(trained_weights(trainer), before, atol=0, rtol=0)


@pytest.mark.parametrize("save_strategy", ["no", "steps"])
def test_the_weights_that_validated_best_are_kept(tiny, save_strategy):
    opposite = [row | {"labels": (row["input_ids"] != ord("G")).long()} for row in uneven_rows()]
    trainer = trainer_for(
        tiny,
        "best",
        None,
        opposite,
        per_device_train_batch_size=8,
        max_steps=4,
        eval_steps=1,
        save_steps=3,
        save_strategy=save_strategy,
        metric_for_best_model="loss",
        pos_weight=1,
    )
    trainer.train()
    losses = [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry]
    assert losses[0] < losses[3]
    assert trainer.evaluate()["eval_loss"] == pytest.approx(losses[0])


def test_a_loss_that_is_not_finite_stops_the_run(tiny):
    with pytest.raises(InputError, match=r"not finite at step \d: training diverged"):
        trainer_for(tiny, "diverged", learning_rate=1e30, max_grad_norm=0).train()


def test_the_same_seed_gives_the_same_adapter(tiny, cli):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        cli(
            "train",
            "--model",
            tiny,
            *SPLITS,
            "--max_steps",
            2,
            "--seed",
            seed,
            "--output_dir",
            name,
        )
    assert largest_difference("a", "b") == 0 < largest_difference("a", "c")


def test_a_run_leaves_its_record_and_logs_speed_and_memory(trained):
    record = read_json(trained, "run.json")
    train = record["data"]["train"]
    assert (record["world_size"], record["zero_stage"], record["precision"]) == (1, None, "float32")
    assert record["pos_weight"] == pytest.approx(
        (train["bases"] - train["unknown"]) / train["exonic"] - 1
    )
    assert record["versions"]["torch"].split("+")[0] == torch.__version__.split("+")[0]
    assert read_json(trained, "test_results.json")["test_auroc"] > 0.75
    assert not list(trained.rglob("training_args.bin"))
    tags = EventAccumulator(str(next(trained.rglob("events.*")))).Reload().Tags()["scalars"]
    assert {"train/bases_per_second", "train/peak_rss_gb", "eval/mcc"} <= set(tags)


def counting_passes(tiny, cli, monkeypatch, *flags):
    """How many blocks a step runs a second time."""
    passes, forward = [], Evo2MLP.forward

    def counted(self, *args, **kwargs):
        passes.append(self.training and torch.is_grad_enabled())
        return forward(self, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(Evo2MLP, "forward", counted)
        cli("train", "--model", tiny, *SPLITS, "--max_steps", 1, "--layer", 3, *flags)
    return sum(passes) - 4


def test_a_large_model_gets_bfloat16_and_recomputes_what_memory_or_the_user_demands(
    tiny, cli, monkeypatch
):
    monkeypatch.setattr("genomic_hf.architecture.configuration.SMALL_BELOW", 32)
    assert counting_passes(tiny, cli, monkeypatch) == 0
    record = read_json("outputs/lora/run.json")
    assert (record["activation_checkpointing"], record["precision"]) == (False, "bfloat16")
    monkeypatch.setattr(
        "genomic_hf.training.job.with_free_memory", lambda found, _: replace(found, memory=1)
    )
    assert counting_passes(tiny, cli, monkeypatch) == 4
    assert counting_passes(tiny, cli, monkeypatch, "--checkpointed_blocks", 1) == 1


def test_growing_allocator_retries_warn_once(capsys):
    usage = Usage(torch.device("cpu"))
    for retries, warns in ((1, 0), (1, 0), (2, 0), (3, 0), (4, 1), (5, 0)):
        usage.watch_retries(retries)
        assert capsys.readouterr().err.count("fragmented") == warns


@pytest.mark.parametrize("flags", [(), ("--full",), ("--quantize", "int8")])
def test_train_lm_lowers_the_loss_and_reloads(tiny, cli, flags):
    cli(
        "train-lm",
        "--model",
        tiny,
        *SPLITS,
        "--max_steps",
        8,
        "--eval_steps",
        8,
        "--learning_rate",
        1e-2,
        *flags,
    )
    ids = random_ids(2, 128)
    before, after = (
        Evo2ForCausalLM.from_pretrained(n, dtype=torch.float32)(ids, labels=ids).loss
        for n in (tiny, "outputs/lm")
    )
    assert after < before - 2
    assert Path("outputs/lm/adapter_config.json").exists() == ("--full" not in flags)
    if "--full" in flags:
        key = "model.layers.2.mixer.log_poles"
        assert not torch.equal(
            weights_in("outputs/lm")[key], Evo2ForCausalLM.from_pretrained(tiny).state_dict()[key]
        )
