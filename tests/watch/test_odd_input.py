"""A watch counts, waits or keeps what it has, and goes on."""

import errno
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ocad.watch.tail import Content
from tests.making import connections, flows
from tests.running import read_json, read_scores
from tests.watch.logs import LIVE, add, as_lines, barely_trained, numbered_lines, numbers, rename, replay, written

HEADER, LINES = numbered_lines(40)
JSON_LINES = numbered_lines(40, "json")[1]
MANY_KEYS = json.dumps(dict.fromkeys(map(str, range(10_001)), 1)).encode() + b"\n"


@pytest.fixture
def keys(detector_file):
    return [f"detector={detector_file}", "keep=[n]", "summary=summary.json"]


@pytest.mark.parametrize(
    "lines",
    [
        [HEADER, *LINES[:20], b"restarting\n", *LINES[20:]],
        [HEADER, *LINES[:20], b"\0\xff\xfe\n", *LINES[20:]],
        [b"Jan 1, 00:00, web, newsyslog, 7, logfile, turned over\n", HEADER, *LINES],
        [b"logfile turned over\n", *JSON_LINES],
        [*JSON_LINES[:20], MANY_KEYS, *JSON_LINES[20:]],
    ],
    ids=["text", "binary", "before the header", "before JSON", "too many keys"],
)
@pytest.mark.parametrize("at_once", [1, 50])
def test_an_odd_line_is_counted(follow, keys, lines, at_once):
    add(b"")
    outcome = follow(replay(lines, at_once), *keys)
    assert outcome.code == 143, outcome.err
    assert (numbers(), read_json("summary.json")["bad_rows"]) == (list(range(40)), 1)


def test_damaged_rows_are_named_counted_and_skipped(ocad, detector, detector_file):
    rows = flows(300, seed=1)
    lines = rows.to_csv(index=False).splitlines()
    damage = {210: "1,2", 220: "10.0.0.1,soon,1,100,1,web", 230: "10.0.0.1,\0\0", 240: '10.0.0.1,"20,1,100,1,web'}
    for number, line in damage.items():
        lines.insert(number - 1, line)
    Path("log.csv").write_text("\n".join(lines))
    keys = [f"detector={detector_file}", "input=log.csv", "output=out.csv"]
    ocad("score", *keys).refused("log.csv, line")
    outcome = ocad("score", *keys, "bad_rows=skip", "summary=summary.json").succeeded()
    assert list(read_scores("out.csv").score) == pytest.approx(detector.score(rows), rel=1e-5)
    assert read_json("summary.json")["bad_rows"] == 4
    assert all(f"line {number}" in outcome.err for number in damage)


def test_json_that_starts_within_a_line_is_still_json(ocad, detector_file):
    Path("log.json").write_text(flows(20).to_json(orient="records", lines=True)[17:])
    keys = [f"detector={detector_file}", "input=log.json", "output=out.csv"]
    ocad("score", *keys).refused("line 1", "JSON")
    ocad("score", *keys, "bad_rows=skip").succeeded()
    assert len(read_scores("out.csv")) == 19


def test_a_file_of_only_damaged_rows_is_no_success(ocad, detector_file):
    flows(20).assign(duration="soon").to_csv("log.csv", index=False)
    ocad("score", f"detector={detector_file}", "input=log.csv", "output=out.csv", "bad_rows=skip").refused("All 20")


def test_damaged_rows_from_before_a_restart_stay_in_the_summary(follow, keys):
    for lines in ([HEADER, *LINES[:20]], LINES[20:]):
        add(*lines, b"restarting\n")
        follow(iter(()), *keys)
    summary = read_json("summary.json")
    assert (summary["bad_rows"], len(summary["first_bad_rows"])) == (2, 2)


def test_an_open_quote_does_not_hold_up_runs_from_cron(ocad, keys, monkeypatch):
    monkeypatch.setattr("ocad.watch.parser._QUOTE_SECONDS", 0.1)
    add(HEADER, *LINES[:20], b'7,"web\n', *LINES[20:])
    ocad("score", *keys, "input=live.log", "output=out.jsonl", "state=state").succeeded()
    assert (numbers(), read_json("summary.json")["bad_rows"]) == (list(range(40)), 1)


