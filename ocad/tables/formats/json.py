"""JSON Lines, or a document with a list of objects. An absent key is a gap."""

import json
import logging
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

import numpy as np

from ocad.errors import InputError, listing, quoted
from ocad.tables.chunk import Chunk, refuse_or_skip
from ocad.tables.formats import Earlier
from ocad.tables.nested import DECODER, Flattening, Record, batch_of, decoded
from ocad.tables.options import CHUNK_CELLS, MAX_COLUMNS, MAX_DOCUMENT_BYTES, ReadOptions
from ocad.threads import PAUSE, Pause

_DOCUMENT_ROWS = 10_000
_COMMENTS = r"(?:\s|(?://|#).*+)*+"
_BETWEEN_VALUES = re.compile(_COMMENTS)
_OVER_LINES = re.compile(_COMMENTS + r'(?:\[|\{.*(?:(?<=[{\[])|(?<=,)(?=\s*?\n[ \t"]))[ \t]*\n)')
_DEEPEST_LIST = 8
_JUDGED_RECORDS = 100
_THEMSELVES = "."  # as jq writes it

log = logging.getLogger(__name__)
Part = Iterator[tuple[int, Record]]
KeyPath = tuple[str, ...]


@dataclass(frozen=True)
class Json:
    is_document: bool
    """Whether its values span lines, so that it must be read whole."""
    wrapped: KeyPath = ()
    """The way to the records, if each line wraps a list of them."""

    def chunks(
        self, blocks: Iterable[bytes], source: str, options: ReadOptions, first_line: int, earlier: Earlier
    ) -> Iterator[Chunk | Pause]:
        """A chunk has the keys of its own records."""
        if self.is_document:
            parts: Iterable[Part | None] = _document(blocks, source, options)
        else:
            parts = _lines(blocks, self.wrapped, source, options, first_line)
        unit = "row" if self.is_document or self.wrapped else "line"
        for part in parts:
            if part is None:
                yield PAUSE
                continue
            for places, records in _with_few_gaps(part):
                if (batch := batch_of(records, source)).num_rows:
                    yield Chunk(batch, source, np.array(places), unit, sparse=True)


def _starts_as_json(head: str) -> bool:
    """Also where a log was cut in the middle of its first line."""
    return bool(re.match(_COMMENTS + r'(?:\[\s*)?\{\s*"', head) or re.match(r'.*+\n\{\s*"[^"\n]*"\s*:', head))


def is_read_whole(start: bytes) -> bool:
    text = start.decode("utf-8-sig", errors="ignore").replace("\r", "")
    return _starts_as_json(text) and bool(_OVER_LINES.match(text))


def json_form(head: str, source: str, options: ReadOptions) -> Json | None:
    if not _starts_as_json(head):
        return None
    first, _, rest = head[_after_comments(head, 0) :].partition("\n")
    is_alone = not rest.strip()
    if _OVER_LINES.match(head) or (is_alone and decoded(first) is None and re.search(r"\}\s*\{", first)):
        return Json(is_document=True)
    return Json(False, _keys_to_records(decoded(first), is_alone, source, options))


def _with_few_gaps(part: Part) -> Iterator[tuple[list[int], list[Record]]]:
    """Records with ever new keys come a few at a time, or their gaps would grow with the square of their number."""
    places: list[int] = []
    records: list[Record] = []
    keys: set[str] = set()
    cells = 0
    for place, record in part:
        keys.update(record)
        cells += len(record)
        if records and (len(keys) > MAX_COLUMNS or len(keys) * len(records) > CHUNK_CELLS + 4 * cells):
            yield places, records
            places, records, keys, cells = [], [], set(record), len(record)
        places.append(place)
        records.append(record)
    yield places, records


def _lines(
    blocks: Iterable[bytes], wrapped: KeyPath, source: str, options: ReadOptions, first: int
) -> Iterator[Part | None]:
    rows, flattened = count(first), Flattening(options)

    def records(lines: list[str], first: int) -> Part:
        for number, line in enumerate(lines, first):
            if line.startswith(("//", "#")):
                log.warning("%s: skipped comment lines.", source)
            elif line.strip() and wrapped:
                items = _unwrapped(wrapped, decoded(line), f"{source}, line {number}", options)
                yield from _numbered(items, rows, source, flattened, options)
            elif line.strip():
                record = _record(decoded(line), f"{source}, line {number}", flattened, options)
                if record is not None:
                    yield number, record

    for block in blocks:
        lines = block.decode().split("\n")[:-1]
        yield records(lines, first) if block else None
        first += len(lines)


