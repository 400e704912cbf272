"""DTE and Deep SAD."""

import math

import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from ocad.data import Adbench, Batch
from ocad.evaluation.results import Results
from ocad.models.deep_sad import DeepSad
from ocad.models.dte import Dte
from ocad.networks.diffusion import DiffusionTime, noise_deviations
from ocad.training import Loop, fit
from tests.making import Frames, pairs


def test_the_noise_grows_as_in_a_linear_schedule():
    betas = [1e-4 + (1e-2 - 1e-4) * step / 399 for step in range(400)]
    expected = [math.sqrt(1 - math.prod(1 - beta for beta in betas[:end])) for end in (1, 100, 400)]
    assert noise_deviations(400)[[0, 99, 399]].tolist() == pytest.approx(expected, rel=1e-3)


def test_dtes_score_is_the_log_odds_of_the_mean_bin_and_does_not_tie_at_the_last():
    torch.manual_seed(0)
    network, rows = DiffusionTime([3, 16, 16, 7], dropout=0.5).eval(), 5 * torch.randn(50, 3)
    mean_bin = network.classify(rows).softmax(dim=1) @ torch.arange(7.0)
    torch.testing.assert_close(6 * network.anomaly_score(rows).sigmoid(), mean_bin)
    network.classify[-1].bias.data[-1] += 100
    assert len(network.anomaly_score(rows).unique()) == 50


def test_dte_comes_near_its_published_auroc_on_a_real_table(real):
    """0.978, as de Melo Costa and others give it."""
    data = Adbench(name="40_vowels", root=real("adbench"), protocol="published")
    detector = fit(Dte(guard=False), data, Loop(max_epochs=3)).detector
    assert Results.of(detector, data.test).metrics["auroc"] > 0.978 - 0.03


def test_deep_sads_loss_is_the_mean_of_distances_and_of_eta_over_them():
    model = DeepSad(eta=3.0)
    model.prepare(Frames(pairs(100)))
    model.normal_weight, features = 3 / 4, torch.rand(4, 3)
    batch = Batch(features, torch.tensor([1.0, 1, 1, -1]), torch.tensor([1 / 3, 1 / 3, 1 / 3, 1]), torch.arange(4))
    distances = model.network.anomaly_score(features)
    torch.testing.assert_close(model.pull(batch), (distances[:3].sum() + 3 / (distances[3] + 1e-6)) / 4)


def test_deep_sad_finds_the_kind_that_it_knows_only_if_it_knows_some():
    def table(seed):
        return pd.concat([pairs(1000, seed).assign(kind="normal"), pairs(200, seed + 1, 0.5).assign(kind="apart")])

    def auroc(known):
        data, test = Frames(table(0), known=known, seen=["known"]), table(2)
        return roc_auc_score(test.kind == "apart", fit(DeepSad(), data, Loop(max_epochs=4)).detector.score(test))

    assert auroc(20) > 0.95
    assert auroc(20) > auroc(0)
