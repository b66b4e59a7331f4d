import pytest
import torch

from genomic_hf.ops.norm import normalize, normalize_naive


def test_epsilon_is_outside_the_root():
    assert normalize(torch.tensor([1.0, -7.0]), eps=5).tolist() == pytest.approx([0.1, -0.7])


@pytest.mark.parametrize("scale", [0, 1e-6, 1, 1e16])
def test_values_and_gradients_are_the_naive_ones(scale):
    torch.manual_seed(0)
    x, direction = (scale * torch.randn(2, 5, 16)).requires_grad_(), torch.randn(2, 5, 16)
    ours, naive = normalize(x), normalize_naive(x.double())
    torch.testing.assert_close(ours, naive.float())
    gradients = [torch.autograd.grad(y, x, direction)[0] * (scale + 1e-6) for y in (ours, naive)]
    torch.testing.assert_close(*gradients)
