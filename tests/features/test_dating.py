"""A time's year and zone, and the gaps between files."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ocad import Detector
from ocad.data import UserTable
from ocad.features.history import owners_of
from ocad.features.times.calendar import Timekeeper
from ocad.features.times.clock import Clock
from ocad.tables import read_chunks
from ocad.tables.options import read_options
from tests.making import readings, train_on_series
from tests.running import run_main

BERLIN = "Europe/Berlin"
HOSTS = ["db1", "web1", "web2"]


def syslog(path, start, hours, written=None, without=()):
    """Each host writes every 40 seconds, by Berlin's clocks."""
    times = pd.date_range(start, periods=hours * 90, freq="40s", tz=BERLIN)
    hosts = [host for host in HOSTS if host not in without]
    path.write_text("".join(f"{time:%b %e %T} {host} cron[7]: ran\n" for time in times for host in hosts))
    os.utime(path, (0, pd.Timestamp(written or times[-1]).timestamp()))
    return path


def real_times(path, column="time", date=None, zone=None, **keys):
    (chunk,) = read_chunks([path], read_options(**keys))
    clock = Clock.fit(chunk, column, date, zone)
    return pd.to_datetime(Timekeeper(clock)(chunk, clock.read(chunk), owners_of(chunk, ())), unit="us", utc=True)


@pytest.mark.parametrize(
    ("start", "name", "written", "keys"),
    [
        ("2023-02-28 22:00", "syslog", None, {}),
        ("2023-03-26 00:00", "syslog", None, {}),
        ("2023-10-29 00:00", "syslog", None, {}),
        ("2022-12-31 22:00", "syslog", None, {}),
        ("2022-12-31 22:00", "syslog", "2023-12-30", {}),
        ("2024-02-29 12:00", "syslog", "2026-06-01", {}),
        ("2021-05-03 12:00", "syslog-20210501", "2026-06-01", {}),
        ("2018-12-31 22:00", "syslog", "2026-06-01", {"year": 2018}),
    ],
    ids=["no leap day", "spring", "autumn", "new year", "copied", "leap day", "named", "by the key"],
)
def test_syslog_gets_its_real_year_and_zone(tmp_path, start, name, written, keys):
    found = real_times(syslog(tmp_path / name, start, 5, written), zone=BERLIN, **keys)
    assert found.tolist() == pd.date_range(start, periods=450, freq="40s", tz=BERLIN).repeat(3).tolist()


@pytest.mark.parametrize("starts", [["2025-11-03", "2025-03-03"], ["2024-03-03", "2025-03-10"]])
def test_each_file_has_its_own_year(trained, tmp_path, starts):
    files = [syslog(tmp_path / name, f"{start} 08:00", 2) for name, start in zip("ab", starts, strict=True)]
    assert set(pd.concat(trained.score_file(files)).window_start.str[:10]) == set(starts)
    windows = UserTable(train=files, window="5m", holdout=0).train.rows
    assert {start[:10] for start in windows.categories("window_start")} == set(starts)


@pytest.mark.parametrize(("remark", "hour"), [("", 12), ("#Time Format: Local\n", 10)])
def test_the_w3c_format_is_in_utc_unless_it_says_otherwise(tmp_path, remark, hour):
    (path := tmp_path / "u_ex.log").write_text(f"{remark}#Fields: date time c-ip\n2025-07-01 12:00:00 10.0.0.1\n")
    assert real_times(path, date="date", zone=BERLIN)[0].hour == hour


