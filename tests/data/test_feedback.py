from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ocad import Detector, InputError
from ocad.data import UserTable
from tests.making import connections, flows, scan, train_detector
from tests.running import read_scores

TRAIN = ["data=table", "data.train=normal.csv", "logger=none", "fpr=0.02"]


def backups(seed):
    rows = flows(30, seed)
    return rows.assign(duration=rows.duration + 30)


def leaks(seed):
    rows = flows(30, seed)
    return rows.assign(bytes=rows.bytes + 9000)


@pytest.mark.parametrize(("model", "listing"), [("graded", "top=100"), ("theory", "explain=1")])
def test_false_alerts_are_learnt_as_normal_without_hiding_the_true_ones(ocad, model, listing):
    flows(1500).to_csv("normal.csv", index=False)
    pd.concat([backups(1), leaks(2), flows(40, 3)]).to_csv("today.csv", index=False)
    keys = [*TRAIN, f"model={model}", "model.width=128"]
    ocad("train", *keys, "output_dir=before").succeeded()
    ocad("score", "detector=before", "input=today.csv", listing, "output=alerts.csv").succeeded()
    alerts = read_scores("alerts.csv")
    alerts.assign(Verdict=np.select([alerts.row < 30, alerts.row < 60], ["FALSE", "true"], "")).to_csv(
        "seen.csv", index=False
    )
    keys += ["data.feedback=seen.csv", "output_dir=after"]
    if listing == "explain=1":
        ocad("train", *keys).refused("data.feedback_from")
        keys.append("data.feedback_from=today.csv")
    assert "30 seen anomalies" in ocad("train", *keys).succeeded().out
    before, after = Detector.load("before"), Detector.load("after")
    assert before.predict(backups(4)).mean() > 0.9
    assert after.predict(backups(4)).mean() < 0.35
    assert after.predict(leaks(5)).mean() > 0.9
    assert after.predict(flows(1000, 6)).mean() < 0.06


def test_a_verdict_on_a_host_holds_for_its_episode(ocad, windows_file):
    connections().to_csv("normal.csv", index=False)
    backup = scan("10.0.0.5", 1_700_001_000, 900, 1800).assign(dst_port=873, state="SF", bytes=90_000)
    pd.concat([connections(2, seed=1), backup, scan("10.0.0.3", 1_700_001_000)]).to_csv("today.csv", index=False)
    keys = [*TRAIN, "model=graded", "data.entity=host", "data.window=5m"]
    listing = ["input=today.csv", "by=[host]", "output=hosts.csv"]
    ocad("score", f"detector={windows_file}", *listing).succeeded()
    hosts = read_scores("hosts.csv")
    assert set(hosts.host[:2]) == {"10.0.0.5", "10.0.0.3"}
    hosts.assign(verdict=hosts.host.map({"10.0.0.5": "false", "10.0.0.3": "true"})).to_csv("seen.csv", index=False)
    ocad("train", *keys, "data.feedback=seen.csv", "output_dir=after").succeeded()
    ocad("score", "detector=after", *listing).succeeded()
    alerts = read_scores("hosts.csv").set_index("host").alerts
    assert alerts.index[0] == "10.0.0.3"
    assert alerts.get("10.0.0.5", 0) <= 1
    connections(2, seed=9).to_csv("today.csv", index=False)
    ocad("train", *keys, "data.feedback=seen.csv", "output_dir=changed").refused("as it was scored")


def test_calibrating_on_alerts_points_to_feedback(ocad, detector, detector_file):
    normal = flows(1000, 1)
    for name, rows in {"alerts": normal[detector.predict(normal) == 1][:30], "normal": normal[:30]}.items():
        rows.to_csv(f"{name}.csv", index=False)
        outcome = ocad("calibrate", f"detector={detector_file}", f"input={name}.csv", f"output={name}.safetensors")
        assert ("data.feedback" in outcome.succeeded().err) == (name == "alerts")


