"""What the text of a cell means: a gap, a number or a category."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.tables.units import BOOLEAN, bare, without_unit

DecimalMark = Literal["point", "comma"]
GAPS = frozenset(["", *"- -- $- ? . \u2013 \u2014 na n/a #n/a <na> nan -nan null none \\n".split()])

_WORDS = {"true": "1", "false": "0", "\u221e": "inf", "-\u221e": "-inf"}
_BOOLEANS = {"t": "1", "f": "0", "yes": "1", "no": "0"}
_HEX = r"0x[0-9a-f]{1,8}"
_TRIED_CELLS = 64
_PLAIN = r"-?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity|nan)"
_SPACES = " '\u2019\u00a0\u202f"
_MARKS = {"point": (".", ","), "comma": (",", ".")}  # the decimal mark, then the mark between thousands
_IS_PLAIN = re.compile(rf"\+?{_PLAIN}", re.ASCII)
_LOOKS_NUMERIC = re.compile(rf"[+\u2212-]?(?:(?:\d[\d{_SPACES}.,]*|[.,]\d+)(?:e[+-]?\d+)?|inf|infinity)", re.I)
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def _written_with(decimal: DecimalMark) -> str:
    mark, between = (re.escape(each) for each in _MARKS[decimal])
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{between}{_SPACES}]\d{{3}})+)"
    return rf"[+-]?(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:e[+-]?\d+)?"


_IS_WRITTEN_WITH = {decimal: re.compile(_written_with(decimal), re.I) for decimal in ("point", "comma")}


def is_gap(text: str) -> bool:
    return text.strip().lower() in GAPS


def are_gaps(trimmed: pa.Array) -> np.ndarray:
    return np.asarray(pc.is_in(pc.utf8_lower(trimmed), pa.array(GAPS)))


def looks_numeric(text: str) -> bool:
    """Whether this is a number in any of the ways that people write one."""
    text = text.strip()
    return bool(_LOOKS_NUMERIC.fullmatch(text)) and (
        text[-1].isalpha() or any(form.fullmatch(text.replace("\u2212", "-")) for form in _IS_WRITTEN_WITH.values())
    )


def is_amount(text: str) -> bool:
    """Whether this is a number, with a unit or without."""
    return looks_numeric(bare(text.strip()))


def decimal_evidence(cells: Iterable[str]) -> tuple[DecimalMark | None, list[str]]:
    """The decimal mark that most of these cells can only be read with, and the cells that read either way."""
    point = comma = 0
    either = []
    for amount in map(str.strip, cells):
        cell = bare(amount)
        if _EITHER_WAY.fullmatch(cell) and {"$", "\u00a3"} & set(amount):  # these currencies are written with points
            point += 1
        elif _EITHER_WAY.fullmatch(cell):
            either.append(cell)
        elif ("." in cell or "," in cell) and cell.count(".") != 3:  # three points are an address
            point += bool(_IS_WRITTEN_WITH["point"].fullmatch(cell))
            comma += bool(_IS_WRITTEN_WITH["comma"].fullmatch(cell))
    return (None if not point and not comma else "point" if point >= comma else "comma"), either


def parse_numbers(
    column: pa.Array, decimal: DecimalMark | None, unit: str = "", hexadecimal: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The column as float64 with NaN for gaps, and the positions of the cells that are neither.

    A column that is known to hold numbers may have some in `hexadecimal`, as Argus writes ICMP's type for a port.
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
    text = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(coded.dictionary)), "\u2212", "-")
    words = _WORDS | dict.fromkeys(GAPS, "nan") | (_BOOLEANS if unit == BOOLEAN else {})
    if hexadecimal:
        words |= {
            cell: str(int(cell, 16)) for cell in text.filter(pc.match_substring_regex(text, f"^{_HEX}$")).to_pylist()
        }
    text = pc.coalesce(
        pa.array(words.values()).take(pc.index_in(text, pa.array(words.keys()))), without_unit(text, unit)
    )
    valid = pc.match_substring_regex(text, "^(?:-?inf|-?infinity|nan)$")
    if decimal is None:
        has_both_marks = pc.match_substring_regex(text, r"^[+-]?[1-9]\d{0,2}(?:,\d{3})+\.\d+$")
        text = pc.if_else(has_both_marks, pc.replace_substring(text, ",", ""), text)
        valid = pc.match_substring_regex(text, rf"^\+?{_PLAIN}$")
    else:
        mark, between = _MARKS[decimal]
        valid = pc.or_(valid, pc.match_substring_regex(text, f"^{_written_with(decimal)}$"))
        text = pc.replace_substring(pc.replace_substring_regex(text, f"[{between}{_SPACES}]", ""), mark, ".")
    numbers = pc.if_else(valid, pc.utf8_ltrim(text, "+"), "nan").cast(pa.float64())
    codes = coded.indices.to_numpy()
    return numbers.to_numpy()[codes], np.flatnonzero(~valid.to_numpy(zero_copy_only=False)[codes])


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


def unescaped(text: str) -> str:
    """Zeek writes a byte as `\\xNN`, and a backslash twice. Bytes that make no character stay as they were."""
    raw = re.sub(rb"\\x([0-9a-fA-F]{2})|\\(\\)", lambda m: m[2] or bytes.fromhex(m[1].decode()), text.encode())
    return raw.decode(errors="backslashreplace")
