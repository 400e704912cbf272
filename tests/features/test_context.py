"""Rows and windows are judged by their entity's habits, the hour and their recent past."""

import numpy as np
import pandas as pd
import pytest

from ocad import Detector, InputError
from ocad.data import UserTable
from ocad.features import history
from ocad.features.history import Memory
from ocad.tables import Chunk
from ocad.tables.memory import from_memory, in_chunks
from tests.features.test_stages import as_table, with_restarts
from tests.making import QUICK, connections, readings, stage_of, train_on_series, train_on_windows
from tests.running import read_json, read_scores

TRAIN = ["data=table", "logger=none", "data.train=train.csv", "output_dir=run"]
TAGS = {"vibration": (0.5, 0.03), "temperature": (70, 1), "speed": (1480, 15)}


def tagged(count, seed, tags=TAGS):
    """A long table, with one tag after another."""
    parts = []
    for number, (tag, (level, deviation)) in enumerate(tags.items()):
        rows = readings(count, seed + number, level=0)
        parts.append(rows.assign(tag=tag, value=level + deviation * rows.value))
    return pd.concat(parts, ignore_index=True)


def features_of(stage, rows):
    return Chunk.joined(list(stage([from_memory(rows)]))).batch.to_pandas()


def test_a_rows_step_level_and_spread_are_what_their_names_say(series_file):
    detector, rows = Detector.load(series_file), readings(60, seed=1)
    (habit, _), found = detector.stage.habits.habits[-1], features_of(detector.stage, rows)[12:]
    assert (habit.centre, habit.deviation, habit.step) == pytest.approx((50, 1, 2**0.5), rel=0.05)
    distances = (rows.value - habit.centre) / habit.deviation
    steps = distances.diff() / habit.step
    np.testing.assert_allclose(found["value against usual"], distances[12:], atol=1e-6)
    np.testing.assert_allclose(found["step of value"], steps[12:], atol=1e-6)
    np.testing.assert_allclose(found["recent level of value"], distances.rolling(12).mean()[12:], atol=1e-6)
    np.testing.assert_allclose(found["recent spread of value"], (steps**2).rolling(12).mean()[12:] ** 0.5, atol=1e-6)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda values: values + 2.2, "recent level of value"),
        (lambda values: 0 * values + 50.2, "rows with value unchanged"),
        (lambda values: 50 + 2.3 * (-1) ** np.arange(len(values)), "recent spread of value"),
    ],
    ids=["shifts", "sticks", "swings"],
)
def test_a_fault_whose_values_are_each_in_range_is_found_and_named(series_file, fault, reason):
    rows = readings(700, seed=1)
    rows.loc[600:, "value"] = fault(rows.value[600:]).clip(47.5, 52.5)
    found = Detector.load(series_file).explain(rows)
    assert found.anomaly[:600].mean() <= 0.02
    assert found.anomaly[620:].mean() >= 0.9
    assert found.reason_1[620:].mode().item() == reason


def test_a_reason_is_in_the_readings_own_units(series_file):
    rows = readings(30, seed=1)
    rows.loc[20, "value"] = 64.5
    alert = Detector.load(series_file).explain(rows).loc[20]
    assert (alert.reason_1, alert.value_1, float(alert.normal_1)) == ("value", "64.5", pytest.approx(50, abs=0.1))


def test_a_long_gap_is_an_alert_and_one_in_training_does_not_hide_others():
    detector = train_on_series(readings(1600).drop(range(1480, 1560)))
    found = detector.explain(readings(300, seed=1).drop([50, *range(200, 260)]))
    assert found.anomaly[50] == 0
    assert found.loc[199, ["reason_1", "value_1"]].tolist() == ["seconds since the last record", "3660"]


@pytest.mark.parametrize("keys", [{}, {"window": "2m"}], ids=["rows", "windows"])
def test_each_tag_of_a_long_table_has_its_own_scale(keys):
    detector, later = train_on_series(tagged(600, 0), entity="tag", **keys), tagged(120, 10)
    later.loc[(later.tag == "vibration") & (later.time >= "2025-03-03 01:40"), "value"] += 0.3
    found = detector.explain(later)
    times = pd.to_datetime(found["window_start" if keys else "time"], utc=True)
    is_fault = (found.tag == "vibration") & (times >= "2025-03-03 01:40Z")
    assert found.anomaly[is_fault].all()
    assert found.anomaly[~is_fault].mean() <= 0.03


def test_a_host_is_judged_by_its_own_habits_and_a_new_one_by_everyones():
    def loads(count, seed, **levels):
        return tagged(count, seed, {name: (level, 1) for name, level in levels.items()})

    detector = train_on_series(loads(500, 0, idle=4, busy=44, other=25), entity="tag")
    flagged = detector.explain(loads(50, 10, idle=44, busy=44, new=30, wild=400)).groupby("tag").anomaly.mean()
    assert flagged[["idle", "wild"]].tolist() == [1, 1]
    assert flagged[["busy", "new"]].max() <= 0.05


