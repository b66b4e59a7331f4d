"""Every way of launching learns what one process learns."""

import gzip
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import forked
import pytest
import torch
import yaml
from samples import (
    LIBRARY_NOISE,
    ROOT,
    SPLITS,
    largest_difference,
    random_ids,
    read_json,
    weights_in,
)

from genomic_hf import (
    Evo2ForExonClassification,
    Evo2Model,
    Evo2PeftModel,
    ExonTrainer,
    InputError,
    LoraJob,
)
from genomic_hf.genome.labels import EXAMPLE_ANNOTATION, EXAMPLE_FASTA

SCRIPT = ROOT / "examples" / "train_lora.py"
BIN = Path(sys.executable).parent


@pytest.fixture(scope="module")
def flags(tiny, tmp_path_factory):
    """A global batch of 8 over 3 steps. Patches of N and a short window make the masks uneven."""
    lines = gzip.decompress(EXAMPLE_FASTA.read_bytes()).decode().split("\n")
    for index in (2, 3 + 5, 20):
        lines[index] = "N" * len(lines[index])
    fasta = tmp_path_factory.mktemp("data") / "patchy.fa"
    fasta.write_text("\n".join(lines))
    settings = {
        "model": str(tiny),
        "fasta": str(fasta),
        "annotation": str(EXAMPLE_ANNOTATION),
        "chromosomes": "chr1_a:1-2600",
        "eval_chromosomes": "chr1_d:1-2100",
        "test_chromosomes": "chr1_e:1-2500",
        "window": 128,
        "max_steps": 3,
        "optim": "sgd",
        "learning_rate": 0.3,
        "max_grad_norm": 0.2,
        "warmup_steps": 0,
        "lora_dropout": 0,
        "eval_steps": 3,
        "save_steps": 3,
        "per_device_eval_batch_size": 2,
        "per_device_train_batch_size": 1,
    }
    fasta.with_name("flags.yaml").write_text(yaml.safe_dump(settings))
    return lambda ranks, folder="out": [
        *("--config", str(fasta.with_name("flags.yaml")), "--output_dir", str(folder)),
        *("--gradient_accumulation_steps", str(8 // ranks)),
    ]


@pytest.fixture(scope="module")
def single(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("single")
    forked.run("train", *flags(1, folder))
    assert max(v.abs().max() for k, v in weights_in(folder).items() if "lora_B" in k) > 1e-3
    return folder


def assert_same_as(single, ranks, stage):
    record = read_json("out/run.json")
    assert (record["world_size"], record["zero_stage"]) == (ranks, stage)
    assert largest_difference(single, "out") < 1e-5
    for name in ("test_auroc", "test_auprc", "test_mcc"):
        ours, theirs = (read_json(folder, "test_results.json")[name] for folder in ("out", single))
        assert ours == pytest.approx(theirs, abs=1e-3)
    losses = [
        [
            entry["eval_loss"]
            for entry in read_json(folder, "trainer_state.json")["log_history"]
            if "eval_loss" in entry
        ]
        for folder in ("out", single)
    ]
    assert losses[0] == pytest.approx(losses[1], abs=1e-5)


@pytest.mark.parametrize("config", ["zero0", "zero1", "zero2", "zero3", "zero3_offload"])
def test_two_ranks(flags, single, config):
    forked.run("train", *flags(2), "--deepspeed", config, "--activation_checkpointing", ranks=2)
    assert_same_as(single, 2, int(config[4]))
    offloaded = ["optimizer", "param"] if config == "zero3_offload" else []
    assert read_json("out/run.json")["offload"] == offloaded


def test_four_ranks_without_deepspeed(flags, single):
    result = forked.run("train", *flags(4), "--activation_checkpointing", ranks=4)
    assert not LIBRARY_NOISE.findall(result.out + result.err)
    assert_same_as(single, 4, None)


def launch(*argv, status=0):
    result = subprocess.run(list(map(str, argv)), capture_output=True, text=True, timeout=400)
    assert result.returncode == status, result.stderr[-4000:]
    return result


def test_torchrun(flags, single):
    launch(
        BIN / "torchrun",
        "--nproc_per_node=2",
        f"--master_port={forked.free_port()}",
        SCRIPT,
        *flags(2),
    )
    assert_same_as(single, 2, None)


def test_accelerate_launch_with_a_shipped_profile(flags, single):
    profile = ROOT / "accelerate_configs" / "cpu_zero2.yaml"
    result = launch(
        BIN / "accelerate",
        "launch",
        "--config_file",
        profile,
        "--main_process_port",
        forked.free_port(),
        SCRIPT,
        *flags(2),
    )
    assert "Running 2 processes on cpu: DeepSpeed ZeRO-2" in result.stderr
    assert_same_as(single, 2, 2)


def test_two_nodes_on_one_host(flags, single):
    profile = ROOT / "accelerate_configs" / "multi_node.yaml"
    argv = (BIN / "accelerate", "launch", "--config_file", profile, "--num_processes", 2)
    argv += ("--main_process_ip", "127.0.0.1", "--main_process_port", forked.free_port())
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(lambda node: launch(*argv, "--machine_rank", node, SCRIPT, *flags(2)), (0, 1))
        )
    assert_same_as(single, 2, 3)


def test_the_deepspeed_launcher(flags, single):
    launch(
        BIN / "deepspeed",
        "--num_gpus=1",
        f"--master_port={forked.free_port()}",
        SCRIPT,
        *flags(1),
        "--profile",
        "a100_zero3_offload",
    )
    assert_same_as(single, 1, 3)


def test_a_launch_that_would_start_fewer_processes_than_asked_is_refused():
    Path("multi_cpu.yaml").write_text(
        "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_CPU\n"
        "num_processes: 2\nuse_cpu: true\n"
    )
    shutil.copy(ROOT / "accelerate_configs" / "cpu_zero2.yaml", ".")
    for options, message in (
        (["multi_cpu.yaml"], "Accelerate started one"),
        (["cpu_zero2.yaml", "--cpu"], "drops the DeepSpeed settings"),
    ):
        assert (
            message
            in launch(
                BIN / "accelerate", "launch", "--config_file", *options, SCRIPT, status=1
            ).stderr
        )


def train_and_look_inside(*argv):
    with LoraJob.from_command_line(argv=argv) as job:
        model = job.load_model()
        weight = model.get_base_model().model.layers[0].mlp.up_proj.base_layer.weight
        assert weight.numel() == (0 if job.args.zero_stage == 3 else 48 * 32)
        trainer = ExonTrainer(
            model, job.args, None, job.dataset["train"], job.dataset["validation"]
        )
        if job.args.zero_stage == 3:
            assert weight.ds_tensor.numel() == 48 * 32 // 2
            with pytest.raises(InputError, match="must come first"):
                trainer.evaluate()
        else:
            trainer.evaluate()
        trainer.train()
        with torch.no_grad():
            logits = trainer.model_for_inference()(input_ids=random_ids(1, 60)).logits
        trainer.save_model()
        if job.args.should_save:
            buffers = dict(model.get_base_model().model.named_buffers())
            torch.save((logits, buffers, weight.dtype), "inside.pt")


@pytest.mark.parametrize("config", ["zero0", "zero1", "zero2", "zero3", "zero3_offload"])
def test_bfloat16_keeps_float32_filters_and_the_adapter_reloads(flags, tiny, config):
    argv = (*flags(8), "--max_steps", "1", "--bf16", "--deepspeed", config)
    forked.run(*argv, function=train_and_look_inside, ranks=2)
    logits, buffers, dtype = torch.load("inside.pt")
    assert dtype == torch.bfloat16
    expected = dict(Evo2Model.from_pretrained(tiny, dtype=torch.float32).named_buffers())
    torch.testing.assert_close(buffers, expected, rtol=0, atol=0)
    assert all("lora_" in key or "classifier" in key for key in weights_in("out"))
    reloaded = Evo2PeftModel.from_pretrained("out", dtype=torch.bfloat16)(
        input_ids=random_ids(1, 60)
    )
    torch.testing.assert_close(reloaded.logits, logits, atol=0.03, rtol=0)


@pytest.mark.parametrize(
    "argv",
    [
        ("train-head", "--deepspeed", "zero3", "--layer", "1,2", "--quantize", "int8"),
        (
            "train",
            "--deepspeed",
            "zero2",
            "--quantize",
            "nf4",
            "--bf16",
            "--model",
            "demo",
            "--layer",
            0,
        ),
        ("train-lm", "--deepspeed", "zero3", "--full"),
    ],
)
def test_other_jobs_run_under_deepspeed(tiny, argv):
    forked.run(
        argv[0],
        "--model",
        tiny,
        *argv[1:],
        *SPLITS,
        "--max_steps",
        2,
        "--output_dir",
        "out",
        ranks=2,
    )
    assert read_json("out/run.json")["zero_stage"] == int(argv[2][-1])
    assert all(weight.numel() for weight in weights_in("out").values())


def train_the_head_alone(*argv):
    with LoraJob.from_command_line(argv=argv) as job:
        model = Evo2ForExonClassification.from_pretrained(job.model_name, dtype=torch.float32)
        model.model.requires_grad_(False)
        trainer = ExonTrainer(model, job.args, None, job.dataset["train"])
        trainer.train()
        trainer.save_model()


def test_zero3_saves_frozen_weights_whole_without_peft(flags, tiny):
    forked.run(*flags(8), "--deepspeed", "zero3", function=train_the_head_alone, ranks=2)
    base = Evo2Model.from_pretrained(tiny, dtype=torch.float32)
    ours = Evo2ForExonClassification.from_pretrained("out").model
    torch.testing.assert_close(ours.layers[0].state_dict(), base.layers[0].state_dict())
