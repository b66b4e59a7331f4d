"""Triton decides at import whether it interprets, so each check runs in a process of its own."""

from importlib.metadata import version
from importlib.util import find_spec

import forked
import kernel_checks as checks
import pytest
import torch
from packaging.version import Version
from samples import SPLITS, largest_difference, random_ids, read_json

from genomic_hf import Evo2Config, Evo2ForExonClassification, Evo2PeftModel, InputError

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")


def interpreted(function, *args, **options):
    if Version(version("triton")) < Version("3.7") and Version(version("numpy")) >= Version("2.4"):
        pytest.skip("Before 3.7, Triton's interpreter fails with NumPy 2.4")
    return forked.run(
        *args, function=function, env={"TRITON_INTERPRET": "1"}, fresh=True, **options
    )


def test_each_kernel_is_its_naive_form_and_the_whole_model_is_vortex(tiny):
    kernels = checks.filters, checks.norm_and_pointwise, checks.fp8_cast, checks.lora
    each = [(check, "cpu", torch.float32) for check in kernels]
    interpreted(checks.in_the_interpreter, *each, (checks.whole_model, tiny, "cpu"))


def test_lora_takes_the_plain_paths_gradients_on_any_base_and_compiled(tmp_path):
    bases = "plain", "int8", "nf4", "fp8", "compiled"
    interpreted(
        checks.in_the_interpreter, *((checks.adapted_model, x, tmp_path, "cpu") for x in bases)
    )


def test_auto_drops_a_kernel_that_is_wrong_slow_or_broken_and_says_so_once():
    said = interpreted(checks.in_the_interpreter, (checks.fall_backs,)).err
    for fault in ("gate kernel is wrong", "times slower here", "rotary kernel cannot run here"):
        assert said.count(fault) == 1


@pytest.mark.parametrize(("ranks", "flags"), [(None, ()), (2, ("--deepspeed", "zero3"))])
def test_the_main_job_trains_through_the_kernels(tiny, ranks, flags):
    argv = "train", *SPLITS, "--model", tiny, "--layer", 0, "--window", 16, "--max_steps", 2
    argv += "--per_device_train_batch_size", 1, "--checkpointed_blocks", 1, "--warmup_steps", 0
    argv += "--eval_strategy", "no", "--optim", "sgd", "--learning_rate", 0.3, *flags
    argv += "--lora_dropout", 1e-7, "--ops_implementation"
    interpreted(checks.steps_only, *argv, "triton", "--output_dir", "triton", ranks=ranks)
    forked.run(*argv, "plain", "--output_dir", "plain", function=checks.steps_only, ranks=ranks)
    for ops in ("triton", "plain"):
        ran = read_json(ops, "run.json")["kernels"]
        assert ran == dict.fromkeys(("LoRA", "gate", "norm", "short filter"), ops)
    assert largest_difference("triton", "plain") < 1e-5


def test_triton_is_refused_on_a_cpu_before_any_download(cli, hub):
    argv = "train", "--model_size", "7b", "--ops_implementation", "triton"
    assert "needs a CUDA GPU" in cli(*argv, status=2).err
    assert hub.downloads == []
    with pytest.raises(InputError, match="TRITON_INTERPRET"):
        Evo2ForExonClassification.from_pretrained("demo", ops_implementation="triton")(
            random_ids(1, 9)
        )


@pytest.mark.parametrize("architecture", [80, 86, 89, 90])
def test_every_kernel_compiles_at_the_7bs_shape_and_fits_shared_memory(architecture):
    forked.run(architecture, function=checks.compile_all)


def test_a_step_never_makes_the_host_wait():
    """Nothing can be read from the meta device."""
    config = Evo2Config(hidden_size=256, intermediate_size=64, num_hidden_layers=4, exon_layer=3)
    with torch.device("meta"):
        model, ids = Evo2PeftModel(Evo2ForExonClassification(config)), torch.zeros(2, 99).long()
    with pytest.MonkeyPatch.context() as patch:
        autocast = torch.autocast
        patch.setattr(torch, "autocast", lambda kind, **options: autocast("cpu", **options))
        model.train()(input_ids=ids, attention_mask=ids, labels=ids).loss.backward()
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)
