import pytest
import torch
from samples import relative_error

from genomic_hf.common.errors import InputError
from genomic_hf.ops import fp8

SCALES = (56.0, 300.0)


def operands(rows=32, width=64):
    torch.manual_seed(0)
    return torch.randn(1, rows, width), torch.randn(3 * width, width) / 8


def test_emulation_is_the_product_of_the_rounded_operands():
    x, weight = operands()
    rounded = [
        (t * scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() / scale
        for t, scale in zip((x, weight), SCALES, strict=True)
    ]
    ours = fp8.fp8_linear(x, weight, SCALES, "emulated")
    assert relative_error(ours, rounded[0] @ rounded[1].T) < 4e-3
    assert relative_error(ours, x @ weight.T) > 2e-2


def test_the_gradient_passes_straight_through():
    x, weight = (tensor.requires_grad_() for tensor in operands())
    direction = torch.randn(1, 32, 192)
    ours = torch.autograd.grad(
        fp8.fp8_linear(x, weight, SCALES, "emulated"), (x, weight), direction
    )
    torch.testing.assert_close(ours, torch.autograd.grad(x @ weight.T, (x, weight), direction))


def test_with_no_backend_it_refuses_unless_switched_off(monkeypatch):
    monkeypatch.setattr(fp8, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"Hopper or Ada.*fp8.*7B.*--fp8 off"):
        fp8.choose_fp8_backend("auto", torch.device("cpu"))
    assert fp8.choose_fp8_backend("off", torch.device("cpu")) == "off"
