import numpy as np
import pytest
import torch
from samples import relative_error

from genomic_hf.ops import hyena as hyena_module
from genomic_hf.ops.fir import fir, fir_naive
from genomic_hf.ops.hyena import Filters, hyena, hyena_naive
from genomic_hf.ops.modal import modal, modal_naive, modal_state, modal_steps

AROUND_CHUNKS = [1, 2, 6, 63, 64, 65, 127, 128, 129, 191, 192, 193, 255, 256, 257, 321]


def noise(*shape):
    return torch.randn(shape, dtype=torch.float64)


def poles(channels):
    return -(10 ** (-3 * torch.rand(channels, 16, dtype=torch.float64)))


def assert_same_with_gradients(fast, naive, inputs):
    wanted = [tensor for tensor in inputs if tensor is not None and tensor.requires_grad]
    ours, reference = fast(*inputs), naive(*inputs)
    direction = torch.randn_like(reference)
    torch.testing.assert_close(ours, reference)
    torch.testing.assert_close(
        torch.autograd.grad(ours, wanted, direction),
        torch.autograd.grad(reference, wanted, direction),
    )


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_the_naive_filter_is_numpys_convolution():
    x, taps = noise(1, 20, 4), noise(2, 7)
    expected = [np.convolve(x[0, :, channel], taps[channel // 2])[:20] for channel in range(4)]
    np.testing.assert_allclose(fir_naive(x, taps)[0].T, expected)


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize(("taps", "as_on_a_gpu"), [(3, False), (7, False), (7, True), (128, False)])
def test_fir(taps, as_on_a_gpu, trainable, monkeypatch):
    if as_on_a_gpu:
        monkeypatch.setattr("genomic_hf.ops.fir.CONVOLVING_DEVICES", set())
    for length in AROUND_CHUNKS:
        inputs = noise(2, length, 6).requires_grad_(), noise(3, taps).requires_grad_(trainable)
        assert_same_with_gradients(fir, fir_naive, inputs)


@pytest.mark.parametrize("trainable", [False, True])
def test_modal(trainable):
    for length in AROUND_CHUNKS:
        filters = (tensor.requires_grad_(trainable) for tensor in (poles(3), noise(3, 16)))
        assert_same_with_gradients(
            modal, modal_naive, (noise(2, length, 3).requires_grad_(), *filters)
        )


@pytest.mark.parametrize("cut", [1, 63, 64, 130])
def test_the_recurrence_continues_the_convolution(cut):
    x, log_poles, residues = noise(2, 140, 3), poles(3), noise(3, 16)
    rest, _ = modal_steps(x[:, cut:], log_poles, residues, modal_state(x[:, :cut], log_poles))
    torch.testing.assert_close(rest, modal_naive(x, log_poles, residues)[:, cut:])


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize("kind", ["short", "medium", "long"])
def test_hyena_in_several_tiles(kind, trainable, monkeypatch):
    monkeypatch.setattr(hyena_module, "CPU_TILE", 1)
    inner = {
        "short": (noise(24, 7), None, None, None),
        "medium": (noise(24, 128), None, None, noise(72)),
        "long": (None, poles(72), noise(72, 16), noise(72)),
    }[kind]
    filters = [t if t is None else t.requires_grad_(trainable) for t in (noise(3, 72, 3), *inner)]
    for length in (1, 63, 64, 65, 127, 128, 129, 257):
        assert_same_with_gradients(
            lambda x, *rest: hyena(x, Filters(*rest)),
            lambda x, *rest: hyena_naive(x, Filters(*rest)),
            (noise(2, length, 216).requires_grad_(), *filters),
        )


def test_bfloat16_signals_are_filtered_with_float32_modes():
    x, log_poles, residues = noise(1, 500, 8).bfloat16(), poles(8), noise(8, 16)
    ours = modal(x, log_poles.float(), residues.float())
    assert ours.dtype == torch.bfloat16
    assert relative_error(ours, modal_naive(x.double(), log_poles, residues)) < 2**-8
