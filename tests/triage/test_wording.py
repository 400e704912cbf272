"""What the page and the closing lines say of figures."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ocad.encoding import Column
from ocad.scoring.reasons import Reason
from ocad.triage.page.chance import are_many
from ocad.triage.page.charts import Axis
from ocad.triage.page.findings import _is_trivial
from ocad.triage.tally import Overview
from tests.making import readings
from tests.watch.logs import barely_trained


def test_a_drift_is_told_in_the_sensors_own_units(ocad):
    def sensor(rows):
        return rows.assign(value=(1013 + rows.value / 100).round(4))

    training, later = sensor(readings(1000)), sensor(readings(500, seed=2, start="2025-03-08"))
    barely_trained(training, time="time").save("sensor.safetensors")
    later.assign(value=later.value + 0.2).to_csv("later.csv", index=False)
    keys = ["detector=sensor.safetensors", "input=later.csv", "adapt=false", "output=out.csv", "report=page.html"]
    said = ocad("score", *keys).succeeded().err
    value, expected = map(float, re.search(r"value is higher: .*typically ([\d.]+), where ([\d.]+)", said).groups())
    assert (value, expected) == pytest.approx((later.value.median() + 0.2, later.value.median()), abs=0.06)
    assert "against usual" not in said + Path("page.html").read_text()


@pytest.mark.parametrize(("alerts", "expected", "is_many"), [(507, 226, True), (260, 226, False), (2, 0.3, False)])
def test_far_more_alerts_than_expected_are_never_as_it_should_be(alerts, expected, is_many):
    assert are_many(Overview("", alerts, expected, [], False, [], "")) == is_many


@pytest.mark.parametrize(("value", "is_trivial"), [("37", True), ("70", False), ("34", False)])
def test_a_number_that_hardly_differs_from_the_similar_rows_is_no_reason(value, is_trivial):
    column, reason = Column("expenses", "numeric", low=35, high=100), Reason("expenses", "expenses", value, "35", "", 1)
    assert _is_trivial(reason, column, np.arange(35.0, 101)) == is_trivial


def test_ticks_follow_the_zones_clocks_when_they_change():
    start = pd.Timestamp("2025-03-28", tz="Europe/Berlin").value // 1000
    ticks = Axis(start, 95 * 3600 * 10**6, "Europe/Berlin").ticks
    assert [(round(place * 0.95), date) for place, _, date in ticks[2:]] == [
        (48, "2025-03-30"),
        (71, "2025-03-31"),
        (95, "2025-04-01"),
    ]
