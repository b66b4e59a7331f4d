import shlex
from dataclasses import replace

import pytest
import torch
from samples import ROOT, SPLITS

from genomic_hf import Evo2Config, Evo2ForExonClassification, Evo2PeftModel, ExonTrainer
from genomic_hf.architecture.releases import RELEASES
from genomic_hf.launch.devices import Devices
from genomic_hf.launch.memory import Workload, estimate, with_least_recomputation
from genomic_hf.launch.plan import deepspeed_config_for
from genomic_hf.tasks.exons.options import LORA_FLAGS
from genomic_hf.training.flags import parse_training_flags


def test_weights_and_adapters_match_the_7b_built_on_the_meta_device():
    config = Evo2Config(**RELEASES["evo2_7b"].settings())
    with torch.device("meta"):
        model = Evo2PeftModel(Evo2ForExonClassification(config))
    trained, total = model.get_nb_trainable_parameters()
    needs = estimate(Workload(config, 27, 8192, 1, 16), "ddp", 1, 1)
    assert needs.weights == pytest.approx(2 * (total - trained), rel=0.01)
    assert needs.adapters == needs.optimizer == pytest.approx(8 * trained, rel=1e-3)


@pytest.mark.parametrize(
    ("size", "gpus", "memory", "ending"),
    [
        ("7b", 1, 80, "--window 8192"),
        ("40b", 4, 80, "--deepspeed zero3"),
        ("40b", 1, 80, "--deepspeed zero3_offload"),
    ],
)
def test_plan_prints_a_command_that_parses(cli, size, gpus, memory, ending):
    command = cli(
        "plan", "--model_size", size, "--gpus", gpus, "--gpu_memory", memory
    ).out.splitlines()[-1]
    assert f"{ending} --fasta" in command
    assert ("--nproc_per_node=4" in command) == (gpus == 4)
    words = shlex.split(command)
    assert parse_training_flags(words[words.index("train") + 1 :], LORA_FLAGS)["model_size"] == size


@pytest.mark.parametrize(
    ("name", "gpus", "expected"),
    [("evo2_7b", 4, "zero2"), ("evo2_40b", 4, "zero3"), ("evo2_40b", 1, "zero3_offload")],
)
def test_use_deepspeed_alone_follows_the_models_size_and_the_memory(
    name, gpus, expected, monkeypatch
):
    monkeypatch.setenv("WORLD_SIZE", str(gpus))
    config = Evo2Config(**RELEASES[name].settings())
    work = Workload(config, config.tap.block + 1, 8192, 1, 16)
    assert deepspeed_config_for(work, Devices("cuda", gpus, 80e9, 512e9)) == expected


def test_the_table_in_the_docs_is_current(cli):
    paragraphs = (ROOT / "docs" / "hardware.md").read_text().split("\n\n")
    (table,) = (text for text in paragraphs if text.startswith("| Hardware"))
    assert cli("plan", "--table").out.strip() == table


def test_the_fewest_blocks_that_fit_are_recomputed_and_a_mac_counts_its_scores():
    work = Workload(Evo2Config(**RELEASES["evo2_7b"].settings()), 27, 8192, 1, 16, is_lean=True)

    def needs(**changes):
        return estimate(replace(work, **changes), "ddp", 1, 1).device

    roomy, tight = (
        with_least_recomputation(work, "ddp", 1, Devices("cuda", 1, size, 1e12)).recomputed
        for size in (80e9, 48e9)
    )
    assert roomy == 0
    assert needs(checkpointed=tight) <= 0.8 * 48e9 < needs(checkpointed=tight - 1)
    assert needs(checkpointed=0) < 64e9
    one_float32_matrix = 2 * 32 * 8192**2 * 4  # strands, heads, pairs of positions
    assert needs(holds_scores=True) - needs() > 2 * one_float32_matrix


def test_training_checks_the_plan_before_it_downloads(cli, hub, monkeypatch):
    monkeypatch.setattr(
        "genomic_hf.training.job.launched_devices", lambda kind: Devices("cpu", 1, 16e9, 16e9)
    )
    assert "What fits: single, --quantize" in cli("train", "--model_size", "7b", status=2).err
    assert hub.downloads == []


def test_running_out_of_memory_ends_with_what_to_change(cli, monkeypatch):
    monkeypatch.setattr(
        ExonTrainer, "summed_loss", lambda *args: torch.empty(1 << 60, dtype=torch.int8)
    )
    assert "shorten --window" in cli("train", *SPLITS, status=2).err