def test_rows_are_found_again_behind_a_damaged_one(ocad):
    flows(300).to_csv("normal.csv", index=False)
    today = flows(20, seed=1).astype({"duration": object})
    today.loc[3, "duration"] = "soon"
    today.to_csv("today.csv", index=False)
    pd.DataFrame({"row": [9], "verdict": ["true"]}).to_csv("seen.csv", index=False)
    (known,) = UserTable(train="normal.csv", feedback="seen.csv", feedback_from="today.csv").prepared_set.known
    assert known.whole().numbers("duration").tolist() == [today.duration[10]]


def known_rows(**keys):
    (known,) = UserTable(feedback="seen.csv", **keys).prepared_set.known
    return known.whole().batch.to_pandas()


def mark(verdicts, is_signed=True, change=lambda alerts: alerts):
    """Without its fingerprints, a list is as the release before them wrote it."""
    alerts = pd.read_csv("alerts.csv", dtype=str, keep_default_na=False)[: len(verdicts)].assign(verdict=verdicts)
    change(alerts if is_signed else alerts.drop(columns="row_fingerprint")).to_csv("seen.csv", index=False)
    return alerts


def timed(rows, day):
    times = pd.date_range(f"2024-03-{day} 13:00:20.5", periods=len(rows), freq="97s")
    return rows.assign(ts=times.strftime("%Y-%m-%d %H:%M:%S.%f"), id=1_234_567_890_123 + day + 7 * np.arange(len(rows)))


@pytest.fixture(scope="module")
def timed_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("timed") / "detector.safetensors"
    train_detector(timed(flows(600), 1)).save(path)
    return path


@pytest.fixture
def today(ocad, timed_file):
    timed(flows(600), 1).to_csv("normal.csv", index=False)
    rows = timed(pd.concat([flows(20, 1), leaks(2)], ignore_index=True), 2).assign(host="=10.0.0.1")
    rows.to_csv("today.csv", index=False)
    ocad("score", f"detector={timed_file}", "input=today.csv", "top=3", "output=alerts.csv").succeeded()
    return rows


def as_a_spreadsheet_saves(alerts):
    times = pd.to_datetime(alerts.ts)
    return alerts.assign(ts=times.dt.strftime("%d.%m.%Y %H:%M"), id=alerts.id.astype(float).map("{:.5E}".format))


@pytest.mark.parametrize("is_signed", [True, False])
@pytest.mark.parametrize("change", [lambda alerts: alerts, as_a_spreadsheet_saves], ids=["as written", "respelt"])
def test_a_verdict_teaches_its_own_rows_and_none_once_the_file_is_another(today, is_signed, change):
    alerts = mark(["true"] * 3, is_signed, change)
    assert set(known_rows(train="normal.csv").bytes) == set(today.bytes[alerts.row.astype(int)])
    timed(flows(50, 5), 3).assign(host="=10.0.0.1").to_csv("today.csv", index=False)  # one copied column still agrees
    with pytest.raises(InputError, match="as it was scored"):
        known_rows(train="normal.csv")


@pytest.mark.parametrize("column", [{"bytes": 100}, {"service": "ftp"}, {"duration": np.nan}])
def test_a_fingerprint_shows_a_change_that_no_copied_column_does(today, column):
    mark(["true"] * 3)
    today.assign(**column).to_csv("today.csv", index=False)
    with pytest.raises(InputError, match="as it was scored"):
        known_rows(train="normal.csv")


def test_feedback_serves_a_run_with_other_features(today, caplog):
    mark(["true"] * 3)
    assert known_rows(train="normal.csv", drop=["secure"]).bytes.min() > 9000
    assert "no fingerprints of this run's features" in caplog.text


def test_a_row_that_is_both_true_and_false_is_refused(today):
    mark(["true", "true"], change=lambda alerts: pd.concat([alerts, alerts[1:].assign(verdict="false")]))
    with pytest.raises(InputError, match=r"line 3 and seen\.csv, line 4 mark the same row both true and false"):
        known_rows(train="normal.csv")


def test_a_kept_feature_with_one_of_our_names_is_not_taken_from_our_column(ocad):
    rows = pd.DataFrame({"score": np.random.default_rng(0).random(300), "size": np.arange(300) % 7})
    rows.to_csv("normal.csv", index=False)
    train_detector(rows).save("d.safetensors")
    rows[:1].assign(score=40.5).to_csv("today.csv", index=False)
    ocad("score", "detector=d.safetensors", "input=today.csv", "keep=[score,size]", "output=alerts.csv").succeeded()
    mark(["true"])
    assert known_rows(train="normal.csv").score.tolist() == [40.5]


