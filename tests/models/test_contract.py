"""What every model must do."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from ocad import Detector, InputError
from ocad.models import NetworkModel
from ocad.models.catalogue import MODELS
from ocad.models.graded import PIECES
from ocad.training import Loop, fit
from tests.making import Frames, flows, labelled_flows, pairs

CASES = [
    *((name, {}, {}) for name in MODELS),
    ("pyod", {"name": "KNN"}, {}),
    ("deep_sad", {}, {"seen": ["long"], "known": 10}),
    ("dte", {"guard": False}, {"protocol": "published"}),
    *((name, {}, {"seen": ["long"], "anomaly_ratio": 1}) for name in ("theory", "geometric", "graded", "cells", "svm")),
    ("theory", {"tau": 1.0, "activation": "relu", "guard": False}, {}),
    ("geometric", {"margins": 5, "bump": "tanh", "learn_centres": True, "guard": False}, {}),
    ("geometric", {"loss": "published", "standardise": "all"}, {"seen": ["long"]}),
    ("graded", {"guard": False}, {}),
    ("isolation_forest", {"fit_on": "all", "max_rows": 200}, {}),
]


def fitted(name, settings, data, rows):
    kind = MODELS[name]
    small = {"width": 24} if issubclass(kind, NetworkModel) else {}
    data = Frames(rows, **{"batch_size": 128, "epoch_steps": 25} | data)
    return fit(kind(**small | settings), data, Loop(max_epochs=4)).detector


@pytest.mark.parametrize(("name", "settings", "data"), CASES, ids=[f"{a}{[*b, *c]}" for a, b, c in CASES])
def test_a_model_trains_saves_loads_and_scores_any_row(name, settings, data, tmp_path):
    detector, test = fitted(name, settings, data, labelled_flows()), labelled_flows(seed=1)[:440]
    scores = detector.score(test)
    assert roc_auc_score(test.kind == "long", scores) > 0.8
    np.testing.assert_allclose(detector.score(test[5:6]), scores[5:6], rtol=1e-5)
    extremes = [1.7e308, -1.7e308, 1e39, 1e-300]
    assert np.isfinite(detector.score(flows(4).assign(bytes=extremes, duration=extremes[::-1], service="new"))).all()
    if issubclass(MODELS[name], NetworkModel):
        detector.save(tmp_path / "detector")
        loaded = Detector.load(tmp_path / "detector")
        np.testing.assert_array_equal(loaded.score(test), scores)
        assert loaded.threshold == detector.threshold
        assert (
            loaded.blame(loaded.references[:, :3] * [[9], [1], [1], [1], [1]]).shares.argmax(axis=1).tolist() == [0] * 3
        )
    else:
        with pytest.raises(InputError, match="cannot be saved"):
            detector.save(tmp_path / "detector")


@pytest.mark.parametrize("name", [name for name, kind in MODELS.items() if issubclass(kind, NetworkModel)])
def test_a_network_learns_what_neither_the_guard_nor_its_first_weights_know(name):
    """Each column of an anomaly is in range, and only their relation is broken."""
    only_cells = dict.fromkeys(PIECES, 0) | {"cells": 1.55}
    only_network = {
        "graded": {"pieces": only_cells},
        "deep_svdd": {"pretrain": 0},
        "deep_sad": {"pretrain": 0},
        "dte": {"learning_rate": 1e-2, "dropout": 0},  # its own are for five times the width
    }.get(name, {})

    def trained(epochs, **settings):
        data = Frames(pairs(2000), batch_size=128, epoch_steps=100)
        return fit(MODELS[name](width=48, **only_network | settings), data, Loop(max_epochs=epochs))

    learnt, frozen = trained(6), trained(1, learning_rate=1e-30)
    assert learnt.history[-1]["val_loss"] < 0.9 * frozen.history[-1]["val_loss"]
    if name not in ("deep_svdd", "deep_sad"):  # they see no anomaly here, and draw these toward their centre as well
        scores = learnt.detector.score(pd.concat([pairs(300, seed=1), pairs(300, seed=2, shift=0.5)]))
        assert roc_auc_score([0] * 300 + [1] * 300, scores) > 0.95


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("rows", [flows(3), flows(1).loc[[0] * 30]], ids=["three rows", "identical rows"])
def test_a_degenerate_table_gives_finite_scores(name, rows):
    scores = fitted(name, {}, {"epoch_steps": 2}, rows).score(flows(5))
    assert (np.abs(scores) < 1e30).all()
