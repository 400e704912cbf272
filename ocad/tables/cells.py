"""What the text of a cell means: a gap, a number or a category."""

import math
import re
import unicodedata
from collections.abc import Collection
from enum import IntEnum
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.tables.numbers import PLAIN, DecimalMark, values_of
from ocad.tables.units import BOOLEAN

GAPS = frozenset(["", *"- -- $- ? . \u2013 \u2014 na n/a #n/a <na> nan -nan null none \\n".split()])

_WORDS = {"true": "1", "false": "0", "\u221e": "inf", "-\u221e": "-inf"}
_BOOLEANS = {"t": "1", "f": "0", "yes": "1", "no": "0"}
_HEX = r"0x[0-9a-f]{1,8}"
_MEANS_ITSELF = r"^(?:[1-9][0-9]*|[0-9]+(?:\.[0-9]+){3}|[a-hj-zA-HJ-Z][ -~]{4,}[!-~])$"
_TRIED_CELLS = 64
_IS_PLAIN = re.compile(rf"\+?{PLAIN}", re.ASCII)
_STRAY = np.uint64(0x7FF8_0000_0000_0BAD)
"""The bits of a NaN that no file or sum gives. It is a gap to all but those who ask."""


class Mark(IntEnum):
    """What a cell shows by itself, whatever the rest of its row."""

    NONE = 0
    GAP = 1
    MALFORMED = 2
    MISSPELT = 3


def is_gap(text: str) -> bool:
    return text.strip().lower() in GAPS


def are_gaps(trimmed: pa.Array) -> np.ndarray:
    return np.asarray(pc.is_in(pc.utf8_lower(trimmed), pa.array(GAPS)))


def parse_numbers(
    column: pa.Array, decimal: DecimalMark | None, unit: str = "", is_free: bool = False, hexadecimal: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The column as float64 with NaN for gaps, and the positions of the cells that are neither.

    `is_free` is as for `values_of`. A column that is known to hold numbers may also have some in `hexadecimal`, as
    Argus writes ICMP's type for a port.
    """
    if pa.types.is_float64(column.type) or pa.types.is_integer(column.type):
        return column.to_numpy(zero_copy_only=False).astype(float, copy=False), np.empty(0, int)
    if pa.types.is_duration(column.type):
        return column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"), np.empty(0, int)
    if decimal != "comma" or not pa.types.is_string(column.type):
        try:
            column[:_TRIED_CELLS].cast(pa.float64(), safe=False)  # Arrow is slow to fail on a whole column of text
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), np.empty(0, int)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
    coded = as_text(column).fill_null("").dictionary_encode()
    text = pc.replace_substring(pc.utf8_trim_whitespace(coded.dictionary), "\u2212", "-")
    lower, words = pc.utf8_lower(text), _WORDS | (_BOOLEANS if unit == BOOLEAN else {})
    if hexadecimal:
        in_hex = lower.filter(pc.match_substring_regex(lower, f"^{_HEX}$")).to_pylist()
        words |= {cell: str(int(cell, 16)) for cell in in_hex}
    text = pc.coalesce(pa.array(words.values()).take(pc.index_in(lower, pa.array(words.keys()))), text)
    numbers, codes = values_of(text, decimal, unit, is_free), coded.indices.to_numpy()
    return numbers[codes], np.flatnonzero((np.isnan(numbers) & ~are_gaps(lower))[codes])


def numbers_or_strays(
    column: pa.Array, decimal: DecimalMark | None, unit: str, gap_words: Collection[str]
) -> np.ndarray:
    """A cell that is no number, no gap and none of these words is a stray, such as `1xx19`."""
    numbers, bad = parse_numbers(column, decimal, unit, is_free=True, hexadecimal=True)
    if len(bad):
        is_word = pc.is_in(pc.utf8_trim_whitespace(as_text(column).take(bad)), pa.array(gap_words, pa.string()))
        numbers.view(np.uint64)[bad[~np.asarray(is_word)]] = _STRAY
    return numbers


def are_strays(numbers: np.ndarray) -> np.ndarray:
    return np.asarray(numbers.view(np.uint64) == _STRAY)


def holds_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_string(column.type):
        return column
    try:
        return column.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # lists, records and raw bytes
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())


def number_text(number: float) -> str:
    """The shortest text that reads back as this number, and nothing for a gap."""
    if math.isnan(number):
        return ""
    return str(int(number)) if abs(number) < 1e16 and number == int(number) else repr(float(number))


def category_name(text: str, decimal: DecimalMark | None = None) -> str:
    """One spelling for the ways that programs write the same value, such as ` 80`, `80.0` and `080`."""
    text = unicodedata.normalize("NFC", text.strip())
    lower = text.lower()
    number = lower.replace(",", ".") if decimal == "comma" else lower
    if len(number) < 24 and _IS_PLAIN.fullmatch(number) and not (number.isdigit() and len(number) > 15):
        return number_text(float(number))
    return _WORDS.get(lower, text)


def meaning(category: str) -> str:
    """The same for a boolean or a number however another program, or another of its formats, writes it."""
    lower = category.lower()
    return str(int(lower, 16)) if re.fullmatch(_HEX, lower) else _BOOLEANS.get(lower, category)


def meanings(names: pa.Array) -> pa.Array:
    """Of each name's `category_name`. Most names mean themselves, which Arrow can tell."""
    is_other = pc.invert(pc.match_substring_regex(names, _MEANS_ITSELF))
    meant = pa.array(map(_meaning_of_text, names.filter(is_other).to_pylist()), pa.string())
    return pc.replace_with_mask(names, is_other, meant)


@lru_cache(maxsize=1 << 14)
def _meaning_of_text(text: str) -> str:
    return meaning(category_name(text))


def unescaped(text: str) -> str:
    """Zeek writes a byte as `\\xNN`, and a backslash twice. Bytes that make no character stay as they were."""
    raw = re.sub(rb"\\x([0-9a-fA-F]{2})|\\(\\)", lambda m: m[2] or bytes.fromhex(m[1].decode()), text.encode())
    return raw.decode(errors="backslashreplace")
