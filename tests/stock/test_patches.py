"""What we change in other libraries is in one file, and says so when its target is gone."""

import inspect

import pytest
from transformers import Trainer

import genomic_hf
from genomic_hf import ExonTrainer, ExonTrainingArguments
from genomic_hf.tasks.genes.trainer import GeneTrainer
from genomic_hf.tasks.sequences.trainer import SequenceTrainer


@pytest.mark.parametrize("ours", [ExonTrainer, GeneTrainer, SequenceTrainer])
def test_no_trainer_overrides_a_private_method(ours):
    private = {name for name in dir(Trainer) if name.startswith("_") and not name.endswith("__")}
    assert "_save" in private
    for each in ours.__mro__[: ours.__mro__.index(Trainer)]:
        assert private.isdisjoint(vars(each))


def test_a_patch_whose_target_is_gone_fails_at_once(monkeypatch):
    monkeypatch.delattr(Trainer, "_get_train_sampler")
    model = genomic_hf.Evo2ForExonClassification.from_pretrained("demo")
    with pytest.raises(RuntimeError, match=r"relies on Trainer\._get_train_sampler"):
        ExonTrainer(model, ExonTrainingArguments("out"))


@pytest.mark.parametrize("name", sorted({*genomic_hf.__all__} - {"InputError", "ExonMetric"}))
def test_what_is_exported_documents_its_arguments(name):
    assert "Args:" in inspect.getdoc(getattr(genomic_hf, name))
