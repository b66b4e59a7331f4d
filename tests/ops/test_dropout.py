import pytest
import torch

from genomic_hf.ops.dropout import dropout_linear


def mask_of(seed, rows=4000, p=0.1):
    torch.manual_seed(seed)
    return dropout_linear(torch.ones(rows, 16), torch.eye(16), p)


def test_it_drops_the_share_asked_for_and_scales_the_rest():
    mask = mask_of(0)
    assert mask.unique().tolist() == pytest.approx([0, 1 / 0.9])
    assert (mask == 0).float().mean(0).tolist() == pytest.approx([0.1] * 16, abs=0.02)


def test_masks_follow_the_seed_and_are_independent():
    first, second = mask_of(0), mask_of(1)
    mask_of(2, rows=100_000)  # The pool grows.
    assert torch.equal(mask_of(0), first)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(0.01, abs=0.003)


def test_values_and_gradients_are_those_of_the_masked_product():
    x, weight = torch.randn(50, 16, requires_grad=True), torch.randn(4, 16, requires_grad=True)
    naive = (x * mask_of(3, rows=50)) @ weight.T
    torch.manual_seed(3)
    ours, direction = dropout_linear(x, weight, 0.1), torch.randn(50, 4)
    torch.testing.assert_close(ours, naive)
    gradients = [torch.autograd.grad(y, (x, weight), direction) for y in (ours, naive)]
    torch.testing.assert_close(*gradients)
