"""A number as people write it: digits with their marks, and around them a sign, a bound, a currency or a unit."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.tables.units import CURRENCIES, MULTIPLES, converted, is_same_unit, meanings, unit_name

DecimalMark = Literal["point", "comma"]
PLAIN = r"-?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity|nan)"
"""As programs write a number."""

_SPACES = " '\u2019\u00a0\u202f"
_MARKS = {"point": (".", ","), "comma": (",", ".")}  # the decimal mark, then the mark between thousands
_MINUS = "[\u2212\u2013]"
_LOOKS_NUMERIC = re.compile(rf"[+\u2212-]?(?:(?:\d[\d{_SPACES}.,]*|[.,]\d+)(?:e[+-]?\d+)?|inf|infinity)", re.I)
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_SPACE = "[ \u00a0\u202f]?"
_CURRENCY = "|".join(map(re.escape, CURRENCIES))
_WORD = "[a-z\u00b5\u03bc\u00b0\u00b3%/]{1,10}"
_BOUND = "[<>]=?|[\u2264\u2265~\u2248]"
_BELOW = ("<", "<=", "\u2264")
_AMOUNT = (
    rf"(?i)^(?:(?P<bound>{_BOUND}){_SPACE})?"
    rf"(?P<before>\(?[+-]?(?P<currency>{_CURRENCY})?{_SPACE}\(?[+-]?)"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,{_SPACES}]*[0-9])?(?:e[+-]?[0-9]{{1,3}})?)"
    rf"(?P<after>[+-]?{_SPACE}(?:(?P<ledger>cr|dr)|(?P<unit>{_CURRENCY}|{_WORD}))?{_SPACE}[-)]?)$"
)
_IS_AMOUNT = re.compile(_AMOUNT)
# By an amount's signs and brackets, in the order of writing, with 0 for its digits.
_SIGNS = {"0": 1, "+0": 1, "-0": -1, "(0)": -1}
_FREE_SIGNS = _SIGNS | {"0-": -1, "0+": 1, "0cr": -1, "0dr": 1}
_DURATION = r"^(?:[0-9]{1,6}(?:\.[0-9]{1,9})? ?(?:d|h|m|min|s|ms) ?){2,5}$"


def _written_with(decimal: DecimalMark) -> str:
    """India groups digits in twos, but for the last three."""
    mark, between = (re.escape(each) for each in _MARKS[decimal])
    grouped = rf"[1-9]\d{{0,2}}(?:[{between}{_SPACES}]\d{{3}})+|[1-9]\d?(?:,\d\d)+{between}\d{{3}}"
    return rf"[+-]?(?:(?:\d+|{grouped})(?:{mark}\d*)?|{mark}\d+)(?:e[+-]?\d+)?"


_IS_WRITTEN_WITH = {decimal: re.compile(_written_with(decimal), re.I) for decimal in ("point", "comma")}


def looks_numeric(text: str) -> bool:
    """Whether this is a number with nothing beside it, with either decimal mark."""
    text = text.strip()
    return bool(_LOOKS_NUMERIC.fullmatch(text)) and (
        text[-1].isalpha() or any(form.fullmatch(text.replace("\u2212", "-")) for form in _IS_WRITTEN_WITH.values())
    )


def is_amount(text: str) -> bool:
    """Whether this is a number, whatever stands beside it."""
    return looks_numeric(bare(text.strip()))


def bare(text: str) -> str:
    """One cell's digits without what stands beside them, or else the cell."""
    if text[:1].isdigit() and text[-1].isdigit():  # as nearly all are, for which the pattern is slow
        return text
    amount = _IS_AMOUNT.match(re.sub(_MINUS, "-", text))
    return amount["digits"] if amount and _may_follow_digits(amount["unit"]) else text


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


def values_of(cells: pa.Array, decimal: DecimalMark | None, unit: str, is_free: bool) -> np.ndarray:
    """Of trimmed cells, in `unit`, with NaN for any that is no number.

    The `is_free` forms are bounds, signs after the digits, and other units or multiples. Labels have such forms too,
    as in `>50K`, `3+` and `4G`, so they count only in a column that is known to hold numbers.
    """
    cells = pc.replace_substring_regex(cells, _MINUS, "-")
    numbers = _of_digits(pc.utf8_lower(cells), decimal)
    if len(others := np.flatnonzero(np.isnan(numbers))):
        amounts = _in_one_part(cells.take(others)) if is_free else cells.take(others)
        numbers[others] = _of_amounts(amounts, decimal, unit, is_free)
    return numbers


