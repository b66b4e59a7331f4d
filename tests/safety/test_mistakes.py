"""A mistake exits 2 before any weights load."""

import tracemalloc
from dataclasses import fields
from pathlib import Path

import pytest
from samples import SPLITS

from genomic_hf import ExonTrainingArguments
from genomic_hf.common import options
from genomic_hf.genome.genome import Genome
from genomic_hf.inference.loading import ModelRequest
from genomic_hf.tasks.embeddings.options import EmbedOptions
from genomic_hf.tasks.exons.options import LORA_FLAGS
from genomic_hf.tasks.next_base.options import ScoreOptions
from genomic_hf.tasks.sequences.options import FLAGS as SEQUENCE_FLAGS
from genomic_hf.tasks.variants.options import VariantOptions
from genomic_hf.training.job import Job

BAD_VALUES = {"int": ["-7", "9" * 20], "float": ["nan", "inf", "-7"], "str": [""]}
# As in transformers, a negative value turns these off.
MAY_BE_NEGATIVE = {"max_steps"}


@pytest.fixture(autouse=True)
def without_weights(monkeypatch):
    monkeypatch.delattr(ModelRequest, "load")
    monkeypatch.delattr(Job, "load_model")


@pytest.mark.parametrize(
    ("argv", "groups"),
    [
        (("train", *SPLITS), (*LORA_FLAGS, ExonTrainingArguments)),
        (("train-sequences",), SEQUENCE_FLAGS[:1]),
        (("train-head", *SPLITS), [options.CacheOptions]),
        (("predict", "{}"), (options.PredictOptions, options.DeviceOptions)),
        (("evaluate", "{}"), [options.EvaluateOptions]),
        (("score",), [ScoreOptions]),
        (("embed", "--pooling", "mean"), [EmbedOptions]),
        (("variants", "demo"), [VariantOptions]),
    ],
    ids=lambda value: value[0] if isinstance(value[0], str) else "",
)
def test_every_flag_refuses_the_bad_values_of_its_type_by_name(argv, groups, trained, cli):
    argv, tried = [str(word).format(trained) for word in argv], 0
    for field in (field for group in groups for field in fields(group) if field.init):
        kinds = str(field.type).replace("<class '", "").replace("'>", "").split(" | ")
        for value in (value for kind in kinds[:1] for value in BAD_VALUES.get(kind, ())):
            if not (value == "-7" and field.name in MAY_BE_NEGATIVE):
                assert field.name in cli(*argv, f"--{field.name}={value}", status=2).err
                tried += 1
    assert tried >= 3
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "flags", ["--report_to wandb", "--lr_scheduler_type cosine_with_min_lr", "--optim galore_adamw"]
)
def test_a_part_that_cannot_be_built_is_named(cli, flags):
    assert flags in cli("train", *SPLITS, *flags.split(), status=2).err


DOUBLING = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
SETTINGS = {
    "more than 100,000": DOUBLING,
    "keys and values": "".join(f"k{n}: 1\n" for n in range(60_000)),
    "inside itself": "regions: &a [*a]",
    "20 levels": "regions: " + "[" * 50 + "]" * 50,
    "syntax error": "regions: 2024-13-45",
}


@pytest.mark.parametrize("message", SETTINGS)
def test_a_settings_file_beyond_the_limits_is_refused(cli, message):
    Path("flags.yaml").write_text(SETTINGS[message])
    assert message in cli("predict", "demo", "--config", "flags.yaml", status=2).err


def test_memory_does_not_grow_with_the_runs_of_n():
    def peak(pairs):
        Path("g.fa").write_text(">a\n" + "AN" * pairs)
        tracemalloc.start()
        genome = Genome.from_fasta("g.fa")
        assert genome.known_bases(genome.whole(0)) == pairs
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(16_000_000) < 1.5 * peak(4_000_000)
