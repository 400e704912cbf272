"""Tables on which a detector once missed the obvious, or flagged everything."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from ocad import AnomalyClassifier
from ocad.data.base.splits import originals
from ocad.tables import Table

BRIEF = {"model_params": {"width": 32}, "data_params": {"epoch_steps": 20}, "trainer_params": {"max_epochs": 2}}


def fitted(model, rows, **settings):
    return AnomalyClassifier(model, **BRIEF | settings).fit(rows).detector_


def machines(count, seed):
    generator = np.random.default_rng(seed)
    return pd.DataFrame({"load": generator.normal(50, 5, count).round(2), "size": generator.uniform(100, 1500, count)})


@pytest.mark.parametrize("model", ["theory", "graded", "cells", "geometric", "ns_nn", "deep_svdd"])
@pytest.mark.parametrize("size", [4300, -2700])
def test_a_value_two_ranges_out_is_flagged(model, size):
    assert fitted(model, machines(400, 0)).predict(machines(100, 1).assign(size=size)).all()


def test_many_categories_do_not_drown_a_far_value():
    def rows(count, seed):
        codes = np.random.default_rng(seed).integers(100, size=(3, count))
        return machines(count, seed).assign(**{f"c{n}": [f"k{code}" for code in each] for n, each in enumerate(codes)})

    assert fitted("graded", rows(2000, 0)).predict(rows(100, 1).assign(load=300)).all()


def test_rows_beyond_the_range_keep_their_scores_once_they_are_the_normal_ones():
    detector, moved = fitted("theory", machines(400, 0)), machines(200, 1).assign(size=lambda rows: rows["size"] + 9000)
    assert detector.calibrate(moved).predict(moved).mean() == pytest.approx(0.05, abs=0.011)


@pytest.mark.parametrize("model", ["theory", "graded"])
@pytest.mark.parametrize("wild", [1e39, -9.99e37, 1e300, -(2.0**63)])
def test_a_few_huge_cells_are_named_and_blind_nothing(model, wild, caplog):
    rows = machines(400, 0)
    rows.loc[10:14, "load"] = wild
    scores = fitted(model, rows).score(pd.concat([machines(100, 1), machines(20, 2).assign(load=500)]))
    assert roc_auc_score([0] * 100 + [1] * 20, scores) == pytest.approx(1)
    assert f"column load: {wild:.3g} in data row 11," in caplog.text


def test_real_values_beside_rounding_noise_keep_their_range():
    rows = machines(400, 0).assign(size=lambda rows: np.where(rows.index % 20, rows["size"] * 1e-20, 272))
    assert fitted("theory", rows).encoder.columns[1].high == 272


def test_a_heavy_tail_keeps_its_range(caplog):
    rows = machines(400, 0).assign(size=np.random.default_rng(0).lognormal(5, 6, 400))
    assert fitted("theory", rows).encoder.columns[1].high > 1e7
    assert "million" not in caplog.text


@pytest.mark.parametrize("split", ["random", "ordered"])
@pytest.mark.parametrize(("model", "settings"), [("graded", {}), ("knn", {"model_params": {}})])
def test_copies_of_rows_do_not_fool_the_calibration(model, settings, split):
    def rows(seed):
        return pd.concat([machines(400, seed)] * 5).assign(id=range(2000))

    settings = settings | {"data_params": {"split": split, "epoch_steps": 5}}
    detectors = (fitted(model, rows(seed), **settings, random_state=seed) for seed in range(6))
    assert np.mean([each.predict(machines(1000, 9)).mean() for each in detectors]) == pytest.approx(0.05, abs=0.03)


def test_repeats_that_new_rows_will_repeat_are_no_copies():
    coarse = pd.DataFrame(np.random.default_rng(0).integers(6, size=(2000, 4)), columns=list("abcd"))
    heartbeat = pd.concat([machines(900, 0), machines(1, 1).loc[[0] * 100]])
    for rows in (coarse, heartbeat):
        assert originals(Table.of(rows).rows(), list(rows)).tolist() == list(range(len(rows)))


def test_lof_does_not_rank_the_neighbours_of_a_repeated_value_first():
    def levels(count, seed):
        generator = np.random.default_rng(seed)
        return pd.DataFrame({"level": np.where(generator.random(count) < 0.3, 5, generator.normal(5, 0.5, count))})

    scores = fitted("lof", levels(2000, 0), model_params={}).score(pd.concat([levels(1000, 1), levels(20, 2) + 9]))
    assert average_precision_score([0] * 1000 + [1] * 20, scores) == pytest.approx(1)
