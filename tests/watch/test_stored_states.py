"""What an earlier ocad stored of a watch still opens. The fixtures are never regenerated.

Each watch had read about half of its log. Those that were killed have steps after their snapshot, and come with what
they had written.
"""

import gzip
import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ocad.watch.state import FORMAT_VERSION, StateFile
from tests.running import read_scores

FIXTURES = Path(__file__).parents[1] / "fixtures"
LOGS = {"series": FIXTURES / "state1/readings.csv", "habits": FIXTURES / "state1/log.csv"}


def keys(name):
    return [f"detector={FIXTURES}/format4/{name}.safetensors", "input=live.log", "adapt=true", "report=page.html"]


def unpack(version, name):
    stored = FIXTURES / f"state{version}"
    Path("state").write_bytes(gzip.decompress((stored / f"{name}.state.gz").read_bytes()))
    if (stored / f"{name}.out.csv").exists():
        shutil.copy(stored / f"{name}.out.csv", "out.csv")
    shutil.copy(LOGS[name.partition("-")[0]], "live.log")


@pytest.mark.parametrize("name", LOGS)
def test_a_stored_watch_goes_on_where_it_stopped(ocad, name):
    unpack(1, name)
    ocad("score", *keys(name), "state=state", "output=rest.csv").succeeded()
    ocad("score", *keys(name), "output=whole.csv").succeeded()
    rest, whole = read_scores("rest.csv"), read_scores("whole.csv")
    assert 0.3 * len(whole) < rest.row[0] < 0.6 * len(whole) < rest.row.max()
    np.testing.assert_allclose(rest.score, whole.score[rest.row], rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", LOGS)
def test_a_stored_watch_that_was_killed_loses_and_repeats_nothing(ocad, version, name):
    unpack(version, f"{name}-killed")
    before = len(read_scores("out.csv"))
    for _ in range(2):
        ocad("score", *keys(name), "state=state", "output=out.csv").succeeded()
    snapshot = StateFile(Path("state")).recalled()[0]
    ocad("score", *keys(name), "output=whole.csv").succeeded()
    found, whole = read_scores("out.csv"), read_scores("whole.csv")
    assert before < len(whole) - 1 <= len(found) == snapshot.casebook.rows
    columns = ["row", "line", "score", "urgency", "row_fingerprint"]
    pd.testing.assert_frame_equal(found[columns], whole[columns][: len(found)], check_dtype=False, rtol=1e-3, atol=1e-2)


def test_a_stored_watch_goes_on_with_what_its_scales_and_its_threshold_had_learnt(ocad):
    Path("state").write_bytes(gzip.decompress((FIXTURES / "state4/surprises.state.gz").read_bytes()))
    shutil.copy(FIXTURES / "format7/tagged.csv", "live.log")
    keys = [f"detector={FIXTURES}/format7/surprises.safetensors", "input=live.log"]
    ocad("score", *keys, "state=state", "output=rest.csv").succeeded()
    ocad("score", *keys, "output=whole.csv").succeeded()
    rest, columns = read_scores("rest.csv"), ["row", "score", "p_value", "urgency"]
    np.testing.assert_allclose(rest[columns], read_scores("whole.csv")[columns][40:], rtol=1e-3, atol=0.02)


def test_a_stored_watch_goes_on_with_the_values_that_it_had_seen_and_listed(ocad):
    Path("state").write_bytes(gzip.decompress((FIXTURES / "state5/firsts.state.gz").read_bytes()))
    shutil.copy(FIXTURES / "format8/auth.log", "live.log")
    keys = [f"detector={FIXTURES}/format8/firsts.safetensors", "input=live.log", "state=state"]
    ocad("score", *keys, "output=rest.csv", "firsts=firsts.csv").succeeded()
    assert pd.read_csv("firsts.csv")[["line", "new_to"]].values.tolist() == [[21, "entity"]]
    expected = pd.read_csv(FIXTURES / "format8/auth.csv").score[12:]
    np.testing.assert_allclose(read_scores("rest.csv").score, expected, rtol=1e-3, atol=0.02)


def test_a_converted_watch_misses_a_host_from_its_next_window_on(ocad, clock):
    unpack(1, "habits-killed")
    Path("live.log").write_text("".join(LOGS["habits"].read_text().splitlines(keepends=True)[:62]))
    for clock.seconds_ahead in (0, 900):
        ocad("score", *keys("habits"), "state=state", "output=out.csv").succeeded()
    assert list(read_scores("out.csv").records[-3:] == 0) == [False, True, True]


def test_a_stored_watch_whose_clock_one_record_had_moved_counts_each_record_once_and_recovers(ocad, clock):
    """Its last step was a line ten years ahead, which closed the open window and gave a day of silence."""
    unpack(1, "habits-ahead")
    lines = LOGS["habits"].read_text().splitlines(keepends=True)
    Path("live.log").write_text("".join([*lines[:61], "2015359200,10.0.0.9,198.51.100.1,80,SF,100\n", *lines[61:]]))
    before = len(read_scores("out.csv"))
    for clock.seconds_ahead in (0, 1800):
        ocad("score", *keys("habits"), "state=state", "output=out.csv").succeeded()
    found = read_scores("out.csv")
    assert (list(found.row), found.records.sum()) == (list(range(len(found))), len(lines))
    assert found[before:].query("records == 0 and window_start < '2024'").urgency.max() > 0


def test_a_state_of_format_1_cannot_name_code_and_is_not_taken_from_a_running_watch(ocad):
    class Touching:
        def __reduce__(self):
            return Path.touch, (Path("touched"),)

    unpack(1, "series")
    with closing(sqlite3.connect("state", isolation_level=None)) as base:
        base.execute("UPDATE memory SET value = ?", [pickle.dumps(Touching())])
        ocad("score", *keys("series"), "state=state").refused("damaged", "cannot be read")
        base.execute("BEGIN EXCLUSIVE")
        ocad("score", *keys("series"), "state=state").refused("in use")
    assert not Path("touched").exists()
