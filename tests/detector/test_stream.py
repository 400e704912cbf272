"""`Detector.stream` keeps the past."""

import pickle

import numpy as np
import pandas as pd
import pytest

from ocad import Detector, InputError
from tests.making import connections, flows, readings, scan
from tests.running import read_scores


@pytest.fixture
def stuck():
    rows = readings(120, seed=1)
    rows.loc[80:, "value"] = 50.2
    return rows


def in_pieces(stream, rows, size):
    """It is pickled after each."""
    found = []
    for start in range(0, len(rows), size):
        found.append(stream.score(rows[start : start + size]))
        stream = pickle.loads(pickle.dumps(stream))
    return pd.concat([*found, stream.flush()])


@pytest.mark.parametrize("adapt", [None, False])
@pytest.mark.parametrize("size", [1, 50])
def test_rows_one_at_a_time_get_what_the_file_does(ocad, series_file, stuck, size, adapt):
    stuck.to_csv("later.csv", index=False)
    keys = ["input=later.csv", "output=out.csv", "explain=1", *(["adapt=false"] if adapt is False else [])]
    ocad("score", f"detector={series_file}", *keys).succeeded()
    found, whole = (
        in_pieces(Detector.load(series_file).stream(explain=1, adapt=adapt), stuck, size),
        read_scores("out.csv"),
    )
    assert list(found.columns) == list(whole.columns)
    for name in ("row", "score", "p_value", "anomaly", "urgency", "row_fingerprint"):
        assert found[name].tolist() == whole[name].tolist()
    assert found.reason_1[100] == "rows with value unchanged"


def test_windows_come_as_they_close_and_are_those_of_the_file(windows_file):
    detector = Detector.load(windows_file)
    records = pd.concat([connections(2, seed=1), scan("10.0.0.3", 1_700_002_800)]).sort_values("ts")
    found, whole = in_pieces(detector.stream(), records, 400), detector.explain(records, k=0)
    pd.testing.assert_frame_equal(found, whole, check_dtype=False)
    assert 0 < len(detector.stream().score(records[:1000])) < len(whole)


def test_a_stream_of_plain_rows_goes_on_counting(detector):
    rows = flows(30, seed=3)
    pd.testing.assert_frame_equal(in_pieces(detector.stream(), rows, 7), detector.explain(rows, k=0), check_dtype=False)


def test_a_bad_row_is_refused_and_leaves_the_stream_as_it_was(series_file, stuck):
    detector = Detector.load(series_file)
    stream = detector.stream()
    first = stream.score(stuck[:60])
    with pytest.raises(InputError, match="not a number"):
        stream.score({"time": "2025-03-03 01:00:00", "value": "oops"})
    np.testing.assert_array_equal(pd.concat([first, stream.score(stuck[60:])]).score, detector.score(stuck))


def test_single_rows_without_a_stream_get_one_note_that_names_it(series_file, stuck, caplog):
    detector = Detector.load(series_file)
    detector.predict(stuck)
    assert "stream()" not in caplog.text
    for row in range(3):
        detector.predict(stuck[row : row + 1])
    assert caplog.text.count("stream()") == 1