def _of_digits(cells: pa.Array, decimal: DecimalMark | None) -> np.ndarray:
    """Without a known decimal mark, a comma is taken only between the thousands of a number that has a point."""
    if decimal is None:
        has_both_marks = pc.match_substring_regex(cells, r"^[+-]?[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}\.\d+$")
        cells = pc.if_else(has_both_marks, pc.replace_substring(cells, ",", ""), cells)
        valid = pc.match_substring_regex(cells, rf"^\+?{PLAIN}$")
    else:
        mark, between = _MARKS[decimal]
        valid = pc.match_substring_regex(cells, f"^(?:{_written_with(decimal)}|-?inf|-?infinity)$")
        cells = pc.replace_substring(pc.replace_substring_regex(cells, f"[{between}{_SPACES}]", ""), mark, ".")
    return np.array(pc.if_else(valid, pc.utf8_ltrim(cells, "+"), "nan").cast(pa.float64()))


def _of_amounts(cells: pa.Array, decimal: DecimalMark | None, unit: str, is_free: bool) -> np.ndarray:
    """A value below a limit counts as half of it, as laboratories count what they cannot detect."""
    values, parts = np.full(len(cells), np.nan), _parts(cells)
    bound, before, currency, digits, after, ledger, spelt = parts.drop_null().flatten()
    signs = pc.replace_substring_regex(pc.binary_join_element_wise(before, "0", after, ""), "[^-+()0]", "")
    signs = pc.binary_join_element_wise(signs, pc.utf8_lower(ledger), "")
    known = _FREE_SIGNS if is_free else _SIGNS
    factors = pa.array(known.values(), pa.float64()).take(pc.index_in(signs, pa.array(known.keys())))
    numbers = _of_digits(pc.utf8_lower(digits), decimal) * factors.to_numpy(zero_copy_only=False)
    numbers[np.asarray(pc.is_in(bound, pa.array(_BELOW))) & (numbers > 0)] /= 2
    if not is_free:
        numbers[np.asarray(pc.not_equal(bound, ""))] = np.nan
    for spellings in (currency.dictionary_encode(), spelt.dictionary_encode()):
        codes, names = spellings.indices.to_numpy(), spellings.dictionary.to_pylist()
        for code, name in enumerate(names):
            if not is_same_unit(name, unit):
                numbers[codes == code] = converted(numbers[codes == code], name, unit) if is_free else np.nan
    values[np.asarray(parts.is_valid())] = numbers
    return values


def _parts(cells: pa.Array) -> pa.StructArray:
    """Null for a cell that is no amount."""
    parts = pc.extract_regex(cells, _AMOUNT)
    spellings = pc.struct_field(parts, "unit")
    known = pa.array(filter(_may_follow_digits, spellings.drop_null().unique().to_pylist()), pa.string())
    return pc.if_else(pc.is_in(spellings, known), parts, None)


def _may_follow_digits(word: str | None) -> bool:
    return not word or word in MULTIPLES or bool(meanings(word))


def _in_one_part(cells: pa.Array) -> pa.Array:
    """A duration such as `1m30s` in seconds, with an exponent so that it needs no decimal mark."""
    is_duration = pc.match_substring_regex(cells, _DURATION)
    if not is_duration.true_count:
        return cells
    import pandas as pd

    spans = pd.to_timedelta(pc.replace_substring(cells.filter(is_duration), "d", "D").to_pandas(), errors="coerce")
    return pc.replace_with_mask(
        cells, is_duration, pa.array(f"{each * 1e6:.0f}e-6s" for each in spans.dt.total_seconds())
    )


def count_units(cells: pa.Array, is_free: bool) -> Counter[str]:
    """How many of the cells, which are text, are a number with each unit. In a free form, `M` is no unit."""
    cells = pc.replace_substring_regex(pc.utf8_trim_whitespace(cells), _MINUS, "-")
    parts = _parts(_in_one_part(cells) if is_free else cells).drop_null()
    currencies = parts.field("currency")
    units: Counter[str] = Counter()
    for each in pc.value_counts(pc.if_else(pc.equal(currencies, ""), parts.field("unit"), currencies)).to_pylist():
        if meanings(each["values"]) and not (is_free and each["values"] in MULTIPLES):
            units[unit_name(each["values"])] += each["counts"]
    return units