def _document(blocks: Iterable[bytes], source: str, options: ReadOptions) -> Iterator[Part]:
    content = bytearray()
    for block in blocks:
        content += block
        if len(content) > MAX_DOCUMENT_BYTES:
            limit = MAX_DOCUMENT_BYTES >> 20
            raise InputError(f"{source} is a JSON document over the limit of {limit} MB. Use JSON Lines.")
    values = list(_values(content.decode(), source))
    if wrapped := _keys_to_records(values[0], len(values) == 1, source, options):
        items = [item for value in values for item in _unwrapped(wrapped, value, source, options)]
    else:
        items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    records = _numbered(items, count(1), source, Flattening(options), options)
    for _ in range(0, len(items), _DOCUMENT_ROWS):
        yield islice(records, _DOCUMENT_ROWS)


def _values(text: str, source: str) -> Iterator[Any]:
    """Several may follow each other, as jq prints them."""
    position = 0
    while (position := _after_comments(text, position)) < len(text):
        try:
            value, position = DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise InputError(f"{source} stops being JSON at line {error.lineno}. Is the file cut off?") from None
        except RecursionError:
            raise InputError(f"{source} is nested too deeply for a table.") from None
        yield value


def _after_comments(text: str, position: int) -> int:
    found = _BETWEEN_VALUES.match(text, position)
    return found.end() if found else position


def _unwrapped(keys: KeyPath, value: Any, place: str, options: ReadOptions) -> list[Any]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, list):
        return value
    refuse_or_skip(f"{place} is not a whole JSON object with the list {quoted('.'.join(keys))}.", options.skipped)
    return []


def _numbered(items: list[Any], rows: Iterator[int], source: str, flattened: Flattening, options: ReadOptions) -> Part:
    for item, number in zip(items, rows, strict=False):
        if (record := _record(item, f"{source}, row {number}", flattened, options)) is not None:
            yield number, record


def _record(item: Any, place: str, flattened: Flattening, options: ReadOptions) -> Record | None:
    fault = "is not one whole JSON object.\nSave the table as JSON Lines, with an object a line."
    try:
        if isinstance(item, dict):
            return flattened(item)
    except RecursionError:
        fault = "is nested too deeply for a table."
    refuse_or_skip(f"{place} {fault}", options.skipped)
    return None


def _keys_to_records(first: Any, is_alone: bool, source: str, options: ReadOptions) -> KeyPath:
    """The way to the list that a file's values wrap, judged by the first. There is none if they are records themselves.

    An order with its items looks like a page of results with its links. So among several values, one counts as a
    wrapper only if it holds nothing else, or if its list has the columns that are asked for.
    """
    lists = dict(_lists(first, ())) if isinstance(first, dict) and options.records != _THEMSELVES else {}
    if chosen := [keys for keys in lists if ".".join(keys) == options.records]:
        return chosen[0]
    flattened = Flattening(replace(options, named=()))
    try:
        own = flattened(_without(first, lists)) if lists else {}
        inner = {keys: _names(items, flattened) for keys, items in lists.items()}
    except RecursionError:
        return ()
    named = {*options.named, *options.first_keys}
    asked = {keys: len(names.intersection(named)) for keys, names in inner.items()}
    within = (f"{'.'.join(keys)}.{name}" for keys, names in inner.items() for name in names)
    asked_here = len({*own, *map(".".join, lists), *within}.intersection(named))
    if max(asked.values(), default=0) > asked_here:
        meant = [keys for keys in lists if asked[keys] == max(asked.values())]
    elif not asked_here and (is_alone or not own):
        meant = [keys for keys in lists if len(lists[keys]) * len(inner[keys]) > len(own)]
        meant = meant or [keys for keys in lists if not own or not any(lists.values())][:1]
    else:
        meant = []
    if len(meant) > 1 or (meant and options.records and not asked[meant[0]]):
        names = [".".join(keys) for keys in meant]
        raise InputError(
            f"{source} has records under {listing(names)}. Choose the list with {options.section}records={names[0]}."
        )
    if meant and own and not asked[meant[0]]:
        log.warning(
            "%s: its rows are the list %s, without %s. If each object is one row, pass %srecords=%s",
            *(source, ".".join(meant[0]), listing(own, most=3), options.section, _THEMSELVES),
        )
    return meant[0] if meant else ()


def _lists(value: dict[str, Any], keys: KeyPath) -> Iterator[tuple[KeyPath, list[Any]]]:
    for key, each in value.items():
        if isinstance(each, list) and (not each or isinstance(each[0], dict)):
            yield (*keys, key), each
        elif isinstance(each, dict) and len(keys) < _DEEPEST_LIST:
            yield from _lists(each, (*keys, key))


def _without(value: dict[str, Any], lists: Collection[KeyPath], keys: KeyPath = ()) -> dict[str, Any]:
    others = {key: each for key, each in value.items() if (*keys, key) not in lists}
    return {
        key: _without(each, lists, (*keys, key)) if isinstance(each, dict) else each for key, each in others.items()
    }


def _names(items: list[Any], flattened: Flattening) -> set[str]:
    records = (item for item in islice(items, _JUDGED_RECORDS) if isinstance(item, dict))
    return {name for record in records for name in flattened(record)}
