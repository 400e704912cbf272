"""Decide what each column of a user's table is, from the form of its values and from its name."""

import re
from collections.abc import Sequence
from http import HTTPStatus

import numpy as np

from ocad.masking import is_secret
from ocad.tables.cells import is_gap, parse_numbers
from ocad.tables.chunk import Chunk, Role
from ocad.tables.names import are_flags, words
from ocad.tables.producers import PRODUCERS, producers_of, times_among
from ocad.tables.table import Rows, Table

SAMPLE_ROWS = 20_000
MANY_CATEGORIES = 1_000
_MANY_TEXTS = 50
_LEAST_PIN = 100

_IPV4 = r"\d{1,3}(?:\.\d{1,3}){3}"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d+)?(?:\s?[ap]m)?"
_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_DATE = (
    rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){{1,2}}|\d\d?\.?[-/ ]{_MONTH}[-/ ]\d{{2,4}}"
    rf"|{_MONTH} +\d\d?(?:,? \d{{4}})?|\d{{8}}(?=t))"
)
_URL = r"[a-z]+://\S+"
_COMPOSED = r".*[./\\=?].*"  # as a path, a host's name or a query is, and a place's or a product's name is not
ADDRESS_FORM = (
    rf"{_IPV4}(?:[:/]\d+)?|(?:[0-9a-f]{{2}}[:-]){{5}}[0-9a-f]{{2}}|[^@\s]+@[^@\s]+\.[a-z]+"
    rf"|\[?(?:[0-9a-f]{{0,4}}:){{2,7}}(?:[0-9a-f]{{0,4}}|{_IPV4})(?:%\w+)?(?:\]:\d+)?"
)
_FORMS = {
    Role.TIME: rf"\[?(?:[a-z]{{3,9}},? )?{_DATE}(?:(?:[-@ t:,]|at)+\d.*)?|{_CLOCK}"
    rf"|\d\d/\d\d-{_CLOCK}|\\?/date\(.*",
    Role.ADDRESS: ADDRESS_FORM,
    Role.IDENTIFIER: rf"\{{?[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}\}}?|[0-9a-f]{{16,}}"
    rf"|{_IPV4}\W.*{_IPV4}.*",
}
_LAST_WORDS = {
    Role.IDENTIFIER: {"id", "uid", "uuid", "guid", "index", "idx", "rowid"},
    Role.PORT: {"port", "sport", "dport", "dsport", "srcport", "dstport", "spt", "dpt"},
    Role.CATEGORY: {"proto", "protocol"},
    Role.ADDRESS: {"ip", "srcip", "dstip", "addr", "address", "mac"},
}
_TIME_WORDS = {"ts", "time", "timestamp", "date", "datetime", "stime", "ltime", "epoch"}
_DATE_WORDS = {"ts", "timestamp", "date", "datetime", "day"}
_EVENT_WORDS = {"at", "created", "updated", "modified", "seen", "start", "started", "end", "ended", "first", "last"}
_CLOCK_WORDS = {"elapsed", "relative", "frame", "s", "sec", "seconds", "ms", "us", "ns"}
_QUANTITY_WORDS = {
    *("bytes", "byte", "bits", "size", "length", "len", "mem", "memory"),
    *("count", "total", "amount", "price", "freq", "frequency", "hz"),
    *("response", "latency", "duration", "delay", "wait", "cpu", "processing", "delta", "iat", "rtt"),
}
_CALLER_WORDS = {"orig", "src", "source", "client", "sport", "srcport", "spt"}
_HINTS = {pattern: role for producer in PRODUCERS for pattern, role in producer.hints.items()}
_OF_A_PROCESS = r"\b(?:p?pid|tid|tgid|(?:process|proc|thread|session|logon) ?id)$"
_NEARLY_ALL = 0.95
_COUNTING_WORDS = {"count", "ct", "cnt", "num", "n", "unique", "distinct", "per", "is", "same", "has"}
_CODE_WORDS = {
    *("code", "status", "event", "type", "kind", "category", "opcode", "errno", "facility", "signature", "sid"),
    *("qtype", "qclass", "rcode", "statuscode", "eventid", "eventcode", "syscall"),
}
_NUMBERING_WORDS = {"id", "number", "num", "no"}
_FEW_CODES, _MANY_CODES = 50, 1000
_RECURRING = 0.95


