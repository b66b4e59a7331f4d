"""Every other test hides the GPU. Each of these shows it to a process of its own."""

import os
import shutil
import subprocess

import forked
import kernel_checks
import pytest
import torch
from samples import SPLITS, read_json

SHOWN = os.environ["HIDDEN_GPUS"]
HAS_GPU = (
    SHOWN
    and shutil.which("nvidia-smi")
    and not subprocess.run("nvidia-smi", capture_output=True).returncode
)
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not (HAS_GPU and torch.version.cuda), reason="needs a CUDA GPU"),
]


def on_gpu(function, *args):
    return forked.run(*args, function=function, env={"CUDA_VISIBLE_DEVICES": SHOWN}, fresh=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["filters", "norm_and_pointwise", "fp8_cast", "lora"])
def test_each_kernel_is_its_naive_form(name, dtype):
    on_gpu(getattr(kernel_checks, name), "cuda", dtype)


def test_the_whole_model_is_vortex(tiny):
    on_gpu(kernel_checks.whole_model, tiny, "cuda")


@pytest.mark.parametrize("base", ["plain", "int8", "nf4", "compiled"])
def test_lora_training_takes_the_plain_paths_gradients(base, tmp_path):
    on_gpu(kernel_checks.adapted_model, base, tmp_path, "cuda")


@pytest.mark.parametrize("name", ["beyond_2_to_the_31", "native_fp8"])
def test_what_only_a_gpu_can_show(name):
    on_gpu(getattr(kernel_checks, name))


def test_the_main_job_runs_on_the_kernels_and_predicts():
    on_gpu(forked.command, "train", *SPLITS, "--max_steps", 4, "--ops_implementation", "triton")
    record = read_json("outputs/lora/run.json")
    assert (record["device"], set(record["kernels"].values())) == ("cuda", {"triton"})
    assert (
        "on cuda"
        in on_gpu(forked.command, "predict", "outputs/lora", "--regions", "chr1_e:1-9000").err
    )
