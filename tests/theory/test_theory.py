import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from ocad.data.synthetic import Synthetic
from ocad.evaluation.measures import open_space
from ocad.models.theory import TheoryClassifier
from ocad.networks import Network
from ocad.scoring.calibration import Calibration
from ocad.scoring.scorer import Scorer
from ocad.theory import bounds
from ocad.theory.densities import SHAPES, Density, checker, ramp
from ocad.training import Loop, fit


def test_definition_1_by_hand():
    size = bounds.hypothesis_space(d=2, alpha=1, cells=8, m=5, tau=0.1)
    assert (size.hidden_layers, size.width) == (8 + 10 * 2, 6 * 3 * 8)
    assert 10**size.log10_parameters == pytest.approx(141 * 4**5 * 8 * 11)


def test_theorem_1_by_hand():
    # n / log(n)^4 = 27.45, whose 2/5th power is 3.76, so N = 4 and m = 1.5 * 2.
    assert bounds.network_size(10**6, d=2, s=0.75) == bounds.hypothesis_space(2, 1, 4, 3, tau=3e-6)
    assert (bounds.excess_risk_exponent(2, 1, 1), bounds.level_set_exponent(2, 1, 1)) == (0.4, 0.2)
    assert bounds.rate(10**6, 0.4) == pytest.approx(1 / 3.762, rel=1e-3)


@pytest.mark.parametrize(
    ("synthetic", "s", "inside"),
    [(100, 0.5, True), (25, 0.8, True), (20, 0.8, False), (99, 0.5, False), (3000, 0.5, False), (100, 0.4, False)],
)
def test_leaving_the_theorems_range_is_noticed(synthetic, s, inside):
    assert bool(bounds.outside_theorem(100, synthetic, s)) != inside


def test_one_hyperplane_or_margin_has_the_known_vc_dimension():
    assert bounds.hyperplane_vc_bounds(5, 1) == (11, 11)
    assert bounds.margin_vc_bounds(5, 1) == (13, 15)


@pytest.mark.parametrize("shape", SHAPES.values())
def test_a_density_integrates_to_one_and_its_sample_follows_it(shape):
    density = Density(shape, 3)
    heights = shape(density.points)
    assert heights.mean() == pytest.approx(1, abs=1e-3)
    inside = density.level_set(density.sample(20_000, np.random.default_rng(0))).mean()
    assert inside == pytest.approx((heights * (heights > 1)).mean(), abs=0.01)


def test_risks_and_errors_match_their_closed_forms():
    assert Density(checker, 2).bayes_risk == pytest.approx(0.5 - (2 / math.pi) ** 2 / 4, abs=1e-4)
    density = Density(ramp, 2)
    shifted = density.points[:, 0] > 0.7
    assert (density.bayes_risk, density.level_set_error(shifted)) == pytest.approx((3 / 8, 0.2), abs=1e-4)
    assert density.risk(shifted) == pytest.approx((0.7**2 + 0.3) / 2, abs=1e-4)


def test_a_closed_regions_share_falls_with_the_boxs_volume():
    class Disc(Network):
        def anomaly_score(self, features):
            return torch.linalg.vector_norm(features - 0.5, dim=1)

    threshold = Calibration(np.linspace(0.4999, 0.5, 100), 0.05)
    detector = SimpleNamespace(encoder=SimpleNamespace(width=2), scorer=Scorer(Disc(), False), calibration=threshold)
    shares = open_space(detector, None)
    assert [shares["open_space_1"], shares["open_space_4"]] == pytest.approx([math.pi / 4, math.pi / 64], abs=0.004)


def test_the_level_set_error_at_least_halves_from_256_rows_to_16384():
    def error(rows):
        data = Synthetic(max_rows=rows, resample=False)
        assert len(data.normal.fit) == rows
        detector = fit(TheoryClassifier(width=128, guard=False), data, Loop(warmup_steps=300, max_epochs=400)).detector
        return data.measure(detector)["level_set_error"]

    assert error(16_384) <= error(256) / 2  # it falls to between 0.33 and 0.38 of that, over three seeds