@pytest.mark.parametrize(
    ("name", "cell", "zone", "hour"),
    [
        ("time", "Tue Jul 01 12:00:00 AST 2025", "Asia/Riyadh", 9),
        ("time", "2025-07-01 12:00:00 AST", "America/Puerto_Rico", 16),
        ("time", "2025-07-01 12:00:00 BST", "Asia/Dhaka", 6),
        ("time", "2025-07-01 12:00:00 GST", "Asia/Dubai", 8),
        ("time", "2025-07-01 12:00:00 EST", "Asia/Riyadh", 17),
        ("time", "Tue 2025-07-01 12:00:00 +03", BERLIN, 9),
        ("time", "Tue 2025-07-01 12:00:00 CEST", None, 10),
        ("UtcTime", "2025-07-01 12:00:00", BERLIN, 12),
    ],
)
def test_the_given_zone_decides_what_its_names_mean(tmp_path, name, cell, zone, hour):
    (path := tmp_path / "a.csv").write_text(f"{name},n\n{cell},1\n")
    assert real_times(path, name, zone=zone)[0] == pd.Timestamp(2025, 7, 1, hour, tz="UTC")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """On two files with a gap between them."""
    folder = tmp_path_factory.mktemp("syslog")
    files = [syslog(folder / f"{day}.log", f"2023-02-{day} 08:00", 6) for day in (20, 22)]
    keys = ["data.entity=host", "data.window=5m", f"data.time_zone={BERLIN}", "model=graded", "logger=none"]
    run_main(
        "train", "data=table", f"data.train=[{files[0]},{files[1]}]", *keys, f"output_dir={folder}/run"
    ).succeeded()
    return Detector.load(folder / "run")


def silences(detector, files):
    windows = pd.concat(detector.score_file(files))
    return windows[windows.records == 0]


@pytest.mark.parametrize("start", ["2023-02-28 22:00", "2023-03-26 00:00"])
def test_no_host_is_missed_at_a_time_that_never_was(trained, tmp_path, start):
    assert silences(trained, syslog(tmp_path / "syslog", start, 4)).empty


def test_a_gap_between_files_is_one_note_and_a_silent_host_is_still_missed(trained, tmp_path, caplog):
    first, second = syslog(tmp_path / "a", "2023-03-02 08:00", 2), syslog(tmp_path / "b", "2023-03-05 08:04:50", 2)
    assert silences(trained, [second, first]).empty
    assert caplog.text.count("gap between them, from 2023-03-02T09:00:00Z") == 1
    missed = silences(trained, [first, syslog(second, "2023-03-05 08:00", 2, without=["db1"])])
    assert set(missed.host) == {"db1"}
    assert (missed.window_start.min(), len(missed)) == ("2023-03-05T07:15:00Z", 20)


def test_the_same_gap_within_a_file_is_an_outage(trained, tmp_path):
    first, second = syslog(tmp_path / "a", "2023-03-02 08:00", 2), syslog(tmp_path / "b", "2023-03-02 11:00", 2)
    second.write_text(first.read_text() + second.read_text())
    os.utime(second, (0, pd.Timestamp("2023-03-03").timestamp()))
    assert silences(trained, second).anomaly.tolist() == [1] * 12 * len(HOSTS)


def test_a_series_waits_for_no_record_between_two_files(tmp_path, caplog):
    detector, later = train_on_series(readings(1500)), readings(4000, seed=1, start="2025-03-10")
    paths = {"a": later[:100], "b": later[-100:], "joined": pd.concat([later[:100], later[-100:]])}
    for name, rows in paths.items():
        rows.to_csv(tmp_path / name, index=False)
    apart, joined = (pd.concat(detector.score_file([tmp_path / name for name in each])) for each in ("ab", ["joined"]))
    assert (apart.anomaly[100], joined.anomaly[100]) == (0, 1)
    assert caplog.text.count("gap between them") == 1


def test_training_says_which_year_it_took(tmp_path, caplog):
    path = syslog(Path(tmp_path, "syslog"), "2023-02-20 08:00", 3)
    starts = UserTable(train=path, window="5m").train.rows.categories("window_start")
    assert np.all([start.startswith("2023-02-20") for start in starts])
    assert "starts at 2023-02-20T08:00:00Z (data.year decides)" in caplog.text
