"""No command replaces a watch's files, or a person's verdicts."""

import gzip
import os
import stat
from pathlib import Path

import pandas as pd
import pytest

from tests.making import QUICK, connections, flows, scan
from tests.running import read_scores
from tests.watch.logs import LIVE, add, as_lines, numbered_lines, numbers

HEADER, LINES = numbered_lines(40)


@pytest.mark.parametrize("state", ["none", "elsewhere.state"])
def test_a_running_watchs_output_is_refused_to_all_others(ocad, follow, detector_file, state):
    def events():
        keys = [f"detector={detector_file}", "input=live.log", "output=out.jsonl"]
        for command, *more in (["score"], ["records"], ["score", "state=other.state"]):
            ocad(command, *keys, *more).refused("out.jsonl is in use")
        if state != "none":
            ocad("score", *keys[:2], f"state={state}").refused(f"{state} is in use")
        add(*LINES[20:])
        yield

    add(HEADER, *LINES[:20])
    assert follow(events(), f"detector={detector_file}", "keep=[n]", f"state={state}").code == 143
    assert numbers() == list(range(40))


def test_a_stopped_watchs_files_are_refused_until_its_state_is_gone(ocad, detector_file):
    add(HEADER, *LINES)
    keys = [f"detector={detector_file}", "input=live.log", "keep=[n]"]
    ocad("score", *keys, "output=out.jsonl", "state=cron.state").succeeded()
    for more in (["output=out.jsonl", "top=1"], ["summary=out.jsonl"], ["output=cron.state"]):
        ocad("score", *keys, *more).refused("belongs to the watch", "cron.state")
    assert numbers() == list(range(40))
    Path("cron.state").unlink()
    ocad("score", *keys, "output=out.jsonl").succeeded()


SAVED_AS = {
    "alerts.csv": lambda rows: rows.to_csv(index=False).encode(),
    "excel.csv": lambda rows: rows.rename(columns=str.title).to_csv(index=False, sep=";").encode("utf-16"),
    "alerts.csv.gz": lambda rows: gzip.compress(rows.to_csv(index=False).encode()),
    "alerts.jsonl": lambda rows: "".join(row.dropna().to_json() + "\n" for _, row in rows.iterrows()).encode(),
    "alerts.parquet": pd.DataFrame.to_parquet,
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_with_verdicts_is_not_replaced(ocad, detector_file, name):
    add(HEADER, *LINES)
    keys = [f"detector={detector_file}", "input=live.log"]
    ocad("score", *keys, "output=first.csv").succeeded()
    rows = read_scores("first.csv").assign(verdict=None)
    Path(name).write_bytes(SAVED_AS[name](rows))
    ocad("score", *keys, f"output={name}").succeeded()
    rows.loc[39, "verdict"] = "false"
    Path(name).write_bytes(judged := SAVED_AS[name](rows))
    ocad("score", *keys, f"output={name}").refused(f"{name} has verdicts")
    assert Path(name).read_bytes() == judged


@pytest.mark.parametrize("command", [["score", "keep=[verdict]"], ["records"]])
def test_an_inputs_own_column_of_verdicts_locks_the_output_only_once_it_is_judged(ocad, detector_file, command):
    flows(40).assign(verdict="FORWARDED").to_csv(LIVE, index=False)
    keys = [*command, f"detector={detector_file}", "input=live.log", "output=out.csv"]
    for _ in range(2):
        ocad(*keys).succeeded()
    Path("out.csv").write_text(Path("out.csv").read_text().replace("FORWARDED", "False", 1))
    ocad(*keys).refused("has verdicts")


def test_a_verdict_that_damages_its_row_counts(ocad, detector_file):
    add(HEADER, *LINES)
    Path("out.csv").write_text("row,score,verdict\n" + "1,0.5,\n" * 30 + "2,0.5,false, it is the backup\n")
    ocad("score", f"detector={detector_file}", "input=live.log", "output=out.csv").refused("has verdicts")


def test_verdicts_in_a_folder_of_results_are_not_replaced(ocad):
    train = ["train", *QUICK, "output_dir=run"]
    evaluate = ["evaluate", "detector=run", "output_dir=again"]
    for command, folder in ((train, "run"), (evaluate, "again")):
        ocad(*command).succeeded()
        read_scores(f"{folder}/scores.csv").assign(verdict="true").to_csv(f"{folder}/scores.csv", index=False)
    ocad(*train, "trainer.max_epochs=4").refused("has verdicts")
    ocad(*evaluate).refused("has verdicts")


def test_a_watch_leaves_its_episodes_alone_once_they_have_verdicts(follow, windows_file, monkeypatch):
    def events():
        Path("episodes.csv").write_text("row,host,verdict\n3,10.9.9.9,true\n")
        yield

    monkeypatch.setattr("ocad.watch.loop.Refresher.if_due", lambda self: None)
    header, lines = as_lines(pd.concat([connections(1, seed=3), scan("10.9.9.9", 1_699_999_800)]).sort_values("ts"))
    add(header, *lines)
    assert "has verdicts" in follow(events(), f"detector={windows_file}", "episodes=episodes.csv").err
    assert read_scores("episodes.csv").verdict.tolist() == [True]


@pytest.mark.parametrize("is_there_at_first", [True, False])
def test_nothing_that_a_watch_writes_is_more_readable_than_its_log(follow, detector_file, is_there_at_first):
    def write_log():
        LIVE.touch(0o600)
        add(HEADER, *LINES[:20])

    def events():
        if not is_there_at_first:
            write_log()
            yield
        Path("out.jsonl").rename("out.jsonl.1")
        add(*LINES[20:])
        yield

    if is_there_at_first:
        write_log()
    os.link(detector_file, "detector")
    follow(events(), "detector=detector", "keep=[n]", "report=page.html", "summary=summary.json")
    assert numbers("out.jsonl.1", "out.jsonl") == list(range(40))
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path().glob("[ops]*")}
    assert modes == dict.fromkeys(["out.jsonl", "out.jsonl.1", "out.jsonl.state", "page.html", "summary.json"], 0o600)
