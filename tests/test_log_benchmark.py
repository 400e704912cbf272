"""NAB's score, against values worked out from its paper."""

from math import exp

import numpy as np
import pytest

from benchmarks.logs.nab import Judged, best_threshold, standard_score


def series(**alerts):
    urgency = np.zeros(1000)
    for row, value in alerts.items():
        urgency[int(row[1:])] = value
    return [Judged(urgency, [(100, 199)])]


def test_no_alert_gives_0_and_one_at_the_start_of_the_window_100():
    assert standard_score(series(), 1) == 0
    assert standard_score(series(r100=1, r150=1), 1) == pytest.approx(100)


def test_a_later_alert_earns_less_and_a_false_one_costs():
    halfway = (2 / (1 + exp(-2.5)) - 1) / (2 / (1 + exp(-5)) - 1)
    assert standard_score(series(r150=1, r20=1, r900=1), 1) == pytest.approx(50 * (1 + halfway - 0.22))


def test_the_best_threshold_leaves_out_the_weaker_false_alerts():
    assert best_threshold(series(r20=1, r120=2, r130=0.5)) == 2
