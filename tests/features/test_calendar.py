"""Clock changes, midnight and New Year."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ocad.features.times.calendar import Timekeeper
from ocad.features.times.clock import HOUR, SECOND, Clock
from ocad.tables.memory import from_memory, in_chunks
from tests.features.test_context import features_of
from tests.making import readings, stage_of

BERLIN = "Europe/Berlin"


def kept(clock, cells, size=None, owners=None):
    keeper, rows = Timekeeper(clock), from_memory({"t": list(cells), "who": owners or [""] * len(cells)})
    parts = [keeper(chunk, clock.read(chunk), chunk.text("who")) for chunk in in_chunks(rows, size)]
    return np.concatenate(parts)


@pytest.mark.parametrize("size", [1, 5, None])
@pytest.mark.parametrize("every", ["1min", "30min", "1h"])
@pytest.mark.parametrize("start", ["2024-10-26 22:00", "2024-03-30 22:00"])
def test_local_times_of_several_entities_are_put_right_when_the_clocks_change(start, every, size):
    times = pd.date_range(start, pd.Timestamp(start) + pd.Timedelta("4h"), freq=every, tz="UTC").repeat(2)
    written = times.tz_convert(BERLIN).strftime("%Y-%m-%d %H:%M:%S")
    found = kept(Clock("t", zone=BERLIN), written, size, ["a", "b"] * (len(times) // 2))
    np.testing.assert_array_equal(found, times.as_unit("us").asi8)


@pytest.mark.parametrize("cells", [["2024-07-01T12:00:00+02:00"], ["2024-07-01 10:00:00Z"], ["1719828000"]])
def test_a_time_that_names_its_zone_is_left_alone(cells):
    assert kept(Clock("t", zone="Asia/Tokyo"), cells).tolist() == [1_719_828_000 * SECOND]


def test_a_timestamp_without_a_zone_is_local():
    cells = pa.array([1_719_828_000], pa.timestamp("s")).to_pandas()
    assert kept(Clock("t", zone=BERLIN), cells).tolist() == [1_719_828_000 * SECOND - 2 * HOUR]


def test_without_a_zone_a_note_says_that_the_clock_went_back(caplog):
    times = pd.date_range("2024-10-26 22:00", periods=240, freq="1min", tz="UTC").tz_convert(BERLIN)
    kept(Clock("t"), times.astype(str))
    assert not caplog.text
    kept(Clock("t"), times.strftime("%Y-%m-%d %H:%M:%S"))
    assert "data.time_zone" in caplog.text


@pytest.mark.parametrize("size", [1, None])
@pytest.mark.parametrize("form", ["%b %d %H:%M:%S", "%H:%M:%S"])
def test_times_without_a_year_or_date_go_on_past_its_end_even_with_a_late_record(form, size):
    seconds = np.array([-20, -10, 1, -1, 5, 30])
    written = (pd.Timestamp("2026-01-01") + pd.to_timedelta(seconds, "s")).strftime(form)
    np.testing.assert_array_equal(np.diff(kept(Clock("t", form), written, size)), np.diff(seconds) * SECOND)


def test_shuffled_times_of_day_stay_in_one_day():
    written = pd.to_datetime(np.random.default_rng(0).integers(0, 86_400, 500), unit="s").strftime("%H:%M:%S")
    assert np.ptp(kept(Clock("t", "%H:%M:%S"), written)) < 24 * HOUR


def test_a_days_window_starts_at_local_midnight_and_may_have_25_hours():
    stage = stage_of(readings(24 * 30, every="1h"), time="time", window="1d", time_zone=BERLIN)
    found = features_of(stage, readings(73, start=pd.Timestamp("2024-10-26", tz=BERLIN), every="1h"))
    assert found.window_start.tolist() == ["2024-10-25T22:00:00Z", "2024-10-26T22:00:00Z", "2024-10-27T23:00:00Z"]
    assert found.records.tolist() == [24, 25, 24]


def test_an_unknown_zone_is_refused(ocad):
    ocad("train", "data=table", "data.train=a.csv", "data.time=t", "data.time_zone=Berlin").refused("Europe/Berlin")
