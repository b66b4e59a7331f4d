"""The 7B's shape on a GPU, with random weights: each job against its matmuls, and Vortex."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from benchmarks.measure import best_times, matmuls
from genomic_hf import Evo2Config, Evo2ForExonClassification, Evo2Model, Evo2PeftModel
from genomic_hf.architecture.releases import RELEASES
from genomic_hf.launch.devices import detect_devices
from genomic_hf.launch.memory import Workload, with_least_recomputation
from genomic_hf.ops import dispatch
from tests import vortex_cpu

Work = Callable[[], Any]


def compare(title: str, ours: Work, name: str, other: Work, device: str) -> None:
    """The first of the rounds compiles and checks the kernels."""
    times = best_times({"ours": ours, name: other}, 4, device)
    first, second = 1e3 * times["ours"], 1e3 * times[name]
    print(f"{title}: {first:.0f} ms; {name}: {second:.0f} ms; ratio {first / second:.2f}")


def lora(config: Evo2Config, ids: torch.Tensor, device: str) -> None:
    blocks, length = config.tap.block + 1, ids.shape[1]
    work = Workload(config, blocks, length, 1, 16, is_lean=True)
    count = with_least_recomputation(work, "ddp", 1, detect_devices(device, 1)).recomputed
    with torch.device(device):
        model = Evo2PeftModel(Evo2ForExonClassification._from_config(config, dtype=torch.bfloat16))
    if count:
        model.activation_checkpointing_enable()
        model.get_base_model().model.checkpoint_only(count)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], fused=True)

    def step() -> None:
        with torch.autocast(device, torch.bfloat16):
            loss = model.train()(input_ids=ids, labels=ids % 2).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    title = f"LoRA step, {count} blocks checkpointed"
    compare(title, step, "matmuls", matmuls(model, 2 * length, True), device)
    predict = torch.no_grad()(lambda: model.eval()(input_ids=ids))
    compare("Prediction", predict, "matmuls", matmuls(model, 2 * length, False), device)


def vortex_like(config: Evo2Config, device: str) -> Any:
    shape = config.hidden_size, config.num_hidden_layers, config.num_attention_heads
    settings = vortex_cpu.small_config(*shape, config.intermediate_size, config.short_filter_groups)
    if device == "cpu":
        return vortex_cpu.build(settings).bfloat16()
    sys.modules.setdefault("flash_attn_2_cuda", ModuleType("flash_attn_2_cuda"))
    from vortex.model.model import StripedHyena
    from vortex.model.utils import dotdict

    kernels = dict.fromkeys(("use_hcs_kernel", "use_hcm_kernel", "use_hcl_kernel"), True)
    model = StripedHyena(dotdict(settings | kernels | {"use_flash_attn": False}))
    model.to_bfloat16_except_pr_lc()
    return model


@torch.no_grad()
def forward(config: Evo2Config, ids: torch.Tensor, device: str) -> None:
    with torch.device(device):
        ours = Evo2Model._from_config(config, dtype=torch.bfloat16).eval()
    theirs = vortex_like(config, device)
    compare("Forward", lambda: ours(ids), "Vortex", lambda: theirs(ids), device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trial", action="store_true", help="Try the script: `demo` on the CPU.")
    if parser.parse_args().trial:
        config, device = Evo2Config.from_pretrained("demo"), "cpu"
    else:
        config, device = Evo2Config(**RELEASES["evo2_7b"].settings()), "cuda"
    ids = torch.tensor(list(b"ACGT"))[torch.randint(4, (1, config.default_window))].to(device)
    lora(config, ids, device)
    forward(config, ids, device)
    print("Kernels:", dispatch.what_ran())


if __name__ == "__main__":
    main()