@pytest.fixture
def scanned(ocad, windows_file):
    connections().to_csv("normal.csv", index=False)
    pd.concat([connections(1, seed=1), scan("=cmd", 1_700_000_100, 900, 900)]).to_csv("today.csv", index=False)
    ocad("score", f"detector={windows_file}", "input=today.csv", "by=[host]", "output=alerts.csv").succeeded()
    return {"train": "normal.csv", "entity": "host", "window": "5m"}


@pytest.mark.parametrize("is_signed", [True, False])
def test_a_verdict_on_windows_needs_those_windows(scanned, is_signed):
    mark(["true"], is_signed)
    assert known_rows(**scanned).records.tolist() == [300, 300, 300]
    with pytest.raises(InputError, match="is about windows"):
        known_rows(train="normal.csv")
    with pytest.raises(InputError, match="as it was scored"):
        known_rows(**scanned | {"window": "10m"})
    mark(["true"], is_signed, lambda alerts: alerts.drop(columns=["episode_start", "episode_end"]))
    assert len(known_rows(**scanned)) == 1


def test_fingerprints_hold_across_clocks_that_differ_only_in_what_they_know_of_files(ocad, scanned, windows_file):
    """As the clock of a detector from release 0.4 and that of a new one do."""
    detector = Detector.load(windows_file)
    windows = detector.stage.inner
    stage = replace(detector.stage, inner=replace(windows, clock=replace(windows.clock, knows_files=False)))
    replace(detector, stage=stage).save("earlier")
    ocad("score", "detector=earlier", "input=today.csv", "by=[host]", "output=alerts.csv").succeeded()
    mark(["true"])
    assert len(known_rows(**scanned)) == 3
    pd.read_csv("today.csv").assign(bytes=7).to_csv("today.csv", index=False)
    with pytest.raises(InputError, match="as it was scored"):
        known_rows(**scanned)


@pytest.mark.parametrize("column", ["episode_start", "episode_end", "window_start", "records", "host"])
def test_a_column_that_a_verdict_needs_is_named(scanned, column):
    mark(["true"], is_signed=False, change=lambda alerts: alerts.drop(columns=column))
    with pytest.raises(InputError, match=f"has no column {column}"):
        known_rows(**scanned)


@pytest.mark.parametrize("rotation", [100, 780], ids=["in its first window", "in a later one"])
def test_a_watchs_episode_is_found_across_a_rotation_and_never_cut_off(ocad, windows_file, rotation):
    start, keys = 1_700_000_400, {"train": "normal.csv", "entity": "host", "window": "5m"}
    connections().to_csv("normal.csv", index=False)
    odd = [scan("pc", start, 900, 900), scan("pc", start + 900, 3000, 300)]
    records = pd.concat([connections(1, seed=1), *odd]).sort_values("ts")
    watch = [f"detector={windows_file}", "input=live.csv", "output=out.jsonl", "state=state", "episodes=alerts.csv"]
    records[records.ts < start + rotation].to_csv("live.csv", index=False)
    ocad("score", *watch).succeeded()
    Path("live.csv").rename("live.csv.1")
    records[records.ts >= start + rotation].to_csv("live.csv", index=False)
    ocad("score", *watch).succeeded()
    alerts = pd.read_csv("alerts.csv", dtype=str)
    alerts[alerts.host == "pc"].assign(verdict="true").to_csv("seen.csv", index=False)
    assert known_rows(**keys).records.tolist() == [300, 300, 300, 3000]
    with pytest.raises(InputError, match="a part of the episode"):
        known_rows(**keys, feedback_from="live.csv")


def test_a_row_is_found_in_its_logs_rotated_file(today):
    alerts = mark(["true"] * 3)
    Path("today.csv").rename("today.csv.1")
    timed(flows(50, 5), 3).to_csv("today.csv", index=False)
    assert set(known_rows(train="normal.csv").bytes) == set(today.bytes[alerts.row.astype(int)])


