"""The promises about false alarms and far values, on tables with ties, categories and gaps."""

from dataclasses import replace
from itertools import cycle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ocad import AnomalyClassifier
from ocad.data import UserTable
from ocad.data.base.splits import originals
from ocad.models import NetworkModel
from ocad.models.catalogue import MODELS
from ocad.scoring.calibration import Calibration
from ocad.tables import Table
from ocad.training.fitting import remarks_on_threshold
from tests.making import flows

NETWORKS = [name for name, kind in MODELS.items() if issubclass(kind, NetworkModel)]
BRIEF = {"model_params": {"width": 16}, "data_params": {"epoch_steps": 10, "batch_size": 256}}
TRAINING_ROWS, NEW_ROWS = 3000, 2000


def fitted(model, rows, **settings):
    return AnomalyClassifier(model, trainer_params={"max_epochs": 2}, **BRIEF | settings).fit(rows).detector_


def words(generator, count, kinds):
    return generator.choice([f"k{code}" for code in range(kinds)], count, p=generator.dirichlet([2] * kinds))


def few_distinct_rows(generator, count):
    kinds = generator.integers(2, 12)
    distinct = pd.DataFrame({"size": generator.random(kinds), "kind": words(generator, kinds, 3)})
    return distinct.iloc[generator.choice(kinds, count, p=generator.dirichlet([2] * kinds))]


def one_column(generator, count):
    kinds = generator.integers(2, 8)
    return pd.DataFrame(
        {"kind": words(generator, count, kinds)} if kinds % 2 else {"size": generator.poisson(kinds, count)}
    )


def wide(generator, count):
    return pd.DataFrame(generator.normal(size=(count, 140))).add_prefix("x").rename(columns={"x0": "size"})


def heavy_ties(generator, count):
    size = np.where(generator.random(count) < 0.7, 0, generator.lognormal(size=count).round(1))
    return pd.DataFrame({"size": size, "tries": generator.poisson(0.3, count), "kind": words(generator, count, 4)})


def gaps(generator, count):
    numbers = pd.DataFrame(generator.normal(size=(count, 3)), columns=["size", "a", "b"])
    return numbers.assign(kind=words(generator, count, 40)).mask(generator.random((count, 4)) < 0.25)


SHAPES = [few_distinct_rows, one_column, wide, heavy_ties, gaps]
OWN_PATHS = ("graded", "cells")  # they alone see gaps and are not clipped, so they meet every shape
PAIRS = [(model, shape) for model in OWN_PATHS for shape in SHAPES]
PAIRS += zip([model for model in NETWORKS if model not in OWN_PATHS] * 2, cycle(SHAPES), strict=False)


@pytest.mark.parametrize(("model", "shape"), PAIRS)
def test_false_alarms_are_as_asked_and_what_is_new_is_never_among_the_more_normal_half(model, shape):
    generator = np.random.default_rng([NETWORKS.index(model), SHAPES.index(shape)])
    rows, fpr = shape(generator, TRAINING_ROWS + NEW_ROWS), generator.choice([0.02, 0.05, 0.1])
    detector, new = fitted(model, rows[:TRAINING_ROWS], fpr=fpr), rows[TRAINING_ROWS:]
    scores, calibrating = detector.score(new), len(detector.calibration.scores)
    above = int(fpr * (calibrating + 1))
    fewest, most = stats.betabinom(NEW_ROWS, above, calibrating + 1 - above).interval(0.9995)
    assert calibrating == pytest.approx(TRAINING_ROWS / 10, rel=0.1)
    assert detector.predict(new).sum() <= most
    assert np.sum(scores >= detector.calibration.scores[-above]) >= fewest  # with any that tie at the threshold
    for column, value in {"kind": "never seen", "size": 5 * rows.get("size", pd.Series(0)).abs().max() + 5}.items():
        if column in rows:
            assert detector.score(new[:200].assign(**{column: value})).min() >= np.median(scores)


