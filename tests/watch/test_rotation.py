import gzip
import os
import shutil
import subprocess
from itertools import chain
from pathlib import Path

import pytest

from ocad.watch.scorer import StepScorer
from ocad.watch.tail import LogFile
from tests.making import flows
from tests.running import read_json
from tests.watch.logs import (
    LIVE,
    add,
    copy_and_truncate,
    let_the_files_clock_tick,
    numbered_lines,
    numbers,
    rename,
    require,
    written,
)

HEADER, LINES = numbered_lines(40)
DATES, DAYS = ["2026-12-30", "2026-12-31", "2027-01-01", "2027-01-02"], ["30", "31", "1", "2"]


@pytest.fixture
def keys(detector_file):
    return [f"detector={detector_file}", "keep=[n]", "summary=summary.json"]


def assert_each_once(detector, count=40):
    rows = sorted(written(), key=lambda row: int(row["n"]))
    assert [int(row["n"]) for row in rows] == list(range(count))
    assert [row["score"] for row in rows] == pytest.approx(detector.score(flows(40, seed=1))[:count], rel=1e-5)


def nothing():
    yield


@pytest.mark.parametrize("rotate", [lambda: rename(HEADER), copy_and_truncate])
def test_rotations_while_it_is_stopped_lose_and_repeat_nothing(follow, keys, detector, rotate):
    add(HEADER, *LINES[:10])
    follow(nothing(), *keys, "state=state")
    for start in (10, 20):
        add(*LINES[start : start + 10])
        rotate()
    add(*LINES[30:])
    follow(nothing(), *keys, "state=state")
    assert_each_once(detector)
    assert [row["row"] for row in written()] == numbers() == list(range(40))
    assert read_json("summary.json")["rows"] == 40


def test_two_rotations_between_two_looks_and_a_second_writer(follow, keys, detector):
    def events():
        for start in (10, 15):
            add(*LINES[start : start + 5])
            rename(HEADER)
        add(*LINES[20:30])
        yield
        add(*LINES[30:], to="live.log.1")
        yield

    add(HEADER, *LINES[:10])
    follow(events(), *keys)
    assert_each_once(detector)


def test_a_log_is_followed_through_a_renaming_and_then_a_rewriting(follow, keys, detector):
    def events():
        rename(HEADER)
        add(LINES[1], b"cut,off\n", to="live.log.1")
        add(LINES[2])
        yield
        LIVE.write_bytes(b"".join([HEADER, *LINES[3:]]))
        yield

    add(HEADER, LINES[0])
    follow(events(), *keys)
    assert numbers() == list(range(40))
    assert_each_once(detector)
    assert (read_json("summary.json")["rows"], read_json("summary.json")["bad_rows"]) == (40, 1)


@pytest.mark.parametrize("is_stopped", [True, False])
def test_a_log_that_is_written_anew_with_the_same_long_start_is_read_from_its_start(follow, keys, is_stopped):
    """As when a program starts each log with the same records. The new one outgrows the old before the next look."""

    def rewrite():
        copy_and_truncate()
        add(header, *lines[:200], *lines[250:])

    def events():
        rewrite()
        yield

    header, lines = numbered_lines(350)
    add(header, *lines[:250])
    if is_stopped:
        follow(nothing(), *keys)
        rewrite()
    follow(nothing() if is_stopped else events(), *keys)
    assert numbers() == [*range(250), *range(200), *range(250, 350)]


def test_files_that_were_rotated_before_it_began_are_not_scored(follow, keys):
    add(HEADER, *LINES[:10])
    rename(HEADER)
    add(*LINES[10:20])
    follow(nothing(), *keys)
    assert numbers() == list(range(10, 20))


def test_a_log_that_went_without_a_copy_is_counted_and_named(follow, keys):
    add(HEADER, *LINES[:10])
    follow(nothing(), *keys, "state=state")
    LIVE.write_bytes(b"".join([HEADER, *LINES[20:]]))
    outcome = follow(nothing(), *keys, "state=state")
    assert numbers() == [*range(10), *range(20, 40)]
    assert "live.log was emptied or removed after line 11" in outcome.err
    assert read_json("summary.json")["lost_files"] == 1


def test_the_header_carries_over_a_truncation(follow, keys, detector):
    def events():
        copy_and_truncate()
        yield
        add(*LINES[10:])
        yield

    add(HEADER, *LINES[:10])
    follow(events(), *keys)
    assert_each_once(detector)