def test_new_hosts_that_do_what_the_known_ones_do_are_flagged_no_more_often(windows_file):
    strangers = connections(seed=1).assign(host=lambda records: "new-" + records.host)
    assert Detector.load(windows_file).predict(strangers).mean() <= 0.04


@pytest.mark.parametrize("keys", [{}, {"window": "4h"}], ids=["rows", "windows"])
def test_a_running_total_is_judged_by_its_rise(keys):
    meter = readings(2300, every="1h", level=10)
    meter.loc[2260:, "value"] *= 3
    meter["value"] = meter.value.cumsum()
    found = train_on_series(meter[:2000], **keys).explain(meter[2000:])
    first = len(found) * 260 // 300
    assert found.anomaly[:first].mean() <= 0.04
    assert found.anomaly[first:].all()
    assert "rise in" in found.reason_1.iloc[-1]


def test_without_a_time_training_says_that_it_leaves_out_a_column_that_only_rises(tmp_path):
    rows = readings(100).assign(total=lambda rows: rows.value.cumsum())
    rows.to_csv(tmp_path / "meter.csv", index=False)
    (remark,) = UserTable(train=tmp_path / "meter.csv").remarks()
    assert "Left out total, whose values keep moving on" in remark


def office_load(start, days, zone="UTC"):
    """High from 08:00 to 18:00 on working days, by the zone's clocks."""
    rows = readings(days * 48, seed=days, start=pd.Timestamp(start, tz="UTC"), every="30min", level=10)
    local = rows.time.dt.tz_convert(zone).dt
    return rows.assign(value=rows.value + 30 * (local.hour.between(8, 17) & (local.day_of_week < 5)))


def test_the_hour_and_the_day_of_the_week_count_and_follow_the_zones_clocks():
    detector = train_on_series(office_load("2025-02-24", 28, "Europe/Berlin"), time_zone="Europe/Berlin")
    summer = office_load("2025-04-07", 7, "Europe/Berlin")
    assert detector.predict(summer).mean() <= 0.03
    night, sunday_noon = 48 + 2, 6 * 48 + 20
    summer.loc[[night, sunday_noon], "value"] = 40
    assert detector.predict(summer)[[night, sunday_noon]].tolist() == [1, 1]


def test_hours_that_training_does_not_cover_twice_do_not_count():
    assert not stage_of(office_load("2025-03-03", 1), time="time").habits.habits[-1][0].profile


def test_ordinary_work_at_an_hour_when_a_host_never_works_is_odd():
    def days(numbers, first_hour=8):
        starts = (1_699_920_000 + 86_400 * day + 3600 * first_hour for day in numbers)
        return pd.concat(connections(4, seed=start, start=start, hosts=2) for start in starts)

    found = train_on_windows(days(range(5))).explain(pd.concat([days([6]), days([7], first_hour=0)]))
    assert found.anomaly[:96].mean() <= 0.05
    assert found.anomaly[96:].all()
    assert found.reason_1[96:].mode().item() == "hour of the day"


def test_a_measure_that_wanders_is_judged_by_its_recent_level():
    rows = readings(900).assign(value=lambda rows: rows.value + np.arange(900) / 20)
    rows.loc[850:, "value"] += 12
    flags = train_on_series(rows[:600]).predict(rows[600:])
    assert flags[:250].mean() <= 0.03
    assert flags[250] == 1


def test_a_measure_that_wanders_has_no_recent_level_to_be_blamed_on():
    """On a steady climb each value lies above those before it, which would pass for a shift."""
    noise, climb = readings(900), np.arange(900) / 20
    later = noise.assign(value=noise.value + 3 * climb)[600:]
    wandering, steady = (stage_of(noise.assign(value=noise.value + each)[:600], time="time") for each in (climb, 0))
    assert features_of(wandering, later)["value against usual"][12:].mean() > 0.5
    assert not features_of(wandering, later)["recent level of value"].any()
    assert features_of(steady, later)["recent level of value"][12:].min() > 3


@pytest.mark.parametrize("size", [1, 7, 100])
def test_chunks_and_restarts_do_not_change_a_series(size):
    stage, rows = stage_of(tagged(100, 0), time="time", entity="tag"), tagged(40, 5).sort_values("time")
    rows.loc[rows.index[::9], "value"] = np.nan
    found, whole = with_restarts(stage, in_chunks(from_memory(rows), size)), stage([from_memory(rows)])
    assert repr(as_table(found).to_pylist()) == repr(as_table(whole).to_pylist())