@pytest.mark.parametrize("model", NETWORKS)
def test_a_new_category_is_flagged_where_training_rows_kept_bringing_none(model):
    rows = pd.DataFrame({"task": words(np.random.default_rng(0), 1500, 3)})
    assert fitted(model, rows).predict({"task": "Log clear"}).all()


def test_of_four_distinct_rows_none_is_flagged_and_a_new_pairing_is():
    distinct = pd.DataFrame({"action": ["list", "read", "read", "write"], "result": ["yes", "no", "yes", "yes"]})
    detector = (
        AnomalyClassifier().fit(distinct.sample(1500, replace=True, weights=[3, 2, 6, 4], random_state=0)).detector_
    )
    assert not detector.predict(distinct).any()
    assert detector.predict({"action": "write", "result": "no"}).all()


def test_real_flows_that_repeat_are_split_like_any_others(real):
    data = UserTable(train=real("logs/server/2024-04-20"), holdout=0.0)
    rows, names = data.train.rows.spread(3500), data.encoder.names
    assert rows.whole().batch.to_pandas().duplicated(names).mean() > 0.1
    assert originals(rows, names).tolist() == list(range(len(rows)))


@pytest.mark.parametrize(("copied", "times"), [(1000, 2), (300, 2), (50, 10), (60, 5)])
def test_copies_of_some_or_all_rows_are_found(copied, times):
    distinct = pd.DataFrame(np.random.default_rng(0).random((1000 if copied != 60 else 60, 3)), columns=list("abc"))
    rows = pd.concat([distinct, *[distinct[:copied]] * (times - 1)])
    assert originals(Table.of(rows).rows(), list(rows)).tolist() == list(rows.index)


def test_a_wide_table_flags_its_own_rows_as_often_as_new_ones():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 500))).add_prefix("x")
    detector = fitted("graded", rows[:1500])
    own, new = (detector.predict(part).mean() for part in (rows[:1500], rows[1500:]))
    assert own == pytest.approx(new, abs=0.03)


@pytest.mark.parametrize("tied", [0.0, -1.25, 300.0])
def test_rows_that_tie_at_the_threshold_stay_unflagged_under_other_rounding(tied):
    calibration = Calibration(tied + np.r_[[-1.0] * 950, [0.0] * 45, [0.01] * 5], 0.01)
    scores = tied + np.array([-1, 0, 0.01])
    for rounded in (scores + 3e-8, scores - 3e-8, scores * (1 + 1e-6)):
        assert calibration.flags(rounded).tolist() == [False, False, True]
        assert calibration.p_values(rounded).tolist() == [1, 51 / 1001, 6 / 1001]
    assert replace(calibration, scores=np.arange(999.0)).threshold == 989  # which nothing ties with


def test_a_window_that_sets_the_threshold_far_too_high_is_named(caplog):
    times = pd.date_range("2026-03-02", periods=600, freq="5min")
    log = pd.DataFrame({"time": times, "latency": np.random.default_rng(0).normal(45, 2, 600).round(2)})
    settings = {"fpr": 0.01, "data_params": {"window": "30m"}}
    AnomalyClassifier(**settings).fit(log)
    assert "The threshold is" not in caplog.text
    detector = AnomalyClassifier(**settings).fit(pd.concat([log, log[540:546]])).detector_
    assert "because of the window at 2026-03-03T21:00:00" in caplog.text
    scores = [detector.score(log[:6].assign(latency=log.latency * factor))[0] for factor in (2, 4, 20, 1000)]
    assert (np.diff(scores) > 1).all()


def test_no_row_is_blamed_for_a_threshold_that_a_tied_group_sets(detector):
    tied = replace(detector, calibration=Calibration(np.r_[[0.0] * 197, 1, 2, 3], 0.05))
    assert remarks_on_threshold(tied, Table.of(flows(200)).rows()) == []
