"""NAB's score, against values worked out from its paper, and the figures of the other series."""

from math import exp

import numpy as np
import pandas as pd
import pytest

from benchmarks.logs.bench import Bench
from benchmarks.logs.nab import Judged, best_threshold, standard_score
from benchmarks.logs.series import Case, by_ocad, cases, figures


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


def test_a_false_alarm_is_over_30_rows_from_any_incident_and_each_incident_counts_once():
    labels, flags = np.zeros(200, bool), np.zeros(200, int)
    labels[[50, 51, 52, 120]], flags[[19, 20, 51, 52, 82, 83]] = True, 1
    case = Case("cloud", "a", "development", pd.DataFrame(), pd.DataFrame(), labels)
    found = figures(case, pd.DataFrame({"score": labels * 1.0, "anomaly": flags}))
    assert found["false_alarms"] == pytest.approx(2 / (200 - 63 - 61))
    assert (found["precision"], found["alerted"], found["incidents"]) == (1, 1, 2)


def test_real_series_keep_the_false_alarm_rate_and_get_alerts(real):
    bench = Bench(real("series").parent, ("development",))
    hourly = [case for case in cases(bench) if case.collection == "cloud" and len(case.later) < 1000]
    found = pd.DataFrame([figures(case, by_ocad(bench, case)) for case in hourly[::2]])
    assert found.false_alarms.mean() <= 0.02
    assert found.alerted.sum() > found.incidents.sum() / 2
