"""One notice for each incident, and `adapt=true`."""

import numpy as np
import pandas as pd
import pytest

from ocad import Detector
from ocad.scoring.adaptation import LASTING
from tests.making import flows, readings
from tests.running import read_json, read_scores


@pytest.fixture
def score(series_file, tmp_path):
    def scored(count, *changes, adapt=False):
        """Each change is the rows from and to which the sensor reads so much more."""
        rows = readings(count, seed=1)
        for first, end, rise in changes:
            rows.loc[first : end - 1, "value"] += rise
        rows.to_csv(tmp_path / "later.csv", index=False)
        return pd.concat(Detector.load(series_file).score_file(tmp_path / "later.csv", adapt=adapt))

    return scored


def notices(found, first=0, end=None):
    return (first + np.flatnonzero(found.urgency[first:end])).tolist()


def test_an_incident_is_one_notice_until_it_gets_much_worse(score):
    found = score(600, (200, 400, 15), (300, 400, 60), (450, 460, 15))
    assert found.anomaly[200:400].all()
    assert notices(found, 200, 470) == [200, 300, 450]
    assert found.urgency[300] > found.urgency[200] > found.urgency[450] > 0
    assert not found.urgency[found.anomaly == 0].any()


def test_an_incident_that_creeps_up_gets_another_notice_although_no_step_is_a_leap(score):
    """It starts 10 deviations out, and gains one a row. So it is twelve times as bad after about 110 rows."""
    found = score(400, (200, 400, 12), *((row, 400, 1) for row in range(201, 400)))
    first, second = notices(found, 200)
    assert first == 200
    assert (2 ** found.urgency[second] - 1) / (2 ** found.urgency[first] - 1) == pytest.approx(12, rel=0.05)


def test_an_incident_that_creeps_past_the_one_before_it_gets_another_notice(score):
    """It starts milder than the first, so its own notice is hardly urgent."""
    found = score(300, (200, 210, 30), (240, 300, 25), *((row, 300, 1) for row in range(241, 300)))
    before, start, worse = notices(found, 200)
    assert (before, start) == (200, 240)
    assert found.urgency[start] < 0.1
    assert found.urgency[worse] == pytest.approx(found.urgency[before] + 1, abs=0.25)  # twice as bad


def test_urgency_is_on_the_scale_of_deviations_and_no_later_row_has_a_say(score):
    found = score(300, (200, 210, 34))
    assert found.urgency[200] == pytest.approx(np.log2(1 + 34 - 2.5), abs=0.2)  # the highest known is 2.5 out
    assert found.urgency[:205].tolist() == score(300, (200, 210, 34), (205, 300, 900)).urgency[:205].tolist()


def test_an_infinite_reading_is_most_urgent(score):
    found = score(300, (50, 51, 1000), (200, 201, np.inf))
    assert found.urgency[200] > found.urgency[50]


def test_with_adapt_a_lasting_shift_is_one_incident_and_then_normal(score):
    fixed, adapted = (score(1000, (100, 1000, 8), adapt=adapt) for adapt in (False, True))
    assert fixed.anomaly[100:].all()
    assert adapted.anomaly[100 : 100 + LASTING].all()
    assert adapted.anomaly[250:].mean() <= 0.02
    assert (adapted.p_value[250:] > 0.01).tolist() == (adapted.anomaly[250:] == 0).tolist()
    assert notices(adapted, 100, 250) == [100]


def test_with_adapt_anomalies_on_either_side_of_the_new_level_are_found(score):
    found = score(900, (100, 900, 8), (500, 520, 12), (700, 720, -58), adapt=True)
    assert found.anomaly[500:520].all()
    assert found.anomaly[700:720].all()
    assert found.urgency[[500, 700]].min() > 0.5


def test_a_loud_attack_is_not_learnt_even_if_it_is_long_and_comes_again(score):
    found = score(1400, (100, 500, 60), (1200, 1300, 60), adapt=True)
    assert found.anomaly[100:500].all()
    assert found.anomaly[1200:1300].all()
    assert found.urgency[1200] > 0


def test_a_slow_attack_is_learnt_as_the_docs_warn(score):
    creeping = [(row, 1500, 0.1) for row in range(100, 1500, 20)]
    assert score(1500, *creeping).anomaly[-300:].all()
    assert score(1500, *creeping, adapt=True).anomaly[-300:].mean() <= 0.05


def test_adapting_does_not_depend_on_where_chunks_end(score, monkeypatch):
    whole = score(500, (100, 500, 8), (400, 410, 9), adapt=True)
    monkeypatch.setattr("ocad.encoding.encoder._ENCODED_ROWS", 7)
    pd.testing.assert_frame_equal(score(500, (100, 500, 8), (400, 410, 9), adapt=True), whole)


def test_rows_without_a_time_have_no_urgency_and_cannot_adapt(ocad, detector_file):
    flows(20).to_csv("flows.csv", index=False)
    ocad("score", f"detector={detector_file}", "input=flows.csv", "output=out.csv").succeeded()
    assert "urgency" not in read_scores("out.csv")
    ocad("score", f"detector={detector_file}", "input=flows.csv", "adapt=true").refused("data.time")


def test_after_a_shift_of_level_the_advice_is_to_train_again_and_not_to_recalibrate(ocad, series_file):
    readings(600, seed=1, level=60).to_csv("shifted.csv", index=False)
    keys = [f"detector={series_file}", "input=shifted.csv"]
    advice = ocad("score", *keys).succeeded().err
    assert "adapt=true. Do not only recalibrate" in advice
    assert "ocad-calibrate" not in advice
    assert "moved to a new level, train again" in ocad("calibrate", *keys, "output=new.safetensors").succeeded().err
    ocad("score", *keys, "adapt=true", "summary=summary.json").succeeded()
    assert read_json("summary.json")["alerts"] < 150
