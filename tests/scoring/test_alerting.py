"""The threshold that runs along, and one notice for each incident."""

import numpy as np
import pandas as pd
import pytest

from ocad import Detector
from ocad.features.history import Roster, Sequences
from ocad.scoring.alerting import Alerting, ScoredRows
from ocad.scoring.calibration import Calibration
from tests.making import flows, readings, train_on_series
from tests.running import read_json, read_scores


def verdicts(scores, trained, fpr=0.01, entities=None):
    """Of bare scores, a minute apart."""
    entities = np.zeros(len(scores), np.uint64) if entities is None else entities.astype(np.uint64)
    steps, none = pd.Series(entities).groupby(entities).cumcount().to_numpy(), np.zeros(len(scores))
    rows = ScoredRows(scores, np.arange(len(scores)), steps, steps / 1440, none, none > 0, none > 0, none > 0)
    return Alerting(Calibration(np.sort(trained), fpr), True, {}, Roster())(rows, Sequences(entities))


def draws(count, seed=0):
    return np.random.default_rng(seed).standard_normal(count)


@pytest.mark.parametrize("change", [lambda x: x, lambda x: 3 * x + 4, lambda x: x / 3 - 2], ids=["none", "up", "down"])
def test_p_values_come_to_mean_what_they_say_wherever_the_scores_have_moved(change):
    p_values = verdicts(change(draws(60_000, 1)), draws(2000)).p_values[10_000:]
    for rate in (0.01, 0.05, 0.5):
        assert np.mean(p_values <= rate) == pytest.approx(rate, rel=0.2)


def test_the_alerts_of_entities_that_never_come_back_count_too():
    flags = verdicts(1.5 * draws(40_000, 1), draws(2000), entities=np.arange(40_000)).flags
    assert flags[10_000:].mean() == pytest.approx(0.01, rel=0.3)


def test_an_attack_on_many_entities_at_once_does_not_raise_the_threshold_while_it_goes_on():
    scores = np.r_[draws(1000, 1), 4 + np.abs(draws(50 * 20, 2)) / 10]
    assert verdicts(scores, draws(2000), entities=np.arange(2000) % 50).flags[1000:].all()


def test_the_threshold_starts_where_training_left_it_and_reaches_a_rate_that_training_could_not():
    trained = draws(50)
    found = verdicts(np.r_[trained.max() + 1e-6, draws(30_000, 1)], trained, fpr=0.001)
    assert (found.flags[0], found.p_values[0]) == (True, 1 / 51)
    assert found.flags[5000:].mean() == pytest.approx(0.001, rel=0.4)


@pytest.fixture
def score(series_file):
    def scored(count, *changes, adapt=None):
        """Each change is the rows from and to which the sensor reads so much more."""
        rows = readings(count, seed=1)
        for first, end, rise in changes:
            rows.loc[first : end - 1, "value"] += rise
        return Detector.load(series_file).explain(rows, k=0, adapt=adapt)

    return scored


def notices(found, first=0, end=None):
    return (first + np.flatnonzero(found.urgency[first:end])).tolist()


def test_a_row_is_flagged_exactly_if_its_p_value_is_at_most_fpr(score):
    found = score(3000, (200, 260, 6))
    assert (found.p_value <= 0.01).tolist() == (found.anomaly == 1).tolist()


def test_an_incident_is_one_notice_until_it_gets_much_worse(score):
    found = score(600, (200, 400, 20), (300, 400, 300), (450, 460, 20))
    assert found.anomaly[200:400].all()
    first, worse, again = notices(found, 200, 451)
    assert (first, again) == (200, 450)
    assert 300 <= worse <= 302
    assert found.urgency[worse] > found.urgency[first] > found.urgency[again] > 0
    assert not found.urgency[found.anomaly == 0].any()


def test_an_incident_that_creeps_up_gets_another_notice_although_no_step_is_a_leap(score):
    found = score(400, (200, 400, 12), *((row, 400, 1) for row in range(201, 400)))
    assert notices(found, 200)[0] == 200
    assert 2 <= len(notices(found, 200)) <= 3


def test_urgency_grows_with_the_distance_from_known_values_and_no_later_row_has_a_say(score):
    found = score(300, (200, 210, 34))
    assert found.urgency[200] > score(300, (200, 210, 10)).urgency[200] > 1 > found.urgency[:200].max()
    assert found.urgency[:205].tolist() == score(300, (200, 210, 34), (205, 300, 900)).urgency[:205].tolist()


def test_an_infinite_reading_is_most_urgent_and_blinds_nothing(score):
    found = score(400, (50, 51, 1000), (200, 201, np.inf), (300, 301, 10))
    assert found.urgency[200] > found.urgency[50]
    assert found.anomaly[201:400].sum() <= 5
    assert found.anomaly[300] == 1


def test_a_lasting_shift_is_one_incident_and_then_normal_unless_adapt_is_false(score):
    fixed, adapted = (score(1500, (100, 1500, 8), adapt=adapt) for adapt in (False, None))
    assert fixed.anomaly[100:].all()
    assert adapted.anomaly[100:150].all()
    assert adapted.anomaly[300:].mean() <= 0.02
    assert notices(adapted, 100, 150) == [100]


def test_a_louder_change_takes_longer_to_become_normal(score):
    lengths = [score(900, (100, 900, rise)).anomaly[102:].to_numpy().argmin() for rise in (6, 12, 100)]
    assert 24 <= lengths[0] < lengths[1] / 2 < lengths[2] / 2 <= 255


