"""JSON Lines, or a document with a list of objects. An absent key is a gap."""

import json
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np
import pyarrow as pa

from ocad.errors import InputError, quoted
from ocad.tables.chunk import Chunk
from ocad.tables.damage import refuse_or_skip
from ocad.tables.json_records import DECODER, KeyPath, Record, decoded, flattened, keys_to_records, records_under
from ocad.tables.names import unique_names
from ocad.tables.options import MAX_COLUMNS, MAX_DOCUMENT_BYTES, ReadOptions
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
    """A chunk has the keys that have appeared up to its end. An empty block is a pause."""
    if form.is_document:
        parts: Iterable[Part | None] = _document(blocks, source, options)
    else:
        parts = _lines(blocks, form.wrapped, source, options, first_line)
    keys: dict[str, None] = {}
    for part in parts:
        if part is None:
            yield PAUSE
            continue
        numbered = list(part)
        batch = batch_of([record for _, record in numbered], keys, source)
        if batch.num_rows:
            places, unit = np.array([place for place, _ in numbered]), "line" if form == Json(False) else "row"
            yield Chunk(batch, source, places, unit, sparse=True)


def batch_of(records: Sequence[Record], keys: dict[str, None], source: str) -> pa.RecordBatch:
    """`keys` are those of earlier records, and gain the new ones."""
    cells = 0
    for rows, record in enumerate(records, 1):
        keys.update(dict.fromkeys(record))
        cells += len(record)
        if len(keys) > MAX_COLUMNS or len(keys) * rows > max(_MOST_GAPS, 100 * cells):
            raise _too_many_keys(keys, source)
    columns = [pa.array([record.get(key) for record in records], pa.string()) for key in keys]
    return pa.record_batch(columns, names=unique_names(keys))


def _too_many_keys(keys: Iterable[str], source: str) -> InputError:
    ((field, number),) = Counter(key.partition(".")[0] if "." in key else "" for key in keys).most_common(1)
    holder = f"the field {quoted(field)}" if field else "the top level"
    return InputError(
        f"{source}: {holder} has {number:,} different keys, and each would be a column. Remove them.\n"
        f"The limit is {MAX_COLUMNS:,} columns, or fewer if nearly all cells are gaps."
    )


def _lines(
    blocks: Iterable[bytes], wrapped: KeyPath, source: str, options: ReadOptions, first: int
) -> Iterator[Part | None]:
    rows, whole = count(first), set(options.named)

    def records(lines: list[str], first: int) -> Part:
        for number, line in enumerate(lines, first):
            if line.startswith(("//", "#")):
                log.warning("%s: skipped comment lines.", source)
            elif line.strip() and wrapped:
                items = _unwrapped(wrapped, decoded(line), f"{source}, line {number}", options)
                yield from _numbered(items, rows, source, whole, options)
            elif line.strip():
                record = _record(decoded(line), f"{source}, line {number}", whole, options)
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
    records = _numbered(items, count(1), source, set(options.named), options)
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


def _numbered(items: list[Any], rows: Iterator[int], source: str, whole: Collection[str], options: ReadOptions) -> Part:
    for item, number in zip(items, rows, strict=False):
        if (record := _record(item, f"{source}, row {number}", whole, options)) is not None:
            yield number, record


def _record(item: Any, place: str, whole: Collection[str], options: ReadOptions) -> Record | None:
    fault = "is not one whole JSON object.\nSave the table as JSON Lines, with an object a line."
    try:
        if isinstance(item, dict):
            return dict(flattened(item, whole))
    except RecursionError:
        fault = "is nested too deeply for a table."
    refuse_or_skip(f"{place} {fault}", options.skipped)
    return None
