"""Rows and windows are judged by their entity's habits, the hour and their recent past."""

import numpy as np
import pandas as pd
import pytest

from ocad import Detector, InputError
from ocad.data import UserTable
from ocad.features import history
from ocad.features.history import Memory, Roster, Sequences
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


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda values: values + 2.2, "value"),
        (lambda values: 0 * values + 50.2, "rows with value unchanged"),
        (lambda values: 50 + 2.3 * (-1) ** np.arange(len(values)), "value"),
    ],
    ids=["shifts", "sticks", "swings"],
)
def test_a_fault_whose_values_are_each_in_range_is_found_and_named(series_file, fault, reason):
    detector, shares = Detector.load(series_file), []
    for seed in range(1, 7):
        rows = readings(700, seed)
        rows.loc[600:, "value"] = fault(rows.value[600:]).clip(47.5, 52.5)
        found = detector.explain(rows, adapt=False)
        shares.append(found.anomaly[620:].mean())
        assert found.anomaly[:600].mean() <= 0.02
        assert found.reason_1[620:].mode().item() == reason
        assert detector.predict(rows)[600:630].sum() >= 15
    assert np.mean(shares) >= 0.9


def test_levels_that_go_together_are_held_to_each_other():
    def rows(count, seed):
        leader = readings(count, seed).assign(value=lambda rows: 5 * rows.value)
        return leader.assign(
            follower=2 * leader.value + readings(count, seed + 1).value - 50, other=readings(count, seed + 2).value
        )

    later = rows(300, 7)
    later.loc[200:239, "follower"] += 6  # it varies by 10
    found = train_on_series(rows(1500, 0)).explain(later, k=1)
    assert found.anomaly[203:240].all()
    assert found.anomaly.drop(range(200, 243)).mean() <= 0.03
    worst = found[200:240].nlargest(1, "score").iloc[0]
    gap = {"follower": 6, "value": -3}[worst.reason_1]  # of two, either may be the wrong one
    assert float(worst.value_1) - float(worst.normal_1) == pytest.approx(gap, rel=0.5)


def test_a_reason_is_in_the_readings_own_units(series_file):
    rows = readings(30, seed=1)
    rows.loc[20, "value"] = 64.5
    alert = Detector.load(series_file).explain(rows).loc[20]
    assert (alert.reason_1, alert.value_1, float(alert.normal_1)) == ("value", "64.5", pytest.approx(50, abs=1))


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
    assert not stage_of(office_load("2025-03-03", 1), time="time").habits.seasons.count


def test_ordinary_work_at_an_hour_when_a_host_never_works_is_odd():
    def days(numbers, first_hour=8):
        starts = (1_699_920_000 + 86_400 * day + 3600 * first_hour for day in numbers)
        return pd.concat(connections(4, seed=start, start=start, hosts=2) for start in starts)

    detector, later = train_on_windows(days(range(5))), pd.concat([days([6]), days([7], first_hour=0)])
    assert detector.predict(later)[96:156].all()
    found = detector.explain(later, adapt=False)
    assert found.anomaly[:96].mean() <= 0.05
    assert found.anomaly[96:].all()
    assert found.reason_1[96:].mode().item() == "hour of the day"


def test_a_measure_that_wanders_is_judged_by_its_recent_level():
    rows = readings(900).assign(value=lambda rows: rows.value + np.arange(900) / 20)
    rows.loc[850:, "value"] += 12
    flags = train_on_series(rows[:600]).predict(rows[600:])
    assert flags[:250].mean() <= 0.03
    assert flags[250] == 1


def daily(days, seed, start="2022-01-03"):
    return readings(days, seed, start, every="1D", level=0)


def test_a_slow_trend_raises_no_more_alarms():
    rows = readings(8064, every="10min").assign(value=lambda rows: rows.value + np.arange(8064) / 4032)
    assert 0.003 <= train_on_series(rows[:4032]).predict(rows[4032:]).mean() <= 0.02


def test_one_weekend_in_training_hides_no_spike_at_night_however_often_that_comes():
    def weeks(count, start):
        rows = readings(count * 1008, count, start, "10min", level=100)
        hours, is_weekend = rows.time.dt.hour + rows.time.dt.minute / 60, rows.time.dt.day_of_week > 4
        height = np.where(is_weekend, 8, 30) * np.sin(np.pi * (hours - 6) / 14).clip(lower=0) * (hours > 6)
        return rows.assign(value=rows.value + rows.value - 100 + height)

    later = weeks(4, "2025-03-31")
    is_spike = ((later.time.dt.strftime("%H:%M") == "03:00") & (later.time.dt.day_of_week < 5)).to_numpy()
    later.loc[is_spike, "value"] += 20
    flags = train_on_series(weeks(1, "2025-03-03")).predict(later)
    assert flags[is_spike].sum() == 20
    assert flags[~is_spike].mean() <= 0.015


