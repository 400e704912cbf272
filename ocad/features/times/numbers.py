"""Times that are written as numbers: Unix time, a date's digits, a spreadsheet's days, or a clock that starts at 0."""

import re

import numpy as np
import pyarrow as pa

from ocad.errors import InputError
from ocad.tables.cells import number_text
from ocad.tables.names import words

UNITS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3, "days": 86_400e6}
"""In microseconds."""
EARLIEST, LATEST = 315_532_800e6, 4_102_444_800e6
"""1980 and 2100. Between these, no number is a plausible time in two ways."""
_DIGITS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_LAST_WRITTEN = 253_402_300_799e6  # the end of the year 9999
_SPREADSHEET_EPOCH = 25_569  # 1970 in a spreadsheet's count of days
_SECOND_WORDS = {"s", "sec", "secs", "seconds", "elapsed", "relative"}


def format_of_numbers(numbers: np.ndarray, column: str, place: str) -> str | None:
    """None for Unix time, and for seconds on a clock that starts at 0."""
    if not len(numbers):
        return None
    middle, named = float(np.median(numbers)), set(words(column))
    if (format := _format_of_digits(middle)) and not (numbers % 1).any():
        return format
    if 3.6e4 < numbers.min() < 5e4 and np.ptp(numbers) < 4000 and not named & _SECOND_WORDS:
        if "date" in column.lower():
            return "days"
        if (numbers % 1).any() and np.ptp(numbers) < 400:
            raise InputError(
                f"{place}: {number_text(middle)} may be a spreadsheet's count of days, or seconds.\n"
                "Pass data.time_format=days or data.time_format=s."
            )
    unit = re.search(r"(?<![a-z])(ms|us|ns)$", column.lower().rstrip(")]"))
    if unit and middle < 9e8:
        return unit[1]
    if middle * 1e6 > EARLIEST and not are_plausible(_unix_times(np.array([middle])))[0]:
        raise InputError(
            f"{place}: {number_text(middle)} is no plausible time.\n"
            "If it counts from some start, name its unit with data.time_format, as s, ms, us or ns."
        )
    return None


def _format_of_digits(number: float) -> str | None:
    return next((format for digits, format in _DIGITS.items() if 1.9 < number / 10 ** (digits - 1) < 2.2), None)


def are_plausible(times: np.ndarray) -> np.ndarray:
    return (times >= EARLIEST) & (times < LATEST)


def _unix_times(numbers: np.ndarray) -> np.ndarray:
    return np.asarray(numbers * np.array([1e6, 1e3, 1.0, 1e-3])[np.searchsorted([1e11, 1e14, 1e17], numbers)])


def times_of_numbers(numbers: np.ndarray, unit: str | None, are_dates: bool) -> pa.Array:
    """In microseconds, and null where a number is no time. If they `are_dates`, no clock starts at 0."""
    with np.errstate(over="ignore", invalid="ignore"):
        if unit == "days":
            times = ((numbers - _SPREADSHEET_EPOCH) * UNITS[unit]).round(-3)
        else:
            times = numbers * UNITS[unit] if unit else _unix_times(numbers)
    is_time = np.abs(times) < _LAST_WRITTEN
    if not unit:
        is_time &= are_plausible(times) if are_dates else times < LATEST
    return pa.array(np.where(is_time, times, 0).round().astype(np.int64), mask=~is_time)
