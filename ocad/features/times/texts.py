"""Times that are written as text. pandas parses them, once what its formats cannot say has been taken out."""

import re
import warnings
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.errors import InputError, listing, quoted

LEAP_YEAR = 2000
"""The year in which a date that names none is read, so that any day fits. A `Timekeeper` finds the real one."""
_CLOCK = r"\d:\d\d(?::\d\d)?(?:[.,]\d+)?(?: ?[AaPp][Mm])?"
_TRIMMINGS = (
    (r"^\s*\[?\s*|\s*\]?\s*$", ""),
    (r" (?:@|at) |[\s\x{a0}\x{202f}]{2,}|[\x{a0}\x{202f}]", " "),
    (r"(?:GMT|UTC)([+-]\d\d)", r"\1"),
    (r"(:\d\d(?:\.\d+)? [+-]\d\d)$", r"\1:00"),
    (r"([+-]\d\d:?\d\d) (?:[A-Z]{3,5}|\(.*\))$", r"\1"),  # the zone's name after its offset
)
_ZONE_NAME = rf"{_CLOCK} ?(?P<name>[A-Z]{{3,5}})\b"
_WITH_ZONE = rf"{_CLOCK} ?(?:Z|[A-Z]{{3,5}}\b|[+-]\d\d)|T\d+ ?(?:Z|[+-]\d\d)|Date\("
_OF_DOT_NET = r"^\\?/Date\((?P<ms>-?\d{1,15})(?:[+-]\d{4})?\)\\?/$"
_DATES = ("%m/%d/%y", "%d/%m/%y", "%y/%m/%d", "%d.%m.%y", "%d-%b-%y", "%b %d")  # these, pandas does not guess
_CLOCKS = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_FORMATS = (
    *(f"{date} {clock}" for date in _DATES for clock in _CLOCKS),
    *("%d/%b/%Y:%H:%M:%S %z", "%d/%b/%Y:%H:%M:%S"),  # Apache
    *("%m/%d-%H:%M:%S", "%m/%d/%y-%H:%M:%S", "%m/%d/%Y-%H:%M:%S"),  # Snort and Suricata
    *_CLOCKS,
)
_NOT_IN_TZ_DATABASE = {  # what people in other zones mean by these names
    "AST": "+0300",  # Arabia
    "BST": "+0600",  # Bangladesh
    "CST": "+0930",  # Australia
    "EST": "+1000",
    "WST": "+0800",
    "IST": "+0330",  # Iran
    "MST": "+0800",  # Malaysia
    "NST": "+0545",  # Nepal
    "PST": "+0500",  # Pakistan
    "SST": "+0800",  # Singapore
}
_SPELT = "mixed"  # pandas' name for leaving each cell to dateutil


def lacks_year(format: str | None) -> bool:
    return bool(format and "%d" in format and "%y" not in format.lower())


def name_a_zone(cells: pa.Array) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, _WITH_ZONE).fill_null(False), bool)


def as_meant_in(cells: pa.Array, zone: str) -> pa.Array:
    """With an offset for each name that the zone's people use otherwise than the tz database does."""
    for name, offset in _NOT_IN_TZ_DATABASE.items():
        if offset in _abbreviations(zone).values() and name not in _abbreviations(zone):
            cells = pc.replace_substring_regex(cells, rf"({_CLOCK} ?){name}\b", rf"\1{offset}")
    return cells