def test_a_silence_costs_no_other_verdict_and_gets_only_advice_that_helps(ocad, windows_file, caplog):
    start, keys = 1_699_999_200, {"train": "normal.csv", "entity": "host", "window": "5m"}
    connections().to_csv("normal.csv", index=False)
    pd.concat([connections(1, 3), scan("pc", start + 600)]).to_csv("a.csv", index=False)
    later = connections(1, 2, start + 3600)
    later = later[(later.host != "10.0.0.4") | ~later.ts.between(start + 4800, start + 6600)]
    later.to_csv("b.csv", index=False)
    ocad("score", f"detector={windows_file}", "input=[a.csv,b.csv]", "by=[host]", "output=alerts.csv").succeeded()
    alerts = pd.read_csv("alerts.csv", dtype=str)
    alerts[alerts.host.isin(["pc", "10.0.0.4"])].assign(verdict="true").to_csv("seen.csv", index=False)
    assert known_rows(**keys).records.tolist() == [300, 300]
    assert "1 verdict(s) are left out" in caplog.text
    assert "data.feedback_from" in caplog.text
    assert known_rows(**keys, feedback_from=["a.csv", "b.csv"]).records.tolist().count(0) == 6

    caplog.clear()
    later[later.ts < start + 4800].to_csv("b.csv", index=False)  # as if a watch had seen the whole log stop
    assert known_rows(**keys, feedback_from=["a.csv", "b.csv"]).records.tolist() == [300, 300]
    assert "goes on past the end" in caplog.text
    assert "feedback_from" not in caplog.text


def test_false_alerts_fit_and_stop_early_but_set_no_threshold(today):
    mark(["false"] * 3)
    parts = UserTable(train="normal.csv", feedback="seen.csv").normal
    shares = [
        (part.whole().numbers("bytes") > 9000).mean() for part in (parts.fit, parts.validation, parts.calibration)
    ]
    assert shares == pytest.approx([0.2, 0.2, 0], abs=0.01)


@pytest.mark.parametrize("is_signed", [True, False])
@pytest.mark.parametrize("name", ["Score", "Source", "verdict", "Line"])
def test_a_feature_is_never_taken_for_a_column_of_the_output(ocad, name, is_signed):
    rows = pd.DataFrame({name: np.random.default_rng(0).random(300), "size": np.arange(300) % 7})
    rows.to_csv("normal.csv", index=False)
    train_detector(rows, width=4).save("d.safetensors")
    rows[:1].assign(**{name: 9000.5}).to_csv("today.csv", index=False)
    ocad("score", "detector=d.safetensors", "input=today.csv", "keep=[size]", "top=1", "output=alerts.csv").succeeded()
    mark(["true"], is_signed)
    assert known_rows(train="normal.csv")[name].tolist() == [9000.5]


def test_a_kept_cell_that_the_output_escaped_is_learnt_as_it_was(ocad, today, timed_file):
    today.assign(service="pwd;-P").to_csv("today.csv", index=False)
    keys = ["input=today.csv", "top=1", "keep=[duration,packets,bytes,secure,service]", "output=alerts.csv"]
    ocad("score", f"detector={timed_file}", *keys).succeeded()
    mark(["true"])
    assert known_rows(train="normal.csv").service.tolist() == ["pwd;-P"]


def test_of_two_saved_files_the_later_mark_counts_and_each_row_once(today):
    alerts = mark(["true"] * 3).assign(mark_round=1, mark_time="2025-01-01T10:00:00.000Z")
    alerts.to_csv("old.csv", index=False)
    changed = alerts[:1].assign(verdict="false", mark_time="2025-01-02T10:00:00.000Z")
    pd.concat([alerts[1:], changed]).to_csv("new.csv", index=False)
    verdicts = UserTable(train="normal.csv", feedback=["new.csv", "old.csv"]).prepared_set.verdicts
    assert verdicts[False].whole().numbers("bytes").tolist() == [today.bytes[int(alerts.row[0])]]
    assert len(verdicts[True]) == 2
    timed(flows(50, 5), 3).to_csv("today.csv", index=False)
    with pytest.raises(InputError, match="as it was scored"):
        UserTable(train="normal.csv", feedback="new.csv").prepared_set  # noqa: B018