def test_an_odd_line_stops_it_if_that_is_asked_for(follow, keys):
    add(HEADER, *LINES[:20], b"restarting\n")
    follow(iter(()), *keys, "bad_rows=stop").refused("line 22")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [(flows(40).assign(duration="soon"), "row(s) are damaged"), (flows(40).rename(columns={"bytes": "size"}), "bytes")],
)
def test_the_wrong_log_is_refused_and_no_line_of_it_counts_as_read(follow, keys, rows, cause):
    rows.assign(n=0).to_csv(LIVE, index=False)
    for _ in range(2):
        follow(iter(()), *keys).refused(cause)


@pytest.mark.parametrize("log", ["logs/live.log", "logs/live.*"])
def test_it_waits_for_a_log_that_is_not_there_yet(follow, keys, log):
    def events():
        yield
        Path("logs").mkdir()
        add(HEADER, *LINES, to="logs/live.log")
        yield

    assert "waits" in follow(events(), *keys, log=log).err
    assert numbers() == list(range(40))


def test_without_following_a_missing_log_is_a_mistake(ocad, keys):
    ocad("score", *keys, "input=live.log", "state=state").refused("There is no file live.log")


@pytest.mark.parametrize("barred", ["live.log", "live.log.1"])
def test_it_waits_while_a_file_cannot_be_read_and_misses_nobody_for_that(
    follow, clock, windows_file, monkeypatch, barred
):
    def opening(self, path):
        if path.name == barred:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        usual(self, path)

    def events():
        with monkeypatch.context() as patch:
            patch.setattr(Content, "__init__", opening)
            add(*lines[720:1000])
            rename(header)
            add(*lines[1000:])
            clock.seconds_ahead += 1800
            yield
            yield
        yield

    usual, (header, lines) = Content.__init__, as_lines(connections(1, seed=3))
    add(header, *lines[:720])
    outcome = follow(events(), f"detector={windows_file}")
    assert outcome.code == 143
    assert "cannot be read" in outcome.err or barred != "live.log"
    assert (len(written()), min(row["records"] for row in written()) > 0) == (11 * 12, True)


@pytest.mark.parametrize("has_read_in_this_run", [True, False])
def test_sighup_keeps_the_detector_if_the_new_one_needs_an_absent_column(
    follow, detector_file, greedy_file, has_read_in_this_run
):
    def events():
        shutil.copy(greedy_file, "current")
        signal.raise_signal(signal.SIGHUP)
        yield
        yield from replay(LINES[20:])

    shutil.copy(detector_file, "current")
    add(HEADER, *LINES[:20])
    if not has_read_in_this_run:
        follow(iter(()), "detector=current", "keep=[n]")
    outcome = follow(events(), "detector=current", "keep=[n]")
    assert "SIGHUP changed nothing" in outcome.err
    assert "flags" in outcome.err
    assert (outcome.code, numbers()) == (143, list(range(40)))


@pytest.fixture(scope="module")
def greedy_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("detector") / "greedy.safetensors"
    barely_trained(flows(300).assign(flags=lambda rows: rows.duration * 2)).save(path)
    return path


def test_sighup_during_the_imports_does_not_end_it(ocad, detector_file):
    program = """
import os, signal, sys
from ocad.cli.score import main

class Hanging:
    def find_spec(self, name, *arguments):
        if name == "pyarrow":
            os.kill(os.getpid(), signal.SIGHUP)

sys.meta_path.insert(0, Hanging())
main()
"""
    add(HEADER, *LINES)
    keys = [f"detector={detector_file}", "input=live.log", "output=out.jsonl", "keep=[n]", "state=state"]
    done = subprocess.run([sys.executable, "-c", program, *keys], capture_output=True, text=True)
    assert (done.returncode, "SIGHUP loaded" in done.stderr) == (0, True)
    assert numbers() == list(range(40))
