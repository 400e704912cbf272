"""Wrong clocks, late hosts and dead logs."""

import numpy as np
import pandas as pd
import pytest

from tests.making import connections, scan
from tests.running import read_json
from tests.watch.logs import add, as_lines, replay, whole, written

START, TEN_YEARS = 1_699_999_200, 3650 * 86_400
COLUMNS = ["host", "window_start", "records", "anomaly"]


def found():
    return pd.DataFrame(written())


def as_it_happens(records, clock, every=60):
    """Each record is written at its time `came`."""
    lines = np.array(as_lines(records.drop(columns="came"))[1], object)
    for minute in range(START + every, int(records.came.max()) + 2 * every, every):
        clock.seconds_ahead += every
        add(*lines[records.came.between(minute - every, minute, "left").to_numpy()])
        yield


def assert_as_in(expected, rows, least):
    expected = expected[: len(rows)]
    assert len(rows) >= least
    pd.testing.assert_frame_equal(rows[COLUMNS], expected[COLUMNS])
    np.testing.assert_allclose(rows[["score", "urgency"]], expected[["score", "urgency"]], rtol=1e-4)


def test_a_record_two_hours_ahead_at_the_end_of_a_read_changes_nothing(ocad, windows_file):
    records = connections(4, seed=3)
    header, lines = as_lines(pd.concat([records[:1400], scan("10.0.9.9", START + 10_800, count=1), records[1400:]]))
    keys = [f"detector={windows_file}", "input=live.log", "output=out.jsonl", "state=state"]
    for part in ([header, *lines[:1401]], lines[1401:]):
        add(*part)
        ocad("score", *keys).succeeded()
    assert_as_in(whole(ocad, header, lines, keys[0]), found(), least=47 * 12)
    assert "10.0.9.9" in set(found().host)


@pytest.mark.parametrize("culprit", ["10.0.0.3", "10.0.9.9"])
def test_after_a_line_ten_years_ahead_a_scan_is_urgent_and_a_dead_host_is_missed(
    ocad, follow, clock, windows_file, culprit
):
    records = pd.concat([connections(2, seed=3), scan("10.0.0.3", START + 5400)])
    records = records[(records.host != "10.0.0.5") | (records.ts < START + 4500)].assign(came=lambda rows: rows.ts)
    wrong = scan(culprit, START + TEN_YEARS, count=1).assign(came=START + 1799.999)
    records = pd.concat([records, wrong]).sort_values("came")
    header, lines = as_lines(records.drop(columns="came"))
    add(header)
    follow(as_it_happens(records, clock, every=150), f"detector={windows_file}", "state=none")
    rows, expected = found(), whole(ocad, header, lines, f"detector={windows_file}")
    is_wrong = rows.window_start > "2033"
    assert_as_in(expected, rows[~is_wrong].reset_index()[: 23 * 12], least=23 * 12)
    assert rows[is_wrong][["host", "records"]].values.tolist() == [[culprit, 1]]
    assert rows[(rows.host == "10.0.0.3") & (rows.records > 200)].urgency.max() > 0
    assert rows[(rows.host == "10.0.0.5") & (rows.records == 0)].anomaly.sum() >= 8


def test_one_clock_that_runs_ahead_closes_nobodys_windows(follow, windows_file):
    records = connections(1, seed=3, hosts=4)
    header, lines = as_lines(records.assign(ts=records.ts + 900 * (records.host == "10.0.0.2")))
    add(header)
    follow(replay(lines, 8), f"detector={windows_file}", "state=none", "summary=summary.json")
    assert len(found()) >= 36
    assert not found().duplicated(["host", "window_start"]).any()
    assert read_json("summary.json")["late_records"] == 0


def test_a_watch_recovers_when_the_whole_logs_clock_is_set_right_again(follow, windows_file):
    records = pd.concat([connections(2, seed=3), scan("10.0.0.3", START + 5400)]).sort_values("ts")
    records = records[(records.host != "10.0.0.5") | (records.ts < START + 4500)]
    header, lines = as_lines(
        records.assign(ts=records.ts + 30 * 86_400 * records.ts.between(START + 1200, START + 2400))
    )
    add(header)
    follow(replay(lines, 120), f"detector={windows_file}", "state=none")
    rows = found()
    after = rows[rows.index > rows.index[rows.window_start > "2023-12"].max()]
    assert after[(after.host == "10.0.0.3") & (after.records > 200)].urgency.max() > 0
    assert after[(after.host == "10.0.0.5") & (after.records == 0)].anomaly.sum() >= 7
    assert not after.late[-100:].any()


