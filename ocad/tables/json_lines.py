"""JSON Lines, or a document with a list of objects. An absent key is a gap."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from typing import Any

import numpy as np
import pyarrow as pa

from ocad.errors import InputError, quoted
from ocad.tables.chunk import Chunk
from ocad.tables.damage import refuse_or_skip
from ocad.tables.json_records import KeyPath, keys_to_records, records_under
from ocad.tables.names import unique_names
from ocad.tables.nested import DECODER, Flattening, Record, decoded
from ocad.tables.options import CHUNK_CELLS, MAX_COLUMNS, MAX_DOCUMENT_BYTES, ReadOptions
from ocad.threads import PAUSE, Pause

_DOCUMENT_ROWS = 10_000
_MOST_GAPS = 20_000_000  # in one chunk, if under a hundredth of its cells are filled
_COMMENTS = r"(?:\s|(?://|#).*+)*+"
_BETWEEN_VALUES = re.compile(_COMMENTS)
_OVER_LINES = re.compile(_COMMENTS + r'(?:\[|\{.*(?:(?<=[{\[])|(?<=,)(?=\s*?\n[ \t"]))[ \t]*\n)')

log = logging.getLogger(__name__)
Part = Iterator[tuple[int, Record]]


@dataclass(frozen=True)
class Json:
    is_document: bool
    """Whether its values span lines, so that it must be read whole."""
    wrapped: KeyPath = ()
    """The way to the records, if each line wraps a list of them."""


def starts_as_json(head: str) -> bool:
    """Also where a log was cut in the middle of its first line."""
    return bool(re.match(_COMMENTS + r'(?:\[\s*)?\{\s*"', head) or re.match(r'.*+\n\{\s*"[^"\n]*"\s*:', head))


def is_document(head: str) -> bool:
    return bool(_OVER_LINES.match(head))


def json_form(head: str, source: str, options: ReadOptions) -> Json:
    first, _, rest = head[_after_comments(head, 0) :].partition("\n")
    is_alone = not rest.strip()
    if is_document(head) or (is_alone and decoded(first) is None and re.search(r"\}\s*\{", first)):
        return Json(is_document=True)
    return Json(False, keys_to_records(decoded(first), is_alone, source, options))


def json_chunks(
    blocks: Iterable[bytes], form: Json, source: str, options: ReadOptions, first_line: int
) -> Iterator[Chunk | Pause]:
    """A chunk has the keys of its own records. An empty block is a pause."""
    if form.is_document:
        parts: Iterable[Part | None] = _document(blocks, source, options)
    else:
        parts = _lines(blocks, form.wrapped, source, options, first_line)
    unit = "line" if form == Json(False) else "row"
    for part in parts:
        if part is None:
            yield PAUSE
            continue
        for places, records in _with_few_gaps(part):
            if (batch := batch_of(records, source)).num_rows:
                yield Chunk(batch, source, np.array(places), unit, sparse=True)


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


def batch_of(records: Sequence[Record], source: str) -> pa.RecordBatch:
    keys = dict.fromkeys(chain.from_iterable(records))
    if len(keys) > MAX_COLUMNS or len(keys) * len(records) > max(_MOST_GAPS, 100 * sum(map(len, records))):
        raise too_many_keys(keys, source)
    columns = [pa.array([record.get(key) for record in records], pa.string()) for key in keys]
    return pa.record_batch(columns, names=unique_names(keys))


def too_many_keys(keys: Iterable[str], source: str) -> InputError:
    ((field, number),) = Counter(key.partition(".")[0] if "." in key else "" for key in keys).most_common(1)
    holder = f"the field {quoted(field)}" if field else "the top level"
    return InputError(
        f"{source}: {holder} has {number:,} different keys, and each would be a column. Remove them.\n"
        f"The limit is {MAX_COLUMNS:,} columns, or fewer if nearly all cells are gaps."
    )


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
    if wrapped := keys_to_records(values[0], len(values) == 1, source, options):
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
    items = records_under(keys, value)
    if items is None:
        refuse_or_skip(f"{place} is not a whole JSON object with the list {quoted('.'.join(keys))}.", options.skipped)
    return items or []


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