def test_no_later_row_has_a_say(series_file):
    detector, rows = Detector.load(series_file), readings(100, seed=1)
    changed = rows.assign(value=rows.value.where(rows.index < 60, 99))
    np.testing.assert_array_equal(detector.score(changed)[:60], detector.score(rows)[:60])


def test_past_its_limit_a_memory_forgets_the_longest_silent(monkeypatch, caplog):
    monkeypatch.setattr(history, "MOST_KEYS", 8)
    remembered = Memory.empty(np.zeros((), int))
    for key in [*range(1, 9), 1, 9]:
        remembered.put(np.array([key], np.uint64), np.array([key]))
    assert remembered.get(np.arange(1, 10, dtype=np.uint64)).tolist() == [1, 0, 0, 0, 5, 6, 7, 8, 9]
    assert "forgets" in caplog.text


def test_records_with_the_newest_first_train_but_are_not_scored():
    stage = stage_of(readings(300)[::-1], time="time")
    assert stage == stage_of(readings(300), time="time")
    with pytest.raises(InputError, match="newest records first"):
        features_of(stage, readings(50)[::-1])


def test_a_series_goes_through_every_command(ocad):
    tagged(200, 0).assign(site="north").to_csv("train.csv", index=False)
    later = tagged(60, 5).assign(site="north")
    later.loc[100:109, "value"] += 20
    later.to_csv("later.csv", index=False)
    ocad("train", *TRAIN, "data.time=time", "data.entity=[site,tag]", "data.epoch_steps=5").succeeded()
    ocad("evaluate", "detector=run", "output_dir=again").succeeded()
    assert read_json("again/metrics.json")["fpr"] == read_json("run/metrics.json")["fpr"]
    assert "north temperature" in ocad("inspect", "detector=run").succeeded().out
    ocad("score", "detector=run", "input=later.csv", "episodes=e.csv", "report=p.html", "output=out.csv").succeeded()
    episode = read_scores("e.csv").iloc[0]
    assert (episode.tag, episode.episode_start) == ("temperature", "2025-03-03T00:40:00Z")
    assert episode.urgency == read_scores("out.csv").urgency.max()
    ocad("extract", "detector=run", "input=later.csv", "output=features.parquet").succeeded()
    features = pd.read_parquet("features.parquet")
    np.testing.assert_allclose(Detector.load("run").score(features), read_scores("out.csv").score)
    read_scores("out.csv")[100:103].assign(verdict="true").to_csv("verdicts.csv", index=False)
    again = ["data.time=time", "data.entity=[site,tag]", "data.feedback=verdicts.csv", "output_dir=taught"]
    assert "3 true alert(s)" in ocad("train", *TRAIN, *again, "model=theory", *QUICK).succeeded().err
    assert "ocad-extract" in ocad("export", "detector=taught", "output=model.onnx").succeeded().out


def test_a_damaged_reading_is_skipped_before_it_gets_into_the_history(ocad, series_file):
    rows = readings(40, seed=1).astype({"value": str})
    rows.drop(20).to_csv("clean.csv", index=False)
    rows.assign(value=rows.value.where(rows.index != 20, "oops")).to_csv("damaged.csv", index=False)
    for name in ("clean", "damaged"):
        ocad("score", f"detector={series_file}", f"input={name}.csv", "bad_rows=skip", f"output={name}.out.csv")
    pd.testing.assert_frame_equal(read_scores("damaged.out.csv"), read_scores("clean.out.csv"))


def test_a_code_for_an_error_in_training_does_not_blind_its_column():
    rows, later = office_load("2025-03-03", 5), office_load("2025-03-10", 2)
    rows.loc[20, "value"] = -9999
    later.loc[[4, 30, 70], "value"] += 12
    assert train_on_series(rows).predict(later)[[4, 30, 70]].tolist() == [1, 1, 1]


def test_an_entitys_number_may_be_spelt_otherwise():
    stage = stage_of(tagged(200, 0, {"1": (5, 1), "2": (90, 1)}), time="time", entity="tag")
    later = tagged(20, 5, {"1": (5, 1)})
    plain, respelt = (features_of(stage, later.assign(tag=tag)).drop(columns="tag") for tag in ("1", "1.0"))
    pd.testing.assert_frame_equal(respelt, plain)


def test_a_log_of_nothing_but_times_can_be_scored():
    found = train_on_series(readings(300)[["time"]]).explain(readings(100).drop(range(40, 90))[["time"]])
    assert np.flatnonzero(found.anomaly).tolist() == [40]


def test_long_runs_of_zeros_in_a_sparse_count_are_no_stuck_sensor():
    def rows(seed):
        draws = np.random.default_rng(seed)
        return readings(1400, seed).assign(errors=(draws.random(1400) < 0.03) * draws.integers(1, 5, 1400))

    rates = [train_on_series(rows(seed), recipe={}).predict(rows(seed + 9)).mean() for seed in range(3)]
    assert np.mean(rates) <= 0.02
