import os
import shutil
import signal
from pathlib import Path

import forked
import pytest
import torch
from samples import SPLITS, Unlisted, largest_difference, read_json

from genomic_hf import ExonTrainer
from genomic_hf.training.checkpoints import MARKER, mark_whole

RUN = (
    "train",
    *SPLITS,
    "--max_steps",
    8,
    "--save_steps",
    2,
    "--eval_steps",
    4,
    "--per_device_train_batch_size",
    4,
    "--metric_for_best_model",
    "loss",
)


def interrupted(number, method, step, *argv):
    """Rank 0 sends itself the signal when the trainer reaches `method` at `step`."""
    original = getattr(ExonTrainer, method)

    def signalled(self, *args, **kwargs):
        if self.state.global_step == step and (number == signal.SIGKILL or self.args.should_save):
            os.kill(os.getpid(), number)
        return original(self, *args, **kwargs)

    setattr(ExonTrainer, method, signalled)
    forked.command(*argv)


def run_until(number, method, step, *argv, **options):
    status = -number if number == signal.SIGKILL else 128 + number
    return forked.run(number, method, step, *argv, function=interrupted, status=status, **options)


@pytest.mark.parametrize(("ranks", "flags"), [(None, ()), (2, ("--deepspeed", "zero3"))])
def test_a_run_that_is_killed_again_and_again_ends_as_if_it_never_was(tiny, ranks, flags):
    # The loss falls, so the "best" weights are the early ones, which each resume must carry.
    argv = (*RUN, "--model", tiny, "--layer", 0, "--greater_is_better", *flags, "--output_dir")
    again = (*argv, "killed", "--resume_from_checkpoint")
    forked.run(*argv, "whole", ranks=ranks)
    run_until(signal.SIGKILL, "_save_rng_state", 4, *argv, "killed", ranks=ranks)
    stopped = run_until(signal.SIGTERM, "training_step", 4, *again, ranks=ranks)
    assert "Passing over killed/checkpoint-4" in stopped.err
    assert "SIGTERM: saved step 5" in stopped.err
    run_until(signal.SIGKILL, "_finalize_training", 8, *again, ranks=ranks)
    assert "Resuming from killed/checkpoint-8" in forked.run(*again, ranks=ranks).err
    assert largest_difference("whole", "killed") == 0
    assert largest_difference("whole/checkpoint-8", "killed/checkpoint-8") == 0
    assert read_json("killed/run.json")["best_step"] == 4
    assert largest_difference("killed", "killed/checkpoint-8") > 0


def test_ctrl_c_saves_a_damaged_checkpoint_is_passed_over_and_a_killed_test_is_completed(tiny, cli):
    argv = (*RUN, "--model", tiny, "--layer", 0, "--output_dir")
    again = (*argv, "run", "--resume_from_checkpoint")
    cli(*argv, "whole")
    assert "SIGINT: saved step 3" in run_until(signal.SIGINT, "training_step", 2, *argv, "run").err
    path = Path("run/checkpoint-3/adapter_model.safetensors")
    path.write_bytes(path.read_bytes()[:-64] + bytes(64))
    said = run_until(signal.SIGKILL, "fit_settings", 8, *again).err
    assert "checkpoint-3: adapter_model.safetensors is damaged" in said
    assert largest_difference("whole", "run") == 0
    run_until(signal.SIGKILL, "publish", 8, *again)
    assert read_json("run/run.json")["status"] == "running"
    assert "only calibration and the test are left" in cli(*again).err
    assert read_json("run/test_results.json") == read_json("whole/test_results.json")


def test_a_second_ctrl_c_stops_at_once(tiny):
    argv = (*RUN, "--model", tiny, "--gradient_accumulation_steps", 2, "--output_dir", "run")
    assert "Interrupted" in run_until(signal.SIGINT, "training_step", 0, *argv).err
    assert not list(Path("run").glob("checkpoint-*"))


def test_a_resume_that_would_not_continue_the_run_is_refused(tiny, cli):
    argv = (*RUN, "--model", tiny, "--output_dir", "run")
    run_until(signal.SIGKILL, "training_step", 3, *argv)
    assert "unfinished run" in cli(*argv, status=2).err
    for change, message in (
        (("--chromosomes", "chr1_a:2-3001"), "training data: was"),
        (("--lora_rank", 2), "lora: was"),
        (("--per_device_train_batch_size", 2), "global_batch_size: was 4, is now 2"),
    ):
        assert message in cli(*argv, "--resume_from_checkpoint", *change, status=2).err
    Path("run/checkpoint-2/optimizer.pt").unlink()
    named = (*argv, "--resume_from_checkpoint", "run/checkpoint-2")
    assert "optimizer.pt is missing" in cli(*named, status=2).err


def test_zero_checkpoints_need_their_sharding_and_run_no_pickles(tiny, cli):
    argv = (*RUN, "--model", tiny, "--output_dir", "run")
    sharded = (*argv, "--deepspeed", "zero2")
    run_until(signal.SIGKILL, "training_step", 3, *sharded)
    assert (
        "was ZeRO-2 on 1 processes, is now none"
        in cli(*argv, "--resume_from_checkpoint", status=2).err
    )
    shutil.copytree("run", "intact")
    forked.run(*sharded, "--output_dir", "intact", "--resume_from_checkpoint")
    checkpoint = Path("run/checkpoint-2")
    identity = read_json(checkpoint, MARKER)["identity"]
    torch.save(Unlisted(), next(checkpoint.rglob("*model_states.pt")))
    (checkpoint / MARKER).unlink()
    mark_whole(checkpoint, identity, True)
    assert "allow-list" in forked.run(*sharded, "--resume_from_checkpoint", status=2).err
    assert not Path("it ran").exists()


def test_a_finished_run_is_never_overwritten_in_silence(tiny, cli):
    argv = ("train", *SPLITS, "--model", tiny, "--max_steps", 1)
    cli(*argv)
    cli(*argv, "--seed", 1)
    assert largest_difference("outputs/lora", "outputs/lora-2") > 0
    Path("README.md").write_text("mine")
    assert "would replace README.md" in cli(*argv, "--output_dir", ".", status=2).err
    assert "finished run" in cli(*argv, "--output_dir", "outputs/lora-2", status=2).err
    cli(*argv, "--output_dir", "outputs/lora-2", "--overwrite_output_dir")
    assert largest_difference("outputs/lora", "outputs/lora-2") == 0
