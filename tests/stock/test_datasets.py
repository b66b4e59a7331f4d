"""The calls of the quick tour of `datasets`, on our windows."""

import pytest
import torch
from datasets import concatenate_datasets, load_from_disk
from samples import example_bases
from transformers import Trainer, TrainingArguments

from genomic_hf import (
    Evo2ForExonClassification,
    ExonClassifier,
    ExonTrainer,
    ExonTrainingArguments,
    InputError,
    embed_dataset,
    load_exon_dataset,
)

BASES = example_bases("chr1_a", 0, 1100)


@pytest.fixture
def windows():
    """Eight of 128 bases, and one of 76."""
    return load_exon_dataset(chromosomes="chr1_a:1-1100", window=128)["train"]


def text_of(rows):
    return "".join(bytes(torch.as_tensor(row["input_ids"]).tolist()).decode() for row in rows)


def labels_of(rows):
    return torch.cat([torch.as_tensor(row["labels"]) for row in rows])


def exon_model(tiny):
    torch.manual_seed(0)
    return Evo2ForExonClassification.from_pretrained(tiny, dtype=torch.float32, exon_layer=0)


def test_stock_trainer_takes_the_step_that_ours_takes_on_uneven_windows(tiny, windows):
    options = {"max_steps": 1, "per_device_train_batch_size": 9, "optim": "sgd", "warmup_steps": 0}
    options |= {"learning_rate": 0.1, "save_strategy": "no"}
    stock = Trainer(exon_model(tiny), TrainingArguments(**options), train_dataset=windows)
    ours = ExonTrainer(
        exon_model(tiny), ExonTrainingArguments(pos_weight=1, **options), None, windows
    )
    assert stock.train().training_loss == pytest.approx(ours.train().training_loss)
    torch.testing.assert_close(stock.model.state_dict(), ours.model.state_dict())
    assert stock.predict(windows).predictions.shape == (9, 128, 1)


@pytest.mark.parametrize("batched", [False, True])
def test_labels_that_map_changes_are_the_ones_trained_on(tiny, windows, batched):
    def is_g(rows):
        if batched:
            return {"labels": [(ids == ord("G")).long() for ids in rows["input_ids"]]}
        return {"labels": (rows["input_ids"] == ord("G")).long()}

    mapped = windows.map(is_g, batched=batched)
    assert labels_of(mapped.select([i])[0] for i in range(9)).tolist() == [b == "G" for b in BASES]
    args = ExonTrainingArguments(max_steps=1, save_strategy="no")
    trainer = ExonTrainer(exon_model(tiny), args, None, mapped, mapped)
    trainer.train()
    assert trainer.model.config.pos_weight == pytest.approx(1100 / BASES.count("G") - 1)
    assert trainer.model.config.exon_calibration["decoder"] is None  # It would fit the annotation.
    with pytest.raises(InputError, match="map its result"):
        embed_dataset(mapped, tiny)


def test_fractional_labels_from_map_are_not_rounded(windows):
    smoothed = windows.map(lambda row: {"labels": row["labels"] * 0.5 + 0.25})
    assert set(labels_of(smoothed).tolist()) == {0.25, 0.75}


def test_labels_that_map_changes_on_embeddings_are_used(tiny, windows):
    embedded = embed_dataset(windows, tiny, 0, dense=True, embedding_cache="cache")
    flipped = embedded.map(lambda row: {"labels": 1 - row["labels"]})
    assert labels_of(flipped).tolist() == (1 - labels_of(windows)).tolist()
    weights = [
        ExonTrainer(ExonClassifier.for_dataset(rows), None, None, rows).model.config.pos_weight
        for rows in (embedded, flipped)
    ]
    assert weights[0] * weights[1] == pytest.approx(1)


def test_the_rows_keep_their_bases_through_the_librarys_methods(windows):
    windows.with_format(None).save_to_disk("saved")
    halves = windows.select(range(4)), windows.filter(lambda row: row["start"] >= 512)
    for rows in (
        windows,
        windows.with_format("torch"),
        windows.select_columns(["input_ids", "labels"]).with_format("numpy"),
        windows.shuffle(seed=0).sort("start"),
        windows.to_pandas().to_dict("records"),
        windows.with_format(None).to_iterable_dataset(),
        concatenate_datasets(list(halves)),
        load_from_disk("saved"),
    ):
        assert text_of(rows) == BASES
    assert [len(ids) for ids in windows["input_ids"]] == [128] * 8 + [76]
    assert sorted(map(len, windows.train_test_split(2).values())) == [2, 7]
