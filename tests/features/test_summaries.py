"""Each feature of a window, on seven records."""

from dataclasses import replace

import numpy as np
import pytest

from ocad.features.times.clock import SECOND, Clock
from ocad.features.windows import Windows
from ocad.features.windows.summaries import ColumnSummary
from ocad.tables import Chunk, Role, Table
from ocad.tables.memory import from_memory
from ocad.tables.units import BOOLEAN

RECORDS = {
    "ts": [3, 0, 1, 7, 4, 5, 61],
    "peer": ["a", "a", "b", " a", "c", "-", "z"],
    "port": ["80", "80", "0x50", "22", "666", "666", "80"],
    "bytes": [10, 0, None, 30, 5, 0, None],
    "heat": [20.0, 18.0, None, 26.0, 21.0, 20.0, 7.0],
    "ok": ["yes", "no", "yes", None, "yes", "no", "no"],
}
SUMMARIES = (
    ColumnSummary("peer", "address"),
    ColumnSummary("port", "category", common=("80",), usual=("22", "80")),
    ColumnSummary("bytes", "amount"),
    ColumnSummary("heat", "level"),
    ColumnSummary("ok", "flag", BOOLEAN),
)
WINDOWS = Windows((), 60 * SECOND, Clock("ts", "s"), SUMMARIES, tuple(RECORDS))
EXPECTED = {
    "records": [6, 1],
    "distinct peer": [3, 1],
    "most records with one peer": [3, 1],
    "distinct port": [4, 1],
    "records with a rare port": [2, 0],
    "share of port=80": [0.5, np.nan],
    "total bytes": [45, 0],
    "highest bytes": [30, 0],
    "records with no bytes": [3, 1],
    "mean heat": [21, 7],
    "lowest heat": [18, 7],
    "highest heat": [26, 7],
    "records with ok": [3, 0],
    "regularity of gaps": [1.4 / (1.4 + 0.24**0.5) * 4 / 5, 0],  # the gaps are 1, 2, 1, 1 and 2
}


def summed_up(windows):
    return Chunk.joined(list(windows([from_memory(RECORDS)])))


@pytest.mark.parametrize("feature", EXPECTED)
def test_a_feature_has_the_value_that_its_name_says(feature):
    np.testing.assert_allclose(summed_up(WINDOWS).numbers(feature), EXPECTED[feature])


def test_there_are_no_other_features():
    assert summed_up(WINDOWS).names == ["window_start", *EXPECTED]


def test_records_at_a_steady_pace_give_their_mean_gap_and_their_number_is_no_feature():
    chunk = summed_up(replace(WINDOWS, is_steady=True))
    np.testing.assert_allclose(chunk.numbers("mean gap in seconds"), [1.4, np.nan])
    assert chunk.declared["records"] is Role.CONTEXT


def test_a_window_knows_its_start_its_lines_and_its_commonest_rare_value():
    facts = summed_up(WINDOWS).facts
    assert list(facts.times) == [0, 60 * SECOND]
    assert [(place["first"], place["last"]) for (place,) in facts.places.to_pylist()] == [(0, 5), (6, 6)]
    assert facts.examples["records with a rare port"].to_pylist() == ["666", None]


def test_only_counts_and_amounts_are_on_a_log_scale():
    counts = ("records", "distinct", "most records", "total", "highest bytes")
    assert [name for name in EXPECTED if WINDOWS.feature(name).is_count != name.startswith(counts)] == []


@pytest.mark.parametrize(
    ("values", "kind"),
    [([0, 1, 1, 0], "flag"), ([0, 5, 900, 40], "amount"), ([20, 21, 19, 22], "level"), ([-1, 5, 900, 40], "level")],
)
def test_a_number_is_summed_up_as_its_values_suggest(values, kind):
    rows = Table.of({"x": values}).rows()
    assert ColumnSummary.fit(rows, rows.whole(), "x", Role.NUMBER).kind == kind