@pytest.mark.parametrize(
    "is_peak", [lambda times: times.day == 1, lambda times: times.is_month_end], ids=["first", "last"]
)
def test_a_monthly_peak_is_expected_on_its_day_alone(is_peak):
    rows = daily(1461, 0)
    are_peaks = is_peak(rows.time.dt).to_numpy()
    rows["value"] = 1000 + 4000 * are_peaks + rows.value * np.where(are_peaks, 100, 50)
    later, peaks = rows[1096:].reset_index(drop=True), np.flatnonzero(are_peaks[1096:])
    missing, misplaced = peaks[[3, 8]], peaks[[5, 10]] - 12
    later.loc[missing, "value"] -= 4000
    later.loc[misplaced, "value"] += 4000
    flags = train_on_series(rows[:1096]).predict(later)
    assert flags[[*missing, *misplaced]].all()
    assert not flags[np.setdiff1d(peaks, missing)].any()


@pytest.mark.parametrize(
    "course",
    [lambda times: np.where(times.dt.day_of_week < 5, 30.0, 0.0), lambda times: np.arange(len(times)) / 10],
    ids=["weekends", "growth"],
)
def test_a_fault_of_one_row_flags_no_rows_after_it(course):
    rows = daily(1460, 0).assign(value=lambda rows: rows.value + course(rows.time))
    detector, later, faults = train_on_series(rows[:730]), rows[730:].reset_index(drop=True), np.arange(30, 700, 70)
    without = detector.predict(later)
    later.loc[faults, "value"] -= 15
    flags = detector.predict(later)
    assert flags[faults].all()
    assert flags.sum() - len(faults) <= without.sum() + 3


def test_a_rise_is_per_second_and_a_restart_is_no_fault():
    meter = readings(2600, level=30)
    meter.loc[2500:2504, "value"] *= 2
    meter["value"] = meter.value.cumsum()
    meter.loc[2300:, "value"] -= meter.value[2299]
    later = meter[2000:].drop([2100, 2200, 2201, 2202])
    found = train_on_series(meter[:2000]).explain(later, k=1).set_axis(later.index)
    assert set(found.nlargest(5, "score").index) == set(range(2500, 2505))
    assert not found.anomaly[[2101, 2203, 2300, 2301]].any()
    assert (found.reason_1[2500], float(found.value_1[2500])) == ("rise in value per second", pytest.approx(1, abs=0.1))


def test_a_column_that_has_changed_for_good_gives_one_notice_and_the_others_stay_sharp():
    def rows(count, seed):
        return readings(count, seed).assign(other=readings(count, seed + 1).value)

    later, spikes = rows(2000, 5), [900, 1400, 1900]
    later.loc[100:, "value"] = 50.0
    later.loc[spikes, "other"] += 8
    found = train_on_series(rows(1500, 0)).explain(later, k=1)
    assert np.count_nonzero(found.urgency[found.reason_1 == "rows with value unchanged"]) == 1
    assert found.anomaly[200:].mean() <= 0.015
    assert found.reason_1[spikes].tolist() == ["other"] * 3


def test_a_new_entity_comes_to_be_judged_by_its_own_history():
    detector = train_on_series(tagged(500, 0, {"a": (0, 1), "b": (20, 1), "c": (40, 1)}), entity="tag")
    flags = detector.predict(tagged(900, 5, {"new": (25, 6)}))
    assert flags[:20].mean() > 0.3
    assert flags[300:].mean() <= 0.02


def test_bursts_are_found_in_windows_whichever_of_them_training_ends_with():
    def bursty(hours, seed, start):
        records = connections(hours, seed, start, hosts=8)
        return pd.concat([records.assign(ts=records.ts + shift) for shift in (0, 0.25, 0.5)]).sort_values("ts")

    start = 1_699_999_200
    for seed in range(2):
        later = bursty(12, seed + 5, start + 86_400)
        is_burst = ((later.ts - start) % 3600 // 300 == 4) & (
            later.host.str[-1] == (later.ts // 3600 % 8 + 1).astype(int).astype(str)
        )
        training, more = bursty(12, seed, start), later[is_burst]
        found = train_on_windows(training).explain(pd.concat([later, more, more]), k=0)
        bursts = found.merge(
            more.assign(window_start=pd.to_datetime(more.ts // 300 * 300, unit="s").dt.strftime("%FT%TZ"))[
                ["host", "window_start"]
            ].drop_duplicates()
        )
        assert len(bursts) == 12
        assert bursts.anomaly.sum() >= 8


def test_past_its_limit_a_roster_forgets_the_longest_silent_and_keeps_the_others_rows(monkeypatch):
    monkeypatch.setattr(history, "MOST_BYTES", 8 * 8)
    roster = Roster()
    for key in [*range(1, 9), 1, 9, 10]:
        rows = Sequences(np.array([key], np.uint64))
        (position,) = roster.positions(rows, lambda first: {"visits": np.zeros(len(first))})
        roster.arrays["visits"][position] += key
    found = roster.find(Sequences(np.arange(1, 11, dtype=np.uint64)))
    assert np.where(found < 0, 0, roster.arrays["visits"][found]).tolist() == [2, 0, 0, 0, 5, 6, 7, 8, 9, 10]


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


def test_a_series_of_too_many_columns_is_refused_before_any_habit_is_learnt(monkeypatch):
    monkeypatch.setattr("ocad.features.context.fit.fit_context", lambda *_: pytest.fail("It went on."))
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4001))).add_prefix("x")
    rows = rows.assign(time=pd.date_range("2024-01-01", periods=60, freq="min"))
    with pytest.raises(InputError, match="has 4,001 numeric columns, and a series may have 4,000"):
        UserTable(train=rows, time="time").check()