def find_roles(rows: Rows, names: Sequence[str]) -> dict[str, Role]:
    sample = rows.spread(SAMPLE_ROWS).whole()
    producers = producers_of(rows.table.names)
    texts = [name for name in names if not rows.table.is_numeric(name)]
    known = {name: producer.roles[name] for producer in producers for name in texts if name in producer.roles}
    known |= {name: Role.CATEGORY for producer in producers for name in producer.codes}
    known |= dict.fromkeys(times_among(rows.table.names), Role.TIME) | dict(sample.declared)
    return {name: known.get(name) or _role(sample, name, rows.table) for name in names}


def _role(sample: Chunk, name: str, table: Table) -> Role:
    if are_flags(name, sample.batch[name]):
        return Role.CATEGORY
    numbers, bad = parse_numbers(sample.batch[name], sample.decimal)
    if not len(bad) and np.isnan(numbers).all():
        return Role.EMPTY
    named = role_by_name(name)
    if table.is_numeric(name) or not len(bad):
        numbers = numbers[np.isfinite(numbers)]
        if not (is_secret(name) and _look_drawn(numbers)):
            return _role_of_numbers(numbers, name, named, len(table))
        # As a number, a PIN would stand in the detector's ranges and rows.
        named = Role.IDENTIFIER if len(np.unique(numbers)) > _MANY_TEXTS else None
    codes, values = sample.categories(name)
    return _role_of_text(values, np.bincount(codes), named)


def _look_drawn(numbers: np.ndarray) -> bool:
    """A PIN is drawn evenly from all numbers of its length. A measurement crowds round a level, or at the low end."""
    values, counts = np.unique(numbers[numbers > 0], return_counts=True)  # 0 and -1 are "not set"
    if not len(values) or (values % 1).any() or np.median(values) < _LEAST_PIN:
        return False
    places = (values / 10 ** np.floor(np.log10(values)) - 1) / 9
    # A measurement may take every value in its range, or have one value in most rows. Each fools one of the two.
    return _are_even(places, counts) and _are_even(places, np.ones(len(values)))


def _are_even(places: np.ndarray, weights: np.ndarray) -> bool:
    """Kuiper's test on [0, 1], at about 1% and with some slack. A value that recurs was drawn only once."""
    order = np.argsort(places)
    shares = weights[order] / weights.sum()
    excess = shares.cumsum() - places[order]
    return bool(excess.max() - (excess - shares).min() < 0.05 + 2 * np.linalg.norm(shares))


def names_a_process(name: str) -> bool:
    """A few long-lived processes look like a code's values, until they are started again."""
    return bool(re.search(_OF_A_PROCESS, " ".join(words(name))))


def is_of_the_caller(name: str) -> bool:
    """Whether an address or a port is that of the side which opens a connection."""
    return not _CALLER_WORDS.isdisjoint(words(name))


def role_by_name(name: str) -> Role | None:
    parts = words(name)
    if not parts or parts[0] in _COUNTING_WORDS:
        return None
    for pattern, role in _HINTS.items():
        if re.fullmatch(pattern, " ".join(parts)):
            return role
    if parts[-1] in ("number", "num", "no", "type", "id") and len(parts) > 1:
        for role in (Role.PORT, Role.CATEGORY):
            if parts[-2] in _LAST_WORDS[role]:
                return role
    return next((role for role, last in _LAST_WORDS.items() if parts[-1] in last), None)


def _role_of_numbers(numbers: np.ndarray, name: str, named: Role | None, table_rows: int) -> Role:
    if not len(numbers):
        return Role.NUMBER
    low, high, whole = numbers.min(), numbers.max(), bool((numbers % 1 == 0).all())
    if _is_time(numbers, set(words(name))):
        return Role.TIME
    if not whole:
        return Role.NUMBER
    if names_a_process(name):
        return Role.IDENTIFIER
    if named is Role.PORT and -1 <= low <= high <= 65_535:
        return Role.PORT
    is_quantity = not _QUANTITY_WORDS.isdisjoint(words(name)[-1:]) or not _COUNTING_WORDS.isdisjoint(words(name)[:1])
    if named is Role.CATEGORY or (named is not Role.ADDRESS and _are_codes(numbers, name, is_quantity)):
        return Role.CATEGORY
    distinct = len(np.unique(numbers)) == len(numbers) >= 20
    dense = high - low < 2 * table_rows
    counts_up = distinct and dense and (bool((np.diff(numbers) > 0).all()) or high - low < table_rows)
    if named is Role.IDENTIFIER and (distinct or words(name)[-1:] != ["index"] or len(words(name)) == 1):
        return Role.IDENTIFIER
    if named is Role.ADDRESS and high > 1 << 24:
        return Role.ADDRESS
    return Role.IDENTIFIER if counts_up else Role.NUMBER


