"""What people write beside a number: a currency, a unit, or brackets for a negative amount."""

import re
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

BOOLEAN = "true or false"
"""The unit of a column of 0 and 1, in which `T` and `no` are numbers too."""

_CURRENCY = "[$\u20ac\u00a3\u00a5\u20b9]|usd|eur|gbp|chf"
_MEASURE = (
    "%|[mun\u00b5\u03bc]?s|secs?|mins?|h|hours?|days?|months?|years?|[kmgt]i?b|bytes?|[kmg]?bps|[kmg]?hz|[kmc]?m|[km]?g"
    "|lbs?|[km]?[vw]|kwh|ma|dbm?|\u00b0[cf]?|[hkm]?pa|m?bar|psi|rpm|km/h|m/s|mph|m?l|ppm"
)
_PLURAL = "^(sec|min|hour|day|month|year|byte|lb)s$"
_SPACE = "[ \u00a0\u202f]?"
_NUMBER = "[+-]?[.,]?[0-9](?:[0-9.,' \u00a0\u202f]*[0-9])?"
_AMOUNT = (
    rf"^(?P<open>\(?)(?P<sign>[+-]?)(?P<before>{_CURRENCY})?{_SPACE}(?P<inner>\(?)(?P<number>{_NUMBER})"
    rf"{_SPACE}(?P<after>{_CURRENCY}|{_MEASURE})?(?P<close>\)?)$"
)
_IS_AMOUNT = re.compile(_AMOUNT, re.ASCII)


def bare(text: str) -> str:
    """One cell's number without what stands beside it, or else the cell."""
    if text[:1].isdigit() and text[-1].isdigit():  # as nearly all are, for which the pattern is slow
        return text
    amount = _IS_AMOUNT.match(text.lower())
    return amount["number"] if amount else text


def without_unit(cells: pa.Array, unit: str) -> pa.Array:
    """Of trimmed cells in lower case. One with another unit stays as it is."""
    parts = pc.extract_regex(cells, _AMOUNT)
    if parts.null_count == len(parts):
        return cells
    opens, sign, before, inner, number, after, closes = parts.flatten()
    is_bracketed = pc.or_(pc.equal(opens, "("), pc.equal(inner, "("))
    has_unit = pc.is_in(_unit(before, after), pa.array(["", unit]))
    fits = pc.and_(has_unit, pc.equal(is_bracketed, pc.equal(closes, ")"))).fill_null(False)
    return pc.if_else(fits, pc.binary_join_element_wise(pc.if_else(is_bracketed, "-", sign), number, ""), cells)


def _unit(before: pa.Array, after: pa.Array) -> pa.Array:
    """In the singular."""
    return pc.replace_substring_regex(pc.binary_join_element_wise(before, after, ""), _PLURAL, r"\1")


def count_units(cells: pa.Array) -> Counter[str]:
    """How many of the cells, which are text, are a number with each unit."""
    parts = pc.extract_regex(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), _AMOUNT).drop_null()
    units = _unit(parts.field("before"), parts.field("after"))
    return Counter({each["values"]: each["counts"] for each in pc.value_counts(units).to_pylist() if each["values"]})
