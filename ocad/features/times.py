"""Times and durations, as whole microseconds."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator

from ocad.errors import InputError, quoted
from ocad.tables import Chunk
from ocad.tables.cells import parse_numbers

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
LEAP_YEAR = 2000
"""The year of a date that names none."""
_UNITS = {"ms": SECOND // 1000, "s": SECOND, "m": 60 * SECOND, "h": HOUR, "d": DAY}
_UNITS |= {"": SECOND, "min": 60 * SECOND}
_LATEST = 253_402_300_799 * SECOND  # of the year 9999
_SPREADSHEET_EPOCH = 25_569  # 1970 in a spreadsheet's count of days
_TRIED_CELLS = 2000
_WITH_ZONE = r"[:T]\d\d[\d:.,]*(?: ?[AP]M)? ?(?:Z|UTC|GMT|[+-]\d\d)"
_NUMERIC_FORMATS = ("s", "ms", "us", "ns", "days")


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
    if value not in _NUMERIC_FORMATS and not (directives and are_known):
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

    @property
    def columns(self) -> list[str]:
        return [self.date, self.column] if self.date else [self.column]

    @property
    def lacks_year(self) -> bool:
        return _lacks_year(self.format)

    @property
    def lacks_date(self) -> bool:
        return bool(self.format and re.search("%[HI]", self.format) and not re.search("%[cdjxyY]", self.format))

    def is_local(self, chunk: Chunk) -> np.ndarray:
        """Which times are a clock's reading, with nothing to say how far that is from UTC."""
        column = chunk.batch[self.column]
        if pa.types.is_timestamp(column.type):
            return np.full(len(chunk), column.type.tz is None)
        if self._has_numbers(chunk):
            return np.full(len(chunk), self.format == "days")
        return ~np.asarray(pc.match_substring_regex(chunk.text(self.column), _WITH_ZONE), bool)

    def _has_numbers(self, chunk: Chunk) -> bool:
        return self.format in (None, *_NUMERIC_FORMATS) and _are_numbers(chunk.batch[self.column], chunk)

    def _cells(self, chunk: Chunk) -> pa.Array:
        return (
            pc.binary_join_element_wise(*map(chunk.text, self.columns), " ") if self.date else chunk.text(self.column)
        )

    @classmethod
    def of(cls, sample: Chunk, column: str, date: str | None = None) -> Self:
        """With the format that these rows show."""
        cells = cls(column, None, date)._cells(sample).drop_null()
        numbers, bad = parse_numbers(cells, sample.decimal)
        if 2 * len(bad) < len(cells):
            return cls(column, _format_of_numbers(numbers[np.isfinite(numbers)], column))
        cells = cells.unique()
        cells = cells[:: -(-len(cells) // _TRIED_CELLS) or 1]
        if 2 * _of_text(cells, None).null_count < len(cells):
            return cls(column, None, date)
        return cls(column, _format_of_text(cells, f"{sample.source}, column {column}"), date)

    def read(self, chunk: Chunk) -> np.ndarray:
        """As they are written, with UTC for any that names no zone. A `Timekeeper` knows better."""
        column = chunk.batch[self.column]
        if pa.types.is_timestamp(column.type):
            times = column.cast(pa.timestamp("us", column.type.tz), safe=False).cast(pa.int64())
        elif self._has_numbers(chunk):
            times = _of_numbers(parse_numbers(column, chunk.decimal)[0], self.format)
        else:
            times = _of_text(self._cells(chunk), None if self.format in _NUMERIC_FORMATS else self.format)
        if times.null_count:
            rows = np.flatnonzero(times.is_null().to_numpy(zero_copy_only=False))
            raise chunk.bad_cells(self.column, rows, "is not a time.\nCorrect it, or train with data.time_format.")
        return np.asarray(times.to_numpy())


def is_time_of_day(sample: Chunk, column: str) -> bool:
    return _mostly_match(sample.text(column), r"^\s*\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?\s*$")


def is_date(sample: Chunk, column: str) -> bool:
    """Whether it holds dates without a time of day."""
    return _mostly_match(sample.text(column), r"^\s*\w{1,9}[-/. ]\w{1,9}[-/., ]+\d{1,4}\s*$")


def _mostly_match(cells: pa.Array, pattern: str) -> bool:
    cells = cells.drop_null()[:_TRIED_CELLS]
    return bool(2 * pc.match_substring_regex(cells, pattern).true_count > len(cells))


def _lacks_year(format: str | None) -> bool:
    return bool(format and "%d" in format and "%y" not in format.lower())


def _are_numbers(column: pa.Array, chunk: Chunk) -> bool:
    first = column[:_TRIED_CELLS].drop_null()[:9]
    return not pa.types.is_temporal(column.type) and 2 * len(parse_numbers(first, chunk.decimal)[1]) <= len(first)


def _format_of_numbers(numbers: np.ndarray, column: str) -> str | None:
    middle = float(np.median(numbers)) if len(numbers) else 0.0
    if 1.9e7 < middle < 2.2e7 and not (numbers % 1).any():
        return "%Y%m%d"
    if 1.9e13 < middle < 2.2e13:
        return "%Y%m%d%H%M%S"
    if 3.6e4 < numbers.min(initial=np.inf) < 5e4 and np.ptp(numbers) < 4000 and "date" in column.lower():
        return "days"
    unit = re.search(r"(?<![a-z])(ms|us|ns)$", column.lower().rstrip(")]"))
    return unit[1] if unit and middle < 9e8 else None


def _format_of_text(cells: pa.Array, place: str) -> str:
    """The one of pandas' guesses, with the day first or the month, that reads most cells."""
    from pandas.tseries.api import guess_datetime_format

    with warnings.catch_warnings(action="ignore"):
        guesses = {
            guess_datetime_format(cell.strip(), dayfirst=order)
            for cell in cells[:: -(-len(cells) // 10) or 1].to_pylist()
            for order in (False, True)
        }
    formats = [guess for guess in guesses if guess and not re.match(r"%Y.?%d", guess)]
    formats += ["%d/%b/%Y:%H:%M:%S %z", "%b %d %H:%M:%S", "%Y-%m-%d %H:%M:%S,%f"]  # Apache, syslog, log4j
    formats += ["%H:%M:%S", "%H:%M:%S.%f", "%H:%M"]
    read = {each: _of_text(cells, each) for each in sorted(formats)}
    best = min(read, key=lambda each: read[each].null_count)
    if 2 * read[best].null_count >= len(cells):
        example = quoted(cells[0].as_py() if len(cells) else "")
        raise InputError(f"{place}: {example} is no time that ocad knows.\nName its format with data.time_format.")
    for other, times in read.items():
        if times.null_count == read[best].null_count and times != read[best]:
            raise InputError(
                f"{place}: {quoted(cells[0].as_py())} reads in two ways.\n"
                f"Pass \"data.time_format='{best}'\" or \"data.time_format='{other}'\"."
            )
    return best


def _of_numbers(numbers: np.ndarray, unit: str | None) -> pa.Array:
    if unit == "days":
        times = ((numbers - _SPREADSHEET_EPOCH) * _UNITS["d"]).round(-3)
    elif unit:
        times = numbers * {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}[unit]
    else:
        times = numbers * np.array([1e6, 1e3, 1.0, 1e-3])[np.searchsorted([1e11, 1e14, 1e17], numbers)]
    is_bad = ~(np.abs(times) < _LATEST)
    return pa.array(np.where(is_bad, 0, times).round().astype(np.int64), mask=is_bad)


def _of_text(cells: pa.Array, format: str | None) -> pa.Array:
    """Null where a cell is no time. Arrow reads clean ISO 8601 fastest, and pandas all else."""
    for zone in () if format else ("UTC", None):
        with suppress(pa.ArrowInvalid):
            cells[:1].cast(pa.timestamp("us", zone))
            return cells.cast(pa.timestamp("us", zone)).cast(pa.int64())
    import pandas as pd

    texts = pc.utf8_trim_whitespace(cells).to_pandas()
    parts = []
    for each in dict.fromkeys([format or "ISO8601", "ISO8601"]):
        if _lacks_year(each):
            times = pd.to_datetime(f"{LEAP_YEAR} " + texts, format=f"%Y {each}", utc=True, errors="coerce")
        else:
            times = pd.to_datetime(texts, format=each, utc=True, errors="coerce")
        parts.append(pa.array(times).cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64()))
        if not parts[-1].null_count:
            break
    return pc.coalesce(*parts)
