"""The Triton kernels against the naive forms in float64, in the interpreter or on a GPU."""

import types
from unittest.mock import patch

import forked
import pytest
import torch
import vortex_cpu
from peft import LoraConfig
from samples import TINY, convert, random_ids, relative_error, stirred
from torch.nn import functional as F

from genomic_hf import (
    Evo2ForCausalLM,
    Evo2ForExonClassification,
    Evo2PeftModel,
    ExonTrainer,
    InputError,
)
from genomic_hf.ops import dispatch, fp8, fused, pointwise
from genomic_hf.ops.hyena import Filters, hyena_naive
from genomic_hf.ops.norm import normalize_naive

BOUNDS = {torch.float32: 1e-4, torch.bfloat16: 1e-2}


def with_quick_tiles():
    """The interpreter pays by the program and by the loop, so it gets few of each."""
    from genomic_hf.ops.triton import hyena, lora

    hyena.STENCIL["ROWS"], hyena.TOEPLITZ["SEGMENT"] = 64, 128
    hyena.MODAL.update(SEGMENT=16, UNROLL=2)
    lora.DOWN_BACKWARD["SPAN"] = 128


def in_the_interpreter(*checks):
    with_quick_tiles()
    for function, *args in checks:
        dispatch.ran.clear()
        function(*args)


def drawing(device, dtype):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape).to(device, dtype)


def compare(fast, naive, *inputs):
    answers, directions = [], None
    for function, given in ((fast, inputs), (naive, [x.double() for x in inputs])):
        given = [x.detach().requires_grad_() for x in given]
        ys = function(*given)
        ys = [ys] if isinstance(ys, torch.Tensor) else list(ys)
        directions = directions or list(map(torch.randn_like, ys))
        along = [d.to(y.dtype) for d, y in zip(directions, ys, strict=True)]
        answers.append([*ys, *torch.autograd.grad(ys, given, along)])
    for ours, theirs in zip(*answers, strict=True):
        assert relative_error(ours, theirs) < BOUNDS[inputs[0].dtype]


def filters(device, dtype):
    draw = drawing(device, dtype)
    # Two groups of 15 channels, as in the 1B, and lengths that pass each kernel's segment.
    poles, residues = -(10 ** (-4 * torch.rand(30, 4))).to(device), draw(30, 4).float()
    for inner, shape in (
        ((draw(2, 7),), (2, 21)),
        ((draw(2, 128), None, None, draw(30)), (2, 2051 if device == "cuda" else 140)),
        ((None, poles, residues, draw(30)), (2, 2)),
        ((None, poles, residues, draw(30)), (2, 515 if device == "cuda" else 35)),
    ):
        own = Filters(draw(3, 30, 3), *inner)
        wide = Filters(*(None if x is None else x.double() for x in own))
        compare(
            lambda x, own=own: fused.hyena(x, own, "triton"),
            lambda x, wide=wide: hyena_naive(x, wide),
            draw(*shape, 90),
        )
    assert set(dispatch.what_ran().values()) == {"triton"}


def norm_and_pointwise(device, dtype):
    draw = drawing(device, dtype)
    weight = draw(1920)
    for size in (1, 1e15):
        compare(
            lambda x: fused.add_norm(
                *fused.add_norm(x, None, weight, 1e-6, "triton")[::-1], weight, 1e-6, "triton"
            ),
            lambda x: (total := x + normalize_naive(x) * weight, normalize_naive(total) * weight),
            draw(5, 1920) * size,
        )
    for gelu in (False, True):
        compare(
            lambda g, u, gelu=gelu: fused.gate_product(g, u, gelu, "triton"),
            lambda g, u, gelu=gelu: (F.gelu(g) if gelu else g) * u,
            *draw(2, 3, 700),
        )
    for rows in (1, 2):
        angles = draw(rows, 5, 1, 6).float()
        turn = torch.polar(torch.ones_like(angles), angles).to(torch.complex128)
        compare(
            lambda x, angles=angles: fused.rotate(x, angles.cos(), angles.sin(), "triton"),
            lambda x, turn=turn: torch.cat(
                [(z := torch.complex(*x.chunk(2, -1)) * turn).real, z.imag], -1
            ),
            draw(2, 5, 3, 12),
        )


def fp8_cast(device, dtype):
    every = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16)
    every = every[~every.isnan()].to(device, dtype)
    for scale in (1.0, 56.3):
        ours = fused.fp8_cast(every, "triton")(every, scale)
        theirs = (every.float() * scale).clamp(-448, 448).to(torch.float8_e4m3fn)
        assert torch.equal(ours.view(torch.uint8), theirs.view(torch.uint8))