def test_nuls_a_huge_line_and_a_rotation_within_a_line_do_not_stop_it(follow, keys, detector):
    def events():
        copy_and_truncate()
        os.truncate(LIVE, 20 << 20)
        add(*LINES[10:20])
        yield
        add(b"x" * (9 << 20), b"\n", *LINES[20:30], LINES[30][:9])
        yield
        rename()
        add(LINES[30][9:], *LINES[31:])
        yield

    add(HEADER, *LINES[:10])
    assert follow(events(), *keys, "bad_rows=skip").code == 143
    assert_each_once(detector)
    assert read_json("summary.json")["bad_rows"] == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_character_may_be_split_between_two_writes(follow, keys, detector, encoding):
    text = b"".join([HEADER, *LINES]).decode().encode(encoding)
    cut = text.index("é".encode(encoding)[-2:]) + 1

    def events():
        add(text[cut:])
        yield

    add(text[:cut])
    follow(events(), *keys)
    assert_each_once(detector)


def test_an_unfinished_line_waits_for_the_next_run(ocad, keys, detector):
    add(HEADER, *LINES[:10], LINES[10][:-3])
    keys = [*keys, "input=live.log", "output=out.jsonl", "state=state"]
    assert "line 12 is not finished" in ocad("score", *keys).succeeded().err
    add(LINES[10][-3:], *LINES[11:])
    ocad("score", *keys).succeeded()
    ocad("score", *keys).succeeded()
    assert_each_once(detector)


def test_its_own_output_may_be_rotated(follow, keys):
    def events():
        Path("out.csv").rename("out.csv.1")
        add(*LINES[10:25])
        yield
        Path("out.csv.2").write_bytes(Path("out.csv").read_bytes())
        os.truncate("out.csv", 0)
        add(*LINES[25:])
        yield

    add(HEADER, *LINES[:10])
    follow(events(), *keys, output="out.csv")
    parts = [Path(name).read_text().splitlines() for name in ("out.csv.1", "out.csv.2", "out.csv")]
    assert [len(part) for part in parts] == [11, 16, 16]
    assert {part[0].split(",")[0] for part in parts} == {"row"}


def test_sigterm_ends_it_with_its_summary_and_no_error(follow, keys):
    add(HEADER, *LINES)
    outcome = follow(nothing(), *keys)
    assert outcome.code == 143
    assert "Scored 40 rows" in outcome.err
    assert "Error" not in outcome.err


def test_a_restart_without_a_key_for_the_state_repeats_nothing(follow, keys, detector):
    add(HEADER, *LINES[:10])
    follow(nothing(), *keys)
    add(*LINES[10:])
    follow(nothing(), *keys)
    assert_each_once(detector)


def test_state_none_keeps_none(follow, keys):
    add(HEADER, *LINES)
    for _ in range(2):
        follow(nothing(), *keys, "state=none")
    assert (numbers(), list(Path().glob("*state")), Path("none").exists()) == ([*range(40)] * 2, [], False)


@pytest.mark.parametrize(("log", "days"), [("logs/access.*.log", DAYS), ("logs/*", DATES), ("logs", DAYS)])
def test_new_dated_files_are_followed_while_it_runs_and_while_it_is_stopped(follow, keys, log, days):
    def start(day):
        add(HEADER, *LINES[10 * day : 10 * day + 5], to=f"logs/access.{days[day]}.log")

    def finish(day):
        add(*LINES[10 * day + 5 : 10 * day + 10], to=f"logs/access.{days[day]}.log")

    def events():
        for action, day in ((finish, 0), (start, 1), (finish, 1), (start, 2)):
            action(day)
            yield

    Path("logs").mkdir()
    start(0)
    follow(events(), *keys, log=log, output="logs/out.jsonl")
    finish(2)
    start(3)
    finish(3)
    follow(nothing(), *keys, log=log, output="logs/out.jsonl")
    assert numbers("logs/out.jsonl") == list(range(40))
    assert read_json("summary.json")["lost_files"] == 0


def test_a_glob_of_many_files_is_read_in_order_and_then_its_packed_copies_are_not(follow, keys):
    def events():
        for path in list(Path().glob("day*.log")):
            Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
            path.unlink()
        yield

    for day, line in enumerate(LINES):
        add(HEADER, line, to=f"day{day}.log")
    follow(events(), *keys, log="day*")
    follow(nothing(), *keys, log="day*")
    assert numbers() == list(range(40))


@pytest.mark.parametrize("rotate", [lambda: rename(HEADER), copy_and_truncate])
def test_a_glob_of_a_log_and_its_rotations_is_read_oldest_first_and_the_log_is_followed(follow, keys, rotate):
    def events():
        add(*LINES[25:30])
        yield
        rotate()
        add(*LINES[30:])
        yield

    add(HEADER)
    for start in (0, 10):
        add(*LINES[start : start + 10])
        rename(HEADER)
    add(*LINES[20:25])
    follow(events(), *keys, log="live.log*")
    assert numbers() == list(range(40))