def _is_time(numbers: np.ndarray, named: set[str]) -> bool:
    """It takes two signs of three: a name, the size of a date, and values that are in order."""
    numbers = numbers[numbers != 0] if 2 * np.count_nonzero(numbers) > len(numbers) else numbers  # 0 is "not set"
    if named & _QUANTITY_WORDS and not named & _DATE_WORDS:
        return False

    def lie_within(low: float, high: float, units: tuple[float, ...]) -> bool:
        return any(np.mean((low * unit < numbers) & (numbers < high * unit)) >= _NEARLY_ALL for unit in units)

    steps = np.diff(numbers[:: max(1, len(numbers) // 200)])
    moves = steps[steps != 0]
    is_ordered = len(moves) >= 20 and max(np.mean(moves > 0), np.mean(moves < 0)) >= _NEARLY_ALL
    is_timely = bool(named & (_TIME_WORDS | _DATE_WORDS | {"elapsed"}))
    if lie_within(9e8, 2.2e9, (1, 1e3, 1e6, 1e9)):  # Unix time, from seconds to nanoseconds
        return bool(is_timely or is_ordered or named & _EVENT_WORDS)
    is_only_time = named <= _TIME_WORDS | _DATE_WORDS | _EVENT_WORDS | _CLOCK_WORDS  # unlike a lap's time
    is_serial_day = lie_within(3.6e4, 5e4, (1,)) and bool(is_only_time or named & _DATE_WORDS)
    is_in_digits, is_a_clock = lie_within(1.99e7, 2.1e7, (1, 1e4, 1e6)), is_only_time and _rises_overall(numbers)
    return is_timely and bool(is_serial_day or is_in_digits or is_a_clock or (is_ordered and is_only_time))


def _rises_overall(numbers: np.ndarray) -> bool:
    """As a log's times do, though a record may stand a little too late."""
    lag = len(numbers) // 10
    return lag >= 2 and bool(np.mean(numbers[lag:] > numbers[:-lag]) >= _NEARLY_ALL)


def _role_of_text(values: list[str], counts: np.ndarray, named: Role | None) -> Role:
    present = {value: count for value, count in zip(values, counts, strict=True) if not is_gap(value)}
    total = sum(present.values())
    has_many = len(present) > _MANY_TEXTS

    def share(form: str) -> float:
        return sum(count for value, count in present.items() if re.fullmatch(form, value[:200], re.I)) / total

    if share(_URL) >= 0.8:
        return Role.TEXT if has_many else Role.ADDRESS
    for role, form in _FORMS.items():
        if share(form) >= 0.8:
            return role
    if named in (Role.IDENTIFIER, Role.ADDRESS, Role.PORT):
        return named
    if has_many and share(_COMPOSED) >= 0.5:
        return Role.TEXT
    wordy = np.mean([len(value.split()) for value in present]) >= 3
    if len(present) > MANY_CATEGORIES or len(present) > max(20, total / 2):
        return Role.TEXT if wordy else Role.IDENTIFIER
    return Role.TEXT if np.mean([len(value.split()) for value in present]) >= 5 else Role.CATEGORY


def names_a_code(name: str) -> bool:
    """A code is a whole number that names something, as a status does, and so is neither added nor compared."""
    parts = words(name)
    last = parts[-2:-1] if len(parts) > 1 and parts[-1] in _NUMBERING_WORDS else parts[-1:]
    return not _CODE_WORDS.isdisjoint(last)


def recur(values: np.ndarray) -> bool:
    """Whether the last third has hardly any value that is new, as a batch's or a session's number would be."""
    earlier, later = np.split(values, [2 * len(values) // 3])
    return len(values) >= 20 and bool(np.isin(later, earlier).mean() >= _RECURRING)


def _are_codes(numbers: np.ndarray, name: str, is_named_as_quantity: bool) -> bool:
    distinct = np.unique(numbers)
    if distinct.tolist() == [0, 1]:
        return False
    if names_a_code(name) and not is_named_as_quantity:
        return len(distinct) <= min(max(len(numbers) / 10, 2), _MANY_CODES)
    if not 2 <= len(distinct) <= min(len(numbers) / 10, _FEW_CODES) or not recur(numbers):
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