def format_of_texts(cells: pa.Array, place: str, zone: str | None) -> str | None:
    """The one that reads most of these distinct cells, or None for ISO 8601."""
    if 2 * times_of_texts(cells, None, zone).null_count < len(cells):
        return None
    examples = _plain(cells[:: -(-len(cells) // 10) or 1], zone)[0]
    formats = [each for each in (*_guesses(examples), *_FORMATS) if _parsed(examples, each).null_count < len(examples)]
    if not formats and pc.all(pc.match_substring_regex(examples, r"[A-Za-z]{3}.*\b\d{4}\b")).as_py():
        formats = [_SPELT]  # with the month's name and the whole year, no order is in doubt
    read = {each: times_of_texts(cells, each, zone) for each in sorted(formats)}
    best, example = min(read, key=lambda each: read[each].null_count, default=None), quoted(str(next(iter(cells), "")))
    if best is None or 2 * read[best].null_count >= len(cells):
        raise InputError(f"{place}: {example} is no time that ocad knows.\nName its format with data.time_format.")
    for other, times in read.items():
        if times.null_count == read[best].null_count and times != read[best]:
            raise InputError(
                f"{place}: {example} reads in two ways.\n"
                f"Pass \"data.time_format='{best}'\" or \"data.time_format='{other}'\"."
            )
    return best


def _guesses(examples: pa.Array) -> set[str]:
    """With the day first, and with the month."""
    from pandas.tseries.api import guess_datetime_format

    with warnings.catch_warnings(action="ignore"):
        found = {
            guess_datetime_format(cell, dayfirst=order) for cell in examples.to_pylist() for order in (False, True)
        }
    return {each for each in found if each and not re.search(r"%Y.?%d", each)}


def times_of_texts(cells: pa.Array, format: str | None, zone: str | None) -> pa.Array:
    """In microseconds, and null where a cell is no time. `zone` says only what a name such as CST means."""
    for offset in () if format else ("UTC", None):  # Arrow reads clean ISO 8601 fastest
        with suppress(pa.ArrowInvalid):
            cells[:1].cast(pa.timestamp("us", offset))
            return cells.cast(pa.timestamp("us", offset)).cast(pa.int64())
    coded = cells.dictionary_encode()
    texts, fractions = _plain(coded.dictionary, zone)
    times = pa.nulls(len(texts), pa.int64())
    if format:
        times = pc.add(_parsed(texts, re.sub(r"(?<=%S)[.,]%f", "", format).replace("%Z", "%z")), fractions)
    if format and times.null_count:  # a user's format may spell out what has been trimmed
        times = pc.coalesce(times, _parsed(_unread(pc.utf8_trim_whitespace(coded.dictionary), times), format))
    if times.null_count:
        milliseconds = pc.struct_field(pc.extract_regex(texts, _OF_DOT_NET), "ms").cast(pa.int64())
        in_iso = pc.add(_parsed(_unread(texts, times), "ISO8601"), fractions)
        times = pc.coalesce(times, in_iso, pc.multiply(milliseconds, 1000))
    return times.take(coded.indices)


def _unread(texts: pa.Array, times: pa.Array) -> pa.Array:
    return pc.if_else(times.is_null(), texts, None)


def _parsed(texts: pa.Array, format: str) -> pa.Array:
    import pandas as pd

    cells = texts.to_pandas()
    if lacks_year(format):
        cells, format = f"{LEAP_YEAR} " + cells, f"%Y {format}"
    with warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(cells, format=format, utc=True, errors="coerce")
    times = pa.array(times).cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64())
    return pc.if_else(pc.match_substring_regex(texts, r"\d"), times, None)  # pandas also takes "now"


def _plain(texts: pa.Array, zone: str | None) -> tuple[pa.Array, pa.Array]:
    """With an offset for a zone's name, and without the fractions of seconds, which are given in microseconds."""
    texts = texts.cast(pa.string())
    for pattern, replacement in _TRIMMINGS:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    for name in pc.struct_field(pc.extract_regex(texts, _ZONE_NAME), "name").drop_null().unique().to_pylist():
        if offset := _offset(name, zone):
            texts = pc.replace_substring_regex(texts, rf"({_CLOCK} ?){name}\b", rf"\1{offset}")
    digits = pc.struct_field(pc.extract_regex(texts, r"\d:\d\d:\d\d[.,](?P<digits>\d{1,6})"), "digits")
    fractions = pc.utf8_rpad(digits.fill_null(""), 6, "0").cast(pa.int64())
    return pc.replace_substring_regex(texts, r"(\d:\d\d:\d\d)[.,]\d+", r"\1"), fractions


def _offset(name: str, zone: str | None) -> str | None:
    if name in ("UTC", "GMT"):
        return "+0000"
    own = _abbreviations(zone) if zone else {}
    if name in own:
        return own[name]
    meanings = _meanings().get(name, {})
    if zone and not meanings and len(own) == 1 and not next(iter(own)).isalpha():
        return next(iter(own.values()))  # the database calls Dubai's time +04, and has no GST
    if len(meanings) > 1:
        offsets = listing(f"UTC{offset} in {zones[0]}" for offset, zones in meanings.items())
        raise InputError(f"The zone {name} means {offsets}.\nSay which, by training with data.time_zone.")
    return next(iter(meanings), None)


@cache
def _abbreviations(zone: str) -> dict[str, str]:
    """Of its winter and its summer, with their offsets."""
    seasons = (datetime(2025, month, 15, tzinfo=ZoneInfo(zone)) for month in (1, 7))
    return {f"{season:%Z}": f"{season:%z}" for season in seasons}


@cache
def _meanings() -> dict[str, dict[str, list[str]]]:
    """By the tz database: for each abbreviation, its offsets and the zones that have them."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for zone in sorted(available_timezones()):
        for name, offset in _abbreviations(zone).items():
            found[name][offset].append(zone)
    return found
