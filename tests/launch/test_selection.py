import json
import subprocess
import sys
from pathlib import Path

import forked
import pytest
from accelerate.commands.launch import _validate_launch_command, launch_command_parser
from samples import ROOT, SPLITS, read_json
from transformers import HfArgumentParser

from genomic_hf import ExonTrainingArguments, InputError
from genomic_hf.launch import selection
from genomic_hf.launch.deepspeed_config import own_problems, read_source
from genomic_hf.launch.profiles import read_profile
from genomic_hf.launch.shipped import shipped_configs

HAND_WRITTEN = {
    "train_batch_size": 8,
    "train_micro_batch_size_per_gpu": 1,
    "gradient_accumulation_steps": 8,
    "gradient_clipping": 0.5,
    "optimizer": {"type": "AdamW", "params": {"lr": 3e-5, "betas": [0.8, 0.99], "eps": 1e-7}},
    "scheduler": {"type": "WarmupLR", "params": {"warmup_max_lr": 3e-5, "warmup_num_steps": 5}},
    "bf16": {"enabled": True},
    "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu", "pin_memory": True}},
}


def resolve(**given):
    return selection.resolve_launch(given, 1, "zero2")


@pytest.mark.parametrize("name", shipped_configs("accelerate_configs"))
def test_accelerate_accepts_each_profile_and_we_find_it_by_name(name):
    path = shipped_configs("accelerate_configs")[name]
    args, _, _ = _validate_launch_command(
        launch_command_parser().parse_args(["--config_file", str(path), "x.py"])
    )
    assert args.num_processes == read_profile(name).processes
    assert args.use_deepspeed == (resolve(profile=name).deepspeed is not None)