def test_a_change_in_rows_that_are_hours_apart_is_learnt_within_days():
    rows = readings(900, every="1h")
    rows.loc[600:, "value"] += 500
    flags = train_on_series(rows[:500]).predict(rows[500:])
    assert flags[100:170].all()
    assert flags[180:].mean() <= 0.03


def test_anomalies_on_either_side_of_the_new_level_are_found(score):
    found = score(1200, (100, 1200, 8), (800, 820, 12), (1000, 1020, -58))
    assert found.anomaly[800:820].all()
    assert found.anomaly[1000:1020].all()
    assert found.urgency[[800, 1000]].min() > 0.5


def test_a_loud_attack_is_flagged_throughout_and_again_when_it_returns(score):
    found = score(1500, (100, 500, 60), (1200, 1300, 60))
    assert found.anomaly[100:500].all()
    assert found.anomaly[1200:1300].all()
    assert found.urgency[1200] > 0
    assert not found.anomaly[[500, 1300]].any()


@pytest.mark.parametrize("length", [1, 30])
def test_the_rows_after_a_fault_are_flagged_hardly_more_often_than_others(score, length):
    starts = np.arange(500, 20_000, 500)
    found = score(20_000, *((start, start + length, 20) for start in starts)).anomaly.to_numpy()
    assert found[starts].all()
    assert found[starts[:, None] + length + np.arange(10)].sum(axis=1).mean() <= 0.4  # by chance it is 0.1


def test_going_back_after_a_change_has_been_learnt_is_no_alert(score):
    assert score(900, (100, 600, 8)).anomaly[595:].mean() <= 0.03


def test_a_slow_attack_is_learnt_as_the_docs_warn(score):
    creeping = [(row, 3000, 0.05) for row in range(100, 3000, 20)]
    assert score(3000, *creeping, adapt=False).anomaly[-300:].all()
    assert score(3000, *creeping).anomaly[-300:].mean() <= 0.05


def test_an_incident_in_training_does_not_set_the_threshold():
    rows = readings(6000)
    rows.loc[5000:5019, "value"] += 40
    later = readings(300, seed=1)
    later.loc[200:209, "value"] += 12
    assert train_on_series(rows).predict(later, adapt=False)[201:210].all()


def test_adapting_does_not_depend_on_where_chunks_end(score, monkeypatch):
    whole = score(500, (100, 500, 8), (400, 410, 9))
    monkeypatch.setattr("ocad.encoding.encoder._ENCODED_ROWS", 7)
    pd.testing.assert_frame_equal(score(500, (100, 500, 8), (400, 410, 9)), whole)


def test_an_episode_is_an_incident(ocad, series_file):
    rows = readings(300, seed=1)
    rows.loc[[200, 208, 250], "value"] += 30
    rows.to_csv("later.csv", index=False)
    ocad("score", f"detector={series_file}", "input=later.csv", "output=out.csv", "episodes=e.csv").succeeded()
    episodes = read_scores("e.csv").query("row >= 200 and urgency > 0 and score > 300").sort_values("row")
    assert episodes.row.tolist() == [200, 250]
    assert episodes.episode_end.iloc[0] >= "2025-03-03T03:28:00Z"  # the time of row 208
    assert {200, 250} == set(notices(read_scores("out.csv"))) & {200, 208, 250}


@pytest.mark.parametrize("pulses", [[(100, 129)], [(100, 129), (170, 199)], [(100, 899)]])
def test_a_column_that_never_moved_blinds_no_other_once_it_has(pulses):
    detector = train_on_series(readings(3000, every="1h").assign(pump=0))
    later = readings(900, seed=1, every="1h", start="2026-01-05").assign(pump=0)
    for first, last in pulses:
        later.loc[first:last, "pump"] = 1
    later.loc[[400, 700], "value"] += 10
    found = detector.explain(later, k=1)
    assert found.anomaly[100:130].all()
    assert found.anomaly[300:].mean() < 0.05
    assert found.reason_1[[400, 700]].tolist() == ["value", "value"]


def test_rows_without_a_time_have_no_urgency_and_cannot_adapt(ocad, detector_file):
    flows(20).to_csv("flows.csv", index=False)
    ocad("score", f"detector={detector_file}", "input=flows.csv", "output=out.csv").succeeded()
    assert "urgency" not in read_scores("out.csv")
    ocad("score", f"detector={detector_file}", "input=flows.csv", "adapt=true").refused("data.time")


def test_after_a_shift_of_level_the_advice_is_to_train_again_and_not_to_recalibrate(ocad, series_file):
    readings(600, seed=1, level=57).to_csv("shifted.csv", index=False)
    keys = [f"detector={series_file}", "input=shifted.csv"]
    advice = ocad("score", *keys, "adapt=false").succeeded().err
    assert "adapt=true. Do not only recalibrate" in advice
    assert "ocad-calibrate" not in advice
    assert "adapt=true" not in ocad("score", *keys, "summary=summary.json").succeeded().err
    assert read_json("summary.json")["alerts"] < 150


def test_calibrating_on_rows_at_a_new_level_is_warned_of(ocad, detector_file):
    flows(300, seed=1).assign(bytes=lambda rows: rows.bytes + 10 * rows.bytes.max()).to_csv("shifted.csv", index=False)
    keys = [f"detector={detector_file}", "input=shifted.csv", "output=new.safetensors"]
    assert "moved to a new level, train again" in ocad("calibrate", *keys).succeeded().err