def test_runs_from_cron_find_the_silence_of_a_dead_log(ocad, clock, windows_file):
    header, lines = as_lines(connections(1, seed=3))
    add(header, *lines)
    for _ in range(4):
        ocad("score", f"detector={windows_file}", "input=live.log", "output=out.jsonl", "state=state").succeeded()
        clock.seconds_ahead += 1200
    silent = found()[found().records == 0]
    assert (len(silent), silent.anomaly.sum(), found().records.sum()) == (11 * 12, 11 * 12, len(lines))


def test_what_was_written_while_it_was_away_is_read_before_any_window_closes(ocad, clock, windows_file, monkeypatch):
    """Most hosts are quiet in that time, so their clocks have run on to the present."""
    records = connections(3, seed=3)
    records = records[(records.ts < START + 1800) | (records.host == "10.0.0.1")]
    header, lines = as_lines(records)
    keys = [f"detector={windows_file}", "input=live.log", "output=out.jsonl", "state=state"]
    add(header, *lines[:-280])
    ocad("score", *keys).succeeded()
    add(*lines[-280:])
    clock.seconds_ahead += 9000
    monkeypatch.setattr("ocad.watch.tail.BLOCK_BYTES", 400)
    ocad("score", *keys).succeeded()
    assert_as_in(whole(ocad, header, lines, keys[0]), found(), least=35 * 12)


def delayed(records, delays):
    records = records.assign(came=records.ts + delays * (records.host == "10.0.0.2")).sort_values("came")
    add(as_lines(records.drop(columns="came"))[0])
    return records


def test_a_host_that_is_always_late_is_never_silent_and_soon_has_whole_windows(follow, clock, windows_file):
    records = delayed(connections(2, seed=3), 17 * 60)
    events = as_it_happens(records[records.came < START + 7200], clock, every=100)
    follow(events, f"detector={windows_file}", "state=none")
    rows = found()
    own, counts = rows[rows.host == "10.0.0.2"], records[records.host == "10.0.0.2"].groupby(records.ts // 300).size()
    assert rows.records.min() > 0
    assert own.records[own.late == 0].tolist() == counts.tolist()[1:20]
    assert own.records[own.late == 1].sum() == counts[:1].sum()
    assert set(rows.groupby("host").size().drop("10.0.0.2")) == {23}


def test_a_delay_gives_silence_and_late_rows_only_the_first_time_and_a_death_is_found(follow, clock, windows_file):
    records = connections(3, seed=3)
    records = records[(records.host != "10.0.0.2") | (records.ts < START + 7500)]
    delays = sum((end - records.ts) * records.ts.between(end - 1020, end) for end in (START + 2820, START + 6420))
    follow(
        as_it_happens(delayed(records, delays), clock, every=100), f"detector={windows_file}", "summary=summary.json"
    )
    own = found()[found().host == "10.0.0.2"]
    own = own.assign(window=(pd.to_datetime(own.window_start).map(pd.Timestamp.timestamp) - START) // 300)
    assert own.window[own.records == 0].tolist()[:3] == [6, 7, 25]
    assert own.window[own.late == 1].tolist() == [6, 7]
    assert own.records[own.late == 1].sum() == read_json("summary.json")["late_records"]
    assert own.records.sum() == (records.host == "10.0.0.2").sum()


def test_a_stall_of_the_whole_log_delays_no_later_silence(follow, clock, windows_file):
    records = connections(3, seed=3)
    records = records[(records.host != "10.0.0.2") | (records.ts < START + 7500)]
    records = records.assign(came=records.ts.mask(records.ts.between(START + 1800, START + 6000), START + 6000))
    add(as_lines(records.drop(columns="came"))[0])
    events = as_it_happens(records[records.ts < START + 8400], clock, every=200)
    follow(events, f"detector={windows_file}", "state=none")
    assert found()[found().host == "10.0.0.2"].records.tolist()[-3:] == [0, 0, 0]
