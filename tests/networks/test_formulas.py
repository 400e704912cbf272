import math

import pytest
import torch

from ocad.networks.perceptron import Perceptron, hard_tanh
from ocad.networks.separators import Geometric, Margins, published_loss, stable_loss, tanh_bump


def test_hard_tanh_follows_the_case_split_of_equation_12():
    assert hard_tanh(torch.tensor([-3, -0.5, -0.25, 0, 0.125, 0.5, 3]), 0.5).tolist() == [-1, -1, -0.5, 0, 0.25, 1, 1]


def test_depth_counts_the_output_layer():
    network = Perceptron(122, 500, 3, "leaky_relu", 0)
    assert sum(each.numel() for each in network.parameters()) == 123 * 500 + 501 * 500 + 501


def test_margins_sum_gaussian_bumps_and_peak_at_one():
    at_zero, at_middle = Margins(3, "gaussian", 0.5)(torch.tensor([0, 0.5])).tolist()
    assert at_middle == pytest.approx(1)
    assert at_zero == pytest.approx((1 + math.exp(-0.5) + math.exp(-2)) / (1 + 2 * math.exp(-0.5)))


def test_the_tanh_bump_has_a_gradient_at_its_centre():
    z = torch.tensor([0.0, 1.0], requires_grad=True)
    tanh_bump(z, 0.5).sum().backward()
    assert tanh_bump(z, 0.5).tolist() == pytest.approx([1, math.tanh(0.25)])
    assert z.grad.isfinite().all()


def test_the_distance_ranks_rows_that_the_published_output_ties():
    torch.manual_seed(0)
    rows, margins = 3 * torch.randn(50, 64), {"count": 2, "bump": "gaussian", "sigma": 0.5}
    assert len(Geometric(64, 64, 3, True, **margins).anomaly_score(rows).unique()) == 1
    assert len(Geometric(64, 64, 3, False, **margins).anomaly_score(rows).unique()) == 50


def test_both_losses_are_the_cross_entropy_near_the_boundary():
    surprise, is_normal = torch.tensor([0.7, 0.7]), torch.tensor([True, False])
    for loss in (published_loss, stable_loss):
        assert loss(surprise, is_normal).tolist() == pytest.approx([0.7, -math.log(1 - math.exp(-0.7))], rel=1e-5)


def test_only_the_stable_loss_pulls_in_normal_rows_that_all_start_far_out():
    surprise, is_normal = torch.tensor([100.0, 200, 300, 400, 500], requires_grad=True), torch.ones(5, dtype=torch.bool)
    published, stable = (
        torch.autograd.grad(loss(surprise, is_normal).sum(), surprise)[0] for loss in (published_loss, stable_loss)
    )
    assert not published.any()
    assert stable[[0, 1, 3, 4]].tolist() == [1, 1, 0, 0]
