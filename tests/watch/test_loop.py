import re
import resource
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ocad import Detector
from tests.making import connections, flows, scan
from tests.running import read_json, read_scores, wait_for
from tests.watch.logs import add, as_lines, barely_trained, numbered_lines, numbers, rename, replay, written

START = 1_699_999_200
HEADER, LINES = numbered_lines(300)


def once(ocad, detector_file, *keys):
    return ocad("score", f"detector={detector_file}", "input=live.log", "output=out.jsonl", "keep=[n]", *keys)


@pytest.mark.parametrize("keys", [[], ["state=state"]])
def test_alerts_only_writes_the_flagged_rows_with_their_lines(ocad, detector, detector_file, keys):
    add(HEADER, *LINES)
    once(ocad, detector_file, "alerts_only=true", *keys).succeeded()
    assert numbers() == np.flatnonzero(detector.predict(flows(300, seed=1))).tolist() != []
    assert [row["line"] for row in written()] == [number + 2 for number in numbers()]


def test_lists_cannot_be_followed(ocad, detector_file):
    flows(3).to_csv("log.csv", index=False)
    ocad("score", f"detector={detector_file}", "input=log.csv", "follow=true", "top=3").refused("follow")


def test_all_of_a_small_file_is_scored_before_anything_is_added(follow, detector_file):
    def events():
        counts.append(len(written()))
        yield

    counts = []
    flows(1200, seed=1).to_csv("live.log", index=False)
    follow(events(), f"detector={detector_file}")
    assert counts == [1200]


def test_a_window_closes_while_the_log_is_quiet_and_takes_late_records_until_then(follow, clock, windows_file):
    def events():
        clock.seconds_ahead += 5
        yield

    end = START + 300
    header, lines = as_lines(pd.concat([scan("10.0.0.3", end - 100, 99, 99), scan("10.0.0.3", end - 200, 1)]))
    add(header, *lines)
    without_late = "row,score,p_value,anomaly,source,line,host,window_start,records,lines,urgency,row_fingerprint"
    Path("out.csv").write_text(f"{without_late}\n7,0,1,0,,,earlier,,1,,0,\n")  # as release 0.4 began it
    follow(events(), f"detector={windows_file}", "wait=0s", output="out.csv")
    found = read_scores("out.csv")[["host", "records", "anomaly"]]
    assert found.values.tolist() == [["earlier", 1, 0], ["10.0.0.3", 100, 1]]


def test_the_summary_the_episodes_and_the_page_are_there_while_it_runs(follow, windows_file, monkeypatch):
    monkeypatch.setattr("ocad.watch.loop._REFRESH_SECONDS", 0)
    monkeypatch.setattr("ocad.watch.loop._RESTING", 0)
    header, lines = as_lines(pd.concat([connections(2, seed=3), scan("10.9.9.9", START + 4000)]).sort_values("ts"))

    def events():
        wait_for(Path("page.html").exists, seconds=30)
        assert "10.9.9.9" not in Path("page.html").read_text()
        add(*lines[1000:])
        for _ in range(3000):
            if "10.9.9.9" in Path("page.html").read_text():
                break
            wait_for(iter([False, True]).__next__)
            yield
        seen.update(summary=read_json("summary.json"), episodes=read_scores("episodes.csv"))

    seen = {}
    add(header, *lines[:1000])
    follow(events(), f"detector={windows_file}", "report=page.html", "episodes=episodes.csv", "summary=summary.json")
    assert seen["episodes"].host[0] == "10.9.9.9"
    assert seen["summary"]["rows"] == len(written())


