"""These wait for output while the input is still open. How soon it comes is for `make bench` to say."""

import json
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.making import connections, flows, scan
from tests.running import read_json, read_scores, script, wait_for
from tests.watch.logs import has_lines


@contextmanager
def scoring(*keys, **streams):
    with subprocess.Popen([script("score"), *keys], bufsize=0, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def add(path, text):
    with Path(path).open("a") as file:
        file.write(text)


@pytest.mark.parametrize("form", ["csv", "json"])
def test_a_slow_pipe_is_scored_as_it_comes(ocad, detector, detector_file, form):
    rows = flows(3, seed=1)
    text = rows.to_csv(index=False) if form == "csv" else rows.to_json(orient="records", lines=True)
    *header, first, second, third = text.encode().splitlines(keepends=True)
    with (
        Path("out.csv").open("wb") as out,
        scoring(f"detector={detector_file}", "input=-", stdin=-1, stdout=out) as process,
    ):
        process.stdin.write(b"".join([*header, first, second[:9]]))
        wait_for(has_lines("out.csv", 2))
        process.stdin.write(second[9:] + third)
        wait_for(has_lines("out.csv", 4))
        process.stdin.close()
        assert process.wait() == 0
    assert list(read_scores("out.csv").score) == pytest.approx(detector.score(rows), rel=1e-5)


def test_all_of_a_small_file_is_scored_before_anything_is_added(ocad, detector_file):
    flows(1200, seed=1).to_csv("live.log", index=False)
    with scoring(f"detector={detector_file}", "input=live.log", "output=out.jsonl", "follow=true"):
        wait_for(has_lines("out.jsonl", 1200), seconds=60)


def test_a_log_is_followed_through_both_kinds_of_rotation(ocad, detector, detector_file):
    rows = flows(8, seed=1)
    header, *lines = rows.to_csv(index=False).splitlines(keepends=True)
    add("live.log", header + lines[0])
    keys = ["input=live.log", "output=out.jsonl", "follow=true", "bad_rows=skip", "summary=summary.json"]
    with scoring(f"detector={detector_file}", *keys) as process:
        wait_for(has_lines("out.jsonl", 1))
        Path("live.log").rename("live.log.1")
        add("live.log.1", lines[1] + "cut,off\n")
        add("live.log", header + lines[2])
        wait_for(has_lines("out.jsonl", 3))
        Path("live.log").write_text(header + "".join(lines[3:]))
        wait_for(has_lines("out.jsonl", 8))
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 143
    scores = [json.loads(line)["score"] for line in Path("out.jsonl").read_text().splitlines()]
    assert scores == pytest.approx(detector.score(rows), rel=1e-5)
    assert (read_json("summary.json")["rows"], read_json("summary.json")["bad_rows"]) == (8, 1)


def test_a_window_closes_while_the_log_is_quiet_and_takes_late_records_until_then(ocad, windows_file):
    end = 1_699_999_500
    add("live.log", scan("10.0.0.3", end - 100, count=99, seconds=99).to_csv(index=False))
    add("live.log", scan("10.0.0.3", end - 200, count=1).to_csv(index=False, header=False))
    add("out.csv", "row,score,p_value,anomaly,source,line,host,window_start,records,lines\n7,0,1,0,,,earlier,,1,\n")
    with scoring(f"detector={windows_file}", "input=live.log", "output=out.csv", "follow=true", "wait=0s"):
        wait_for(has_lines("out.csv", 3))
    assert read_scores("out.csv")[["host", "records", "anomaly"]].values.tolist() == [
        ["earlier", 1, 0],
        ["10.0.0.3", 100, 1],
    ]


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


def test_lists_cannot_be_followed(ocad, detector_file):
    flows(3).to_csv("log.csv", index=False)
    ocad("score", f"detector={detector_file}", "input=log.csv", "follow=true", "top=3").refused("follow")


def test_json_that_starts_within_a_line_is_still_json(ocad, detector_file):
    Path("log.json").write_text(flows(20).to_json(orient="records", lines=True)[17:])
    keys = [f"detector={detector_file}", "input=log.json", "output=out.csv"]
    ocad("score", *keys).refused("line 1", "JSON")
    ocad("score", *keys, "bad_rows=skip").succeeded()
    assert len(read_scores("out.csv")) == 19


def test_a_file_of_only_damaged_rows_is_no_success(ocad, detector_file):
    flows(20).assign(duration="soon").to_csv("log.csv", index=False)
    ocad("score", f"detector={detector_file}", "input=log.csv", "output=out.csv", "bad_rows=skip").refused("All 20")


def test_a_slow_pipe_gives_the_list_that_a_file_gives(ocad, windows_file):
    text = connections(2, seed=4).sample(frac=1, random_state=0).to_csv(index=False)
    Path("log.csv").write_text(text)
    keys = [f"detector={windows_file}", "fpr=0.2", "by=[host]"]
    ocad("score", *keys, "input=log.csv", "output=file.csv").succeeded()
    with scoring(*keys, "input=-", "output=pipe.csv", stdin=-1) as process:
        for half in (text[:120_000], text[120_000:]):  # the first is more than a pipe holds, so it waits for the reader
            process.stdin.write(half.encode())
            time.sleep(1)
        process.stdin.close()
        assert process.wait() == 0
    file, pipe = (read_scores(name)[["host", "windows", "priority"]] for name in ("file.csv", "pipe.csv"))
    assert pipe.equals(file)