@pytest.mark.parametrize("ranks", ["1", "3", "16"])
def test_shipped_configs_are_valid_at_any_world_size(ranks, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", ranks)
    for name in shipped_configs("ds_configs"):
        assert resolve(deepspeed=name, gradient_accumulation_steps=5).strategy == name


def test_an_inline_profile_is_adopted_from_the_launcher_or_by_path(monkeypatch):
    Path("inline.yaml").write_text(
        "distributed_type: DEEPSPEED\nmixed_precision: bf16\ndeepspeed_config:\n  zero_stage: 3\n"
        "  gradient_accumulation_steps: 4\n  offload_param_device: cpu\n"
        "  zero3_save_16bit_model: false\n"
    )
    by_path = resolve(profile="inline.yaml")
    for name, value in {
        "USE_DEEPSPEED": "true",
        "MIXED_PRECISION": "bf16",
        "DEEPSPEED_ZERO_STAGE": "3",
        "GRADIENT_ACCUMULATION_STEPS": "4",
        "DEEPSPEED_OFFLOAD_PARAM_DEVICE": "cpu",
    }.items():
        monkeypatch.setenv(f"ACCELERATE_{name}", value)
    for launch in (by_path, resolve()):
        assert (
            launch.strategy,
            launch.flags["bf16"],
            launch.flags["gradient_accumulation_steps"],
        ) == ("zero3_offload", True, 4)
    with pytest.raises(
        InputError, match=r"(?s)disagree.*ZeRO-3 with offload.*zero2.json \(ZeRO-2\)"
    ):
        resolve(deepspeed="zero2")
    with pytest.raises(
        InputError, match="gradient_accumulation_steps is 4, but --gradient_accumulation_steps is 1"
    ):
        resolve(gradient_accumulation_steps=1)


def test_sources_that_disagree_are_errors():
    assert (
        resolve(use_deepspeed=True, deepspeed_config="zero1", deepspeed="zero1").strategy == "zero1"
    )
    with pytest.raises(InputError, match="has no DeepSpeed"):
        resolve(profile="cpu", deepspeed="zero2")
    with pytest.raises(InputError, match=r"--bf16 is False, but the profile .* makes it True"):
        resolve(profile="single_gpu", bf16=False)


@pytest.mark.parametrize(
    "patch",
    [("sys.platform", "darwin"), ("genomic_hf.launch.selection.find_spec", lambda name: None)],
)
def test_without_deepspeed_one_process_warns_once_and_several_stop(patch, monkeypatch):
    monkeypatch.setattr(*patch)
    launch = resolve(deepspeed="zero3")
    assert (launch.strategy, len(launch.notes)) == ("single", 1)
    assert "plain PyTorch" in launch.notes[0]
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(InputError, match="needs DeepSpeed"):
        resolve(deepspeed="zero3")


def test_a_hand_written_config_runs_on_one_rank_and_is_refused_on_four(tiny, monkeypatch):
    Path("mine.json").write_text(json.dumps(HAND_WRITTEN))
    argv = (
        "train",
        "--model",
        tiny,
        *SPLITS,
        "--max_steps",
        2,
        "--use_deepspeed",
        "--deepspeed_config",
        "mine.json",
    )
    forked.run(*argv, env={"ACCELERATE_USE_CPU": "true"})
    record = read_json("outputs/lora/run.json")
    adopted = ("zero_stage", "precision", "learning_rate", "micro_batch_size", "global_batch_size")
    assert [record[name] for name in adopted] == [2, "bfloat16", 3e-5, 1, 8]
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(
        InputError, match=r"1 x 8 x 4 = 32, not 8.*gradient_accumulation_steps to 2"
    ):
        resolve(deepspeed="mine.json")


def test_all_of_a_configs_problems_are_reported_at_once():
    Path("bad.json").write_text(
        '{"gradient_clipping": 1, "gradient_clipping": 2, "train_batch_size": "8",'
        '"fp16": {"enabled": true},'
        '"optimiser": {}, "optimizer": {"type": "Adam", "params": {"lr": 0.1}},'
        '"zero_optimization": {"stage": 3, "cpu_offload": true, "overlap_com": true}}'
    )
    with pytest.raises(InputError) as refusal:
        resolve(deepspeed="bad.json", learning_rate=0.2)
    for problem in (
        "gradient_clipping is set twice",
        "cpu_offload is a deprecated name",
        "did you mean optimizer?",
        "stage3_gather_16bit_weights_on_model_save",
        "overlap_com: unknown key",
        "train_batch_size must be a whole number",
        "cannot run on a CPU",
        "optimizer.params.lr is 0.1, but --learning_rate is 0.2",
    ):
        assert problem in str(refusal.value)
    Path("bad.json").write_text('{"a": 1,}')
    with pytest.raises(InputError, match="syntax error"):
        resolve(deepspeed="bad.json")


@pytest.mark.parametrize(
    ("section", "misspelt", "right"),
    [
        ("optimizer", "AdamW ", "AdamW"),
        ("optimizer", "SGDD", "SGD"),
        ("scheduler", "WarmUpLR", "WarmupLR"),
    ],
)
def test_a_misspelt_optimizer_or_scheduler_is_named(section, misspelt, right):
    assert own_problems(read_source({section: {"type": right}})) == []
    with pytest.raises(InputError, match=f"{section} type '{misspelt}' is unknown.*mean {right}"):
        resolve(deepspeed={section: {"type": misspelt}})


def test_deepspeeds_other_name_for_gathering_is_accepted_and_its_adam_needs_no_compiler():
    zero = {"stage": 3, "gather_16bit_weights_on_model_save": True}
    launch = resolve(deepspeed={"zero_optimization": zero, "optimizer": {"type": "Adam"}})
    assert launch.strategy == "zero3"
    assert launch.deepspeed.config["optimizer"]["params"]["torch_adam"]


def test_explicit_flags_are_told_from_defaults():
    assert ExonTrainingArguments("out", seed=42).explicit_flags == {"output_dir", "seed"}
    (args,) = HfArgumentParser(ExonTrainingArguments).parse_args_into_dataclasses(["--seed", "1"])
    assert args.explicit_flags & {
        "seed",
        "learning_rate",
        "per_device_train_batch_size",
        "bf16",
        "optim",
    } == {"seed"}


def test_the_pod_script_passes_shellcheck():
    shellcheck = Path(sys.executable).with_name("shellcheck")
    assert subprocess.run([shellcheck, ROOT / "examples" / "setup_runpod.sh"]).returncode == 0