def test_sighup_takes_up_another_detector_and_keeps_the_open_windows(follow, windows_file):
    successor = barely_trained(connections(seed=9).drop(columns="state"), entity="host", window="5m")
    records = connections(2, seed=3)
    header, lines = as_lines(records)

    def events():
        Path("current").write_bytes(b"half a file")
        signal.raise_signal(signal.SIGHUP)
        yield
        successor.save("current")
        signal.raise_signal(signal.SIGHUP)
        yield
        before.append(len(written()))
        add(*lines[1500:])
        yield

    before = []
    shutil.copy(windows_file, "current")
    add(header, *lines[:1500])
    outcome = follow(events(), "detector=current")
    assert "SIGHUP changed nothing" in outcome.err
    found = pd.DataFrame(written())
    counts = records.groupby([records.ts // 300, "host"]).size()
    assert list(found.records) == list(counts)[: len(found)]
    old, new = (each.score(records)[before[0] : len(found)] for each in (Detector.load(windows_file), successor))
    later = found.score[before[0] :]
    assert np.abs(later - new).mean() < np.abs(later - old).mean() / 3


def test_a_detector_with_other_keys_is_refused(ocad, windows_file, detector_file):
    add(HEADER, *LINES)
    once(ocad, detector_file, "state=state").succeeded()
    ocad("score", f"detector={windows_file}", "input=live.log", "state=state").refused("another entity")


@pytest.mark.parametrize("has_state", [True, False])
def test_a_full_disk_leaves_only_whole_lines(ocad, detector_file, has_state, follow):
    """A limit on the size of files stands in for the disk. The output reaches it before the state does."""
    add(b'{"earlier": "' + b"x" * 2_000_000 + b'"}\n', to="out.jsonl")
    add(HEADER, *LINES)
    keys = [f"detector={detector_file}", "keep=[n]", "state=state" if has_state else "state=none"]
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_010_000, before[1]))
    try:
        outcome = follow(iter(()), *keys)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (outcome.code, "out.jsonl" in outcome.err) == (1, True)
    first = len(written()) - 1
    assert 0 < first < 300
    follow(iter(()), *keys)
    assert [int(row["n"]) for row in written()[1:]] == [*range(0 if has_state else first), *range(300)]


def test_rows_are_not_added_to_a_table_with_other_columns(follow, detector_file):
    add(HEADER, *LINES[:3])
    follow(iter(()), f"detector={detector_file}", "keep=[n]", output="out.csv")
    before = Path("out.csv").read_bytes()
    add(*LINES[3:6])
    follow(iter(()), f"detector={detector_file}", "keep=[n]", "explain=1", output="out.csv").refused("other columns")
    assert Path("out.csv").read_bytes() == before


def test_a_torn_line_of_an_earlier_run_is_not_joined_to_the_next(follow, detector_file):
    add(b'{"row": 0, "n": "-1"}\n{"row": 1, "sco', to="out.jsonl")
    add(HEADER, *LINES[:3])
    assert "torn line" in follow(iter(()), f"detector={detector_file}", "keep=[n]").err
    assert numbers() == [-1, 0, 1, 2]


def test_training_shows_how_late_records_come_and_later_ones_are_counted(follow):
    def logged_at_their_end(records):
        ends = records.ts + 500 * (np.random.default_rng(0).random(len(records)) < 0.2)
        return records.iloc[np.argsort(ends.to_numpy())]

    barely_trained(logged_at_their_end(connections()), entity="host", window="5m").save("late")
    header, lines = as_lines(logged_at_their_end(connections(1, seed=3)))
    late = {}
    for wait in ([], ["wait=2m"]):
        Path("live.log").write_bytes(header)
        follow(replay(lines), "detector=late", "summary=summary.json", *wait, output=f"{len(wait)}.jsonl")
        late[bool(wait)] = read_json("summary.json")["late_records"]
    assert late[False] == 0 < late[True]
    assert not pd.DataFrame(written("0.jsonl")).duplicated(["host", "window_start"]).any()


def test_the_pages_command_finds_records_that_have_been_rotated(ocad, windows_file):
    header, lines = as_lines(pd.concat([connections(1, seed=3), scan("10.9.9.9", START + 600)]).sort_values("ts"))
    add(header, *lines)
    ocad("score", f"detector={windows_file}", "input=live.log", "state=state", "report=page.html").succeeded()
    rename()
    command = re.search(r'class="command">ocad-records (.*)</pre>', Path("page.html").read_text())[1]
    assert "Found 600 record(s)" in ocad("records", *shlex.split(command)).succeeded().err
