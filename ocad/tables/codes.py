"""Whole numbers that name something, such as an event's ID or a status, and so are neither added nor compared."""

from http import HTTPStatus

import numpy as np

from ocad.tables.names import words

_CODE_WORDS = {
    *("code", "status", "event", "type", "kind", "category", "opcode", "errno", "facility", "signature", "sid"),
    *("qtype", "qclass", "rcode", "statuscode", "eventid", "eventcode", "syscall"),
}
_NUMBERING_WORDS = {"id", "number", "num", "no"}
_FEW, _MANY = 50, 1000
_RECURRING = 0.95


def names_a_code(name: str) -> bool:
    parts = words(name)
    last = parts[-2:-1] if len(parts) > 1 and parts[-1] in _NUMBERING_WORDS else parts[-1:]
    return not _CODE_WORDS.isdisjoint(last)


def recur(values: np.ndarray) -> bool:
    """Whether the last third has hardly any value that is new, as a batch's or a session's number would be."""
    earlier, later = np.split(values, [2 * len(values) // 3])
    return len(values) >= 20 and bool(np.isin(later, earlier).mean() >= _RECURRING)


def are_codes(numbers: np.ndarray, name: str, is_named_as_quantity: bool) -> bool:
    distinct = np.unique(numbers)
    if distinct.tolist() == [0, 1]:
        return False
    if names_a_code(name) and not is_named_as_quantity:
        return len(distinct) <= min(max(len(numbers) / 10, 2), _MANY)
    if not 2 <= len(distinct) <= min(len(numbers) / 10, _FEW) or not recur(numbers):
        return False
    is_numbering = words(name)[-1:] in (["id"], ["number"])
    return _are_statuses(distinct) or (not is_named_as_quantity and (is_numbering or _are_scattered(distinct)))


def _are_statuses(distinct: np.ndarray) -> bool:
    """HTTP's, and a few that only some servers have. Round prices and sizes are not."""
    are_known = np.isin(distinct, list(HTTPStatus))
    return bool(200 in distinct and are_known.mean() >= 0.8 and (distinct[are_known] % 100).any())


def _are_scattered(distinct: np.ndarray) -> bool:
    """A quantity with so few values has small ones, or round ones, or ones that follow each other."""
    if len(distinct) < 4 or not 100 <= distinct[0] < distinct[-1] < 1e6:
        return False
    steps = np.diff(distinct).astype(np.int64)
    return bool(np.ptp(distinct) > 10 * len(distinct) and np.gcd.reduce(steps) == 1 and np.mean(distinct % 5 > 0) > 0.5)