def lora(device, dtype):
    from genomic_hf.ops.triton import lora as kernels

    draw, seed = drawing(device, dtype), torch.tensor(7)
    weight, bias = draw(40, 144) / 12, draw(40)
    # The last two take cuBLAS for the thin matmuls.
    for rows, count, rank, p in (
        (1100 if device == "cuda" else 140, 1, 5, 0.1),
        (70, 2, 16, 0.5),
        (70, 3, 70, 0.1),
        (70, 3, 8, 0),
    ):
        ones = torch.ones(rows, 144).to(weight)
        masks = [kernels.dropped(ones, p, seed, k).double() for k in range(count)]
        assert masks[-1].mean().item() == pytest.approx(1 - p, abs=0.02)
        assert count == 1 or (masks[0] * masks[1]).mean().item() == pytest.approx(
            (1 - p) ** 2, abs=0.02
        )

        def fast(x, a, b, p=p):
            alone = kernels.dropout_linear(x, a[0], p)
            return alone, *kernels.lora_linears(
                x, [(weight, bias, *ab) for ab in zip(a, b, strict=True)], 2, p
            )

        def naive(x, a, b, p=p, masks=masks):
            lows = [x * mask / (1 - p) @ each.t() for mask, each in zip(masks, a, strict=True)]
            dense = x @ weight.double().t() + bias
            return lows[0], *(dense + 2 * low @ each.t() for low, each in zip(lows, b, strict=True))

        with patch.object(kernels, "new_seed", lambda: seed):
            compare(
                fast, naive, draw(rows, 144), draw(count, rank, 144) / 12, draw(count, 40, rank)
            )


def whole_model(folder, device):
    vortex, ids, answers = vortex_cpu.load(TINY, folder.parent / "model.pt"), random_ids(2, 19), []
    options = {"dtype": torch.float32, "ops_implementation": "triton"}
    model = Evo2ForCausalLM.from_pretrained(folder, **options).requires_grad_(False).to(device)
    embedded = model.get_input_embeddings()(ids.to(device)).cpu()

    def theirs(x):
        for block in vortex.blocks:
            x, _ = block(x, inference_params=None, padding_mask=None)
        return vortex.norm(x)

    for function in (lambda x: model.model(inputs_embeds=x.to(device))[0].cpu(), theirs):
        y = function(x := embedded.clone().requires_grad_())
        answers.append([y, *torch.autograd.grad(y, x, embedded)])
    assert max(map(relative_error, *answers)) < 1e-4
    assert list(dispatch.what_ran().values()) == ["triton"] * 6


def adapted_model(base, folder, device):
    (folder := folder / base).mkdir()
    folder = convert(
        vortex_cpu.small_config(64, 4, 2, 64, use_fp8_input_projections=base == "fp8"), folder
    )
    ids, gradients = random_ids(2, 9).to(device), []
    mask = (torch.arange(9) < torch.tensor([[9], [6]])).long().to(device)
    options = {"exon_layer": 3 if base == "plain" else 0, "device_map": device}
    options |= {"dtype": torch.float32, "quantize": base if base in ("int8", "nf4") else None}
    for ops in ("plain", "triton"):
        torch.manual_seed(0)
        model = Evo2ForExonClassification.from_pretrained(folder, ops_implementation=ops, **options)
        # A rate this low drops nothing, and still takes the route of dropout.
        model = stirred(Evo2PeftModel(model, LoraConfig(r=5, lora_dropout=1e-9))).train()
        if (base, ops) == ("compiled", "triton"):
            blocks = model.get_base_model().model.layers
            blocks[0] = torch.compile(blocks[0], backend="aot_eager", fullgraph=True)
        dispatch.ran.clear()
        model(input_ids=ids, attention_mask=mask, labels=ids % 2).loss.backward()
        assert set(dispatch.what_ran().values()) == {ops}
        assert {"LoRA", *(["FP8 cast"] if base == "fp8" else [])} <= dispatch.ran.keys()
        gradients.append([p.grad for p in model.parameters() if p.requires_grad])
    assert max(map(relative_error, *gradients)) < (1e-2 if base in ("int8", "fp8") else 1e-4)


