"""Durations, and the column from which a record's time is read."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator

from ocad.features.times.numbers import UNITS, are_plausible, format_of_numbers, times_of_numbers
from ocad.features.times.texts import as_meant_in, format_of_texts, lacks_year, name_a_zone, times_of_texts
from ocad.tables import Chunk, Role
from ocad.tables.cells import parse_numbers
from ocad.tables.names import words
from ocad.tables.producers import times_among

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
BETWEEN_FILES = "The files have a gap between them, from %s on. No such gap counts as an outage."
_UNITS = {"ms": SECOND // 1000, "s": SECOND, "m": 60 * SECOND, "h": HOUR, "d": DAY}
_UNITS |= {"": SECOND, "min": 60 * SECOND}
_TRIED_CELLS = 2000
_ROUNDED = r"^\d[.,]\d{1,5}E\+1\d$"  # as a spreadsheet saves a long number


def microseconds(duration: str) -> int:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([a-z]*)", duration)
    if not match or match[2] not in _UNITS or float(match[1]) * _UNITS[match[2]] > 3660 * _UNITS["d"]:
        raise ValueError("give a time such as 30s, 5m, 1h or 1d")
    return round(float(match[1]) * _UNITS[match[2]])


def _duration(value: str) -> str:
    microseconds(value)
    return value


def _time_format(value: str) -> str:
    directives = re.findall(r"%(.?)", value.replace("%%", ""))
    are_known = set(directives) <= set("aAbBcdfGHIjmMpSuUVwWxXyYzZ") and len(set(directives)) == len(directives)
    if value not in UNITS and not (directives and are_known):
        raise ValueError("give a format such as %d/%m/%Y %H:%M:%S, or one of s, ms, us, ns and days")
    return value


Duration = Annotated[str, AfterValidator(_duration)]
TimeFormat = Annotated[str, AfterValidator(_time_format)]


def time_text(times: np.ndarray, step: int = SECOND) -> pa.Array:
    """In ISO 8601, to the second unless the times go in smaller steps."""
    distinct, positions = np.unique(times, return_inverse=True)
    texts = np.datetime_as_string(distinct.astype("M8[us]"), "us" if step % SECOND else "s", "UTC")
    return pa.array(texts, pa.string()).take(positions)


@dataclass(frozen=True)
class Clock:
    """The column that holds a record's time. Unix time and ISO 8601 are read whatever its `format` is."""

    column: str
    format: str | None = None
    """As for `strptime`, or the unit of numbers too small to be Unix time: `s`, `ms`, `us`, `ns` or `days`."""
    date: str | None = None
    """Another column with the date, which is read as if it stood before the time of day."""
    zone: str | None = None
    """Whose day it is, and the zone of the times that name none."""
    has_dates: bool = False
    """Whether training's times were those of a calendar, so that a small number is no time."""
    is_utc: bool = False
    """Whether the times that name no zone are in UTC, as training's format or the column's name said."""
    knows_files: bool = False
    """Whether a file's date gives the year, its format the zone, and a gap between files is no outage.

    Training always sets it. A detector of an earlier release lacks it.
    """

    @property
    def columns(self) -> list[str]:
        return [self.date, self.column] if self.date else [self.column]

    @property
    def lacks_year(self) -> bool:
        return lacks_year(self.format)

    @property
    def lacks_date(self) -> bool:
        return bool(self.format and re.search("%[HI]", self.format) and not re.search("%[cdjxyY]", self.format))

    def is_local(self, chunk: Chunk) -> np.ndarray:
        """Which times are a clock's reading, with nothing to say how far that is from UTC."""
        column = chunk.batch[self.column]
        if self.is_utc or (self.knows_files and chunk.dating.is_utc):
            return np.zeros(len(chunk), bool)
        if pa.types.is_timestamp(column.type):
            return np.full(len(chunk), column.type.tz is None)
        if self._has_numbers(chunk):
            return np.full(len(chunk), self.format == "days")
        return ~name_a_zone(chunk.text(self.column))

    def _has_numbers(self, chunk: Chunk) -> bool:
        return self.format in (None, *UNITS) and _are_numbers(chunk.batch[self.column], chunk)

    def _cells(self, chunk: Chunk) -> pa.Array:
        cells = chunk.text(self.column)
        if self.date:
            cells = pc.binary_join_element_wise(chunk.text(self.date), cells, " ")
        return as_meant_in(cells, self.zone) if self.zone and self.knows_files else cells

    @classmethod
    def fit(
        cls, sample: Chunk, column: str, date: str | None = None, zone: str | None = None, format: str | None = None
    ) -> Self:
        """Without a `format`, with the one that these rows show."""
        is_utc = sample.dating.is_utc or not {"utc", "gmt"}.isdisjoint(words(column))
        clock = cls(column, format, date, zone, is_utc=is_utc, knows_files=True)
        if format:
            return clock
        cells, place = clock._cells(sample).drop_null(), f"{sample.source}, column {column}"
        numbers, bad = parse_numbers(cells, sample.decimal)
        if 2 * len(bad) < len(cells):
            numbers = numbers[np.isfinite(numbers)]
            format = None if _counts_seconds(sample, column) else format_of_numbers(numbers, column, place)
            clock = replace(clock, format=format, date=None)
        else:
            cells = cells.unique()
            clock = replace(clock, format=format_of_texts(cells[:: -(-len(cells) // _TRIED_CELLS) or 1], place, zone))
        times = clock._times(sample[:_TRIED_CELLS]).drop_null().to_numpy()
        return replace(clock, has_dates=bool(len(times) and are_plausible(times).mean() > 0.5))

    def read(self, chunk: Chunk) -> np.ndarray:
        """As they are written, with UTC for any that names no zone. A `Timekeeper` knows better."""
        times = self._times(chunk)
        if times.null_count:
            like = f" as training's were ({self.format})" if self.format else ""
            fault = f"is not a time{like}.\nCorrect it, write it in ISO 8601, or train with data.time_format."
            if self._has_numbers(chunk):
                fault = "is not a plausible time.\nWrite it as Unix time or in ISO 8601, such as 2024-03-01T10:00:00Z."
            raise chunk.bad_cells(self.column, np.flatnonzero(times.is_null().to_numpy(zero_copy_only=False)), fault)
        return np.asarray(times.to_numpy())

    def _times(self, chunk: Chunk) -> pa.Array:
        column = chunk.batch[self.column]
        if pa.types.is_timestamp(column.type):
            return column.cast(pa.timestamp("us", column.type.tz), safe=False).cast(pa.int64())
        if self._has_numbers(chunk):
            are_dates = self.has_dates and not _counts_seconds(chunk, self.column)
            numbers = parse_numbers(column, chunk.decimal)[0]
            if pa.types.is_string(column.type):
                is_rounded = pc.match_substring_regex(column, _ROUNDED).fill_null(False)
                numbers = np.where(is_rounded, np.nan, numbers)
            return times_of_numbers(numbers, self.format, are_dates)
        return times_of_texts(self._cells(chunk), None if self.format in UNITS else self.format, self.zone)


def is_time_of_day(sample: Chunk, column: str) -> bool:
    return _mostly_match(sample.text(column), r"^\s*\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?\s*$")


def is_date(sample: Chunk, column: str) -> bool:
    """Whether it holds dates without a time of day."""
    return _mostly_match(sample.text(column), r"^\s*\w{1,9}[-/. ]\w{1,9}[-/., ]+\d{1,4}\s*$")


def _mostly_match(cells: pa.Array, pattern: str) -> bool:
    cells = cells.drop_null()[:_TRIED_CELLS]
    return bool(2 * pc.match_substring_regex(cells, pattern).true_count > len(cells))


def _counts_seconds(chunk: Chunk, column: str) -> bool:
    """As in a capture or one of Zeek's logs, whose clock may start at 0."""
    return chunk.declared.get(column) is Role.TIME or column in times_among(chunk.names)


def _are_numbers(column: pa.Array, chunk: Chunk) -> bool:
    first = column[:_TRIED_CELLS].drop_null()[:9]
    return not pa.types.is_temporal(column.type) and 2 * len(parse_numbers(first, chunk.decimal)[1]) <= len(first)