@pytest.mark.parametrize(
    ("log", "setting"),
    [("live.log", "addextension .old"), ("live", "addextension .log"), ("live.json", "addextension .log\ncompress")],
)
def test_what_logrotate_does_while_it_is_stopped_loses_nothing(follow, keys, log, setting):
    require("logrotate")
    Path("rotate.conf").write_text(f"{Path(log).resolve()} {{\nrotate 5\ncreate\n{setting}\n}}\n")
    add(HEADER, *LINES[:5], to=log)
    follow(nothing(), *keys, log=log)
    for start in (5, 15, 25):
        add(*LINES[start : start + 10], to=log)
        subprocess.run(["logrotate", "--force", "--state=rotate.status", "rotate.conf"], check=True)
    add(*LINES[35:], to=log)
    follow(nothing(), *keys, log=log)
    assert numbers() == list(range(40))


@pytest.mark.parametrize("rotate", [lambda: rename(HEADER), copy_and_truncate])
@pytest.mark.parametrize("moment", [(StepScorer, "__init__"), (LogFile, "read")], ids=["loading", "after a look"])
def test_a_rotation_while_it_starts_loses_nothing(follow, keys, monkeypatch, rotate, moment):
    def after_rotation(*arguments):
        monkeypatch.setattr(*moment, usual)
        let_the_files_clock_tick()
        rotate()
        add(*LINES[20:])
        return usual(*arguments)

    add(HEADER, *LINES[:10])
    rename(HEADER)
    add(*LINES[10:20])
    usual = getattr(*moment)
    monkeypatch.setattr(*moment, after_rotation)
    follow(nothing(), *keys)
    assert numbers() == list(range(10, 40))


@pytest.mark.parametrize("is_copied_before_the_start", [True, False])
def test_lines_that_it_read_between_the_copying_and_the_emptying_count_once(follow, keys, is_copied_before_the_start):
    def events():
        if not is_copied_before_the_start:
            shutil.copy(LIVE, "live.log.1")
        add(*LINES[10:12])
        yield
        os.truncate(LIVE, 0)
        add(*LINES[12:])
        yield
        yield

    add(HEADER, *LINES[:10])
    if is_copied_before_the_start:
        shutil.copy(LIVE, "live.log.1")
    follow(events(), *keys)
    assert (numbers(), read_json("summary.json")["lost_files"]) == (list(range(40)), 0)


@pytest.mark.parametrize("more", [[], ["state=state"]])
def test_a_file_that_is_named_twice_is_read_once(ocad, keys, more):
    add(HEADER, *LINES)
    Path("link.log").symlink_to(LIVE)
    ocad("score", *keys, "input=[live.log,link.log,live*,./live.log]", "output=out.jsonl", *more).succeeded()
    assert numbers() == list(range(40))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_more_files_than_it_keeps_open_may_all_grow(follow, keys, detector, monkeypatch, encoding):
    def write(start):
        for number in range(start, start + 10):
            with Path(f"host{number % 10}.log").open("a", encoding=encoding) as file:
                file.write((LINES[number] if start else HEADER + LINES[number]).decode())
        yield

    monkeypatch.setattr("ocad.watch.rotation._MOST_OPEN", 3)
    follow(chain(write(0), write(10)), *keys, log="host*.log")
    follow(chain(write(20), write(30)), *keys, log="host*.log")
    assert_each_once(detector)
    assert all(row["line"] == 2 + int(row["n"]) // 10 for row in written())


def test_dated_files_that_were_packed_while_it_was_stopped_are_read(follow, keys):
    Path("day0.log.gz").write_bytes(gzip.compress(HEADER + LINES[39]))
    add(HEADER, *LINES[:5], to="day1.log")
    follow(nothing(), *keys, log="day*.log")
    Path("day1.log").unlink()
    for day in (1, 2):
        Path(f"day{day}.log.gz").write_bytes(gzip.compress(b"".join([HEADER, *LINES[10 * day - 10 : 10 * day]])))
    add(HEADER, *LINES[20:30], to="day3.log")
    follow(nothing(), *keys, log="day*.log")
    assert (numbers(), read_json("summary.json")["lost_files"]) == (list(range(30)), 0)


@pytest.mark.parametrize("log", ["logs/live.log", "logs/*.log"])
def test_a_log_whose_disk_comes_after_the_restart_goes_on_where_it_was(follow, keys, log):
    def events():
        yield
        Path("away").rename("logs")
        add(*LINES[20:], to="logs/live.log")
        yield

    Path("logs").mkdir()
    add(HEADER, *LINES[:20], to="logs/live.log")
    follow(nothing(), *keys, log=log)
    Path("logs").rename("away")
    follow(nothing(), *keys, log=log)
    follow(events(), *keys, log=log)
    assert (numbers(), read_json("summary.json")["lost_files"]) == (list(range(40)), 0)


def test_an_empty_log_that_is_filled_and_packed_between_two_looks_keeps_its_turn(follow, keys):
    def events():
        rename()
        yield
        for start, rotate in ((10, copy_and_truncate), (20, rename), (30, rename)):
            add(*LINES[start : start + 10])
            rotate()
        yield

    add(HEADER, *LINES[:10])
    follow(events(), *keys)
    assert numbers() == list(range(40))