def fall_backs():
    from genomic_hf.ops.triton import pointwise as kernels
    from genomic_hf.ops.triton import probes

    x, angles = torch.randn(1, 3, 2, 8), torch.ones(1, 3, 1, 4)
    dispatch.has_kernels, probes.LENGTH = lambda device: True, 5
    with (
        patch.object(kernels, "_product_backward", lambda gate, up, gradient, gelu: (gate, up)),
        patch.object(kernels, "turn_heads", None),
    ):
        for y in (x, x[..., :4]):
            assert torch.equal(
                fused.gate_product(y, y, True, "auto"), pointwise.gate_product(y, y, True)
            )
            fused.add_norm(
                y, None, torch.ones(y.shape[-1]), 1e-6, "auto"
            )  # The interpreter is slow.
        assert torch.equal(
            fused.rotate(x, angles, angles, "auto"), pointwise.rotate(x, angles, angles)
        )
    assert set(dispatch.what_ran().values()) == {"plain"}
    probes._SLOWEST = float("inf")
    sizes = {"LoRA": (32, 4, 2), "FP8 cast": (8,), "rotary": (1, 8), "gate": (9,), "norm": (9,)}
    sizes |= {"short filter": (4, 2, 7), "medium filter": (4, 2, 128), "long filter": (4, 4, 2)}
    with torch.inference_mode():
        assert all(dispatch.uses_kernel(name, "auto", x, *each) for name, each in sizes.items())


def steps_only(*argv):
    """Calibration and the test would take the interpreter many minutes."""
    from genomic_hf.training.job import Job

    with_quick_tiles()
    ExonTrainer.fit_settings = lambda self: None
    Job.finish = lambda self, trainer: trainer.save_model()
    forked.command(*argv)


def compile_all(architecture):
    import triton
    from triton.backends.compiler import GPUTarget

    from genomic_hf.ops.triton import hyena_kernels, lora_kernels, norm, probes
    from genomic_hf.ops.triton import pointwise as kernels

    target, launch, shared = GPUTarget("cuda", architecture, 32), triton.JITFunction.run, {}
    absent_gpu = {"get_current_target": lambda: target, "get_current_device": lambda: 0}
    triton.runtime.driver.set_active(
        types.SimpleNamespace(**absent_gpu, get_current_stream=lambda _: 0)
    )

    def compile_only(self, *arguments, **options):
        kernel = launch(self, *arguments, **options | {"warmup": True})
        shared[kernel.name] = max(shared.get(kernel.name, 0), kernel.metadata.shared)

    triton.JITFunction.run, probes.LENGTH = compile_only, 16
    cases = [("norm", 4096), ("gate", 11264), ("rotary", 32, 128), ("FP8 cast", 4096)]
    cases += [("short filter", 4096, 256, 7), ("long filter", 4096, 4096, 16)]
    cases = [(torch.bfloat16, *case) for case in cases]
    # Those that use shared memory, at their largest too, on the GPU that has the least.
    cases += [
        (torch.bfloat16, "medium filter", 4096, 256, 128),
        (torch.bfloat16, "LoRA", 512, 16, 3),
    ]
    if architecture == 86:
        cases += [(torch.bfloat16, "LoRA", 512, 64, 1), (torch.float32, "LoRA", 512, 16, 2)]
        cases += [
            (torch.bfloat16, "medium filter", 64, 2, 128),
            (torch.float32, "medium filter", 32, 2, 128),
        ]
    for dtype, name, *sizes in cases:
        probe = probes.probe_for(name, torch.device("cpu"), dtype, *sizes)
        probes._results(probe.fast, probe.inputs)
    every = {
        name
        for module in (hyena_kernels, lora_kernels, norm, kernels)
        for name, value in vars(module).items()
        if isinstance(value, triton.JITFunction) and not name.startswith("_")
    }
    assert shared.keys() == every
    assert max(shared.values()) <= {80: 163, 86: 99, 89: 99, 90: 227}[architecture] * 1024, shared


def beyond_2_to_the_31():
    """The last batch row, which lies past 2^31 values, gives what it gives alone."""
    draw = drawing("cuda", torch.bfloat16)
    row, own, weight = (
        draw(1, 8192, 3 * 4096),
        Filters(draw(3, 4096, 3), draw(256, 7)),
        draw(3 * 4096),
    )
    for function in (
        lambda x: fused.hyena(x, own, "triton"),
        lambda x: fused.add_norm(x, None, weight, 1e-6, "triton")[1],
        lambda x: fused.gate_product(x, x, True, "triton"),
    ):
        assert torch.equal(function(row.repeat(22, 1, 1))[-1:], function(row))


def native_fp8():
    if torch.cuda.get_device_capability() not in ((8, 9), (9, 0)):
        with pytest.raises(InputError, match="not available"):
            fp8.choose_fp8_backend("native", torch.device("cuda"))
        return
    draw = drawing("cuda", torch.bfloat16)
    for rows, width in ((512, 1920), (333, 1920), (1024, 4096)):
        operands = draw(1, rows, width), draw(3 * width, width) / 8, (56.0, 300.0)
        native, emulated = (fp8.fp8_linear(*operands, name) for name in ("native", "emulated"))
        assert (native == emulated).float().mean() > 0.999
