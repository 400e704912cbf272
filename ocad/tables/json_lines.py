"""JSON Lines, or one array of objects. Nested keys are joined with points, and an absent key is a gap."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from ocad.errors import InputError, quoted
from ocad.tables.chunk import Chunk
from ocad.tables.damage import Skipped, refuse_or_skip
from ocad.tables.names import unique_names
from ocad.tables.options import MAX_COLUMNS
from ocad.threads import PAUSE, Pause

MAX_ARRAY_BYTES = 64 << 20
_ARRAY_ROWS = 10_000
_MOST_GAPS = 20_000_000  # in one chunk, if under a hundredth of its cells are filled
_COMMENTS = r"(?:\s|(?://|#).*+)*+"
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)

log = logging.getLogger(__name__)
Record = dict[str, str | None]
Part = Iterator[tuple[int, Record]]


def starts_as_json(head: str) -> bool:
    """Also where a log was cut in the middle of its first line."""
    return bool(re.match(_COMMENTS + r'(?:\[\s*)?\{\s*"', head) or re.match(r'.*+\n\{\s*"[^"\n]*"\s*:', head))


def is_document(head: str) -> bool:
    """Whether the JSON is one value, which must be read whole."""
    return bool(re.match(_COMMENTS + r"\[", head))


def json_chunks(
    blocks: Iterable[bytes], source: str, skipped: Skipped | None, first_line: int, is_array: bool
) -> Iterator[Chunk | Pause]:
    """A chunk has the keys that have appeared up to its end. An empty block is a pause."""
    parts = _array(blocks, source, skipped) if is_array else _lines(blocks, source, skipped, first_line)
    keys: dict[str, None] = {}
    for part in parts:
        if part is None:
            yield PAUSE
            continue
        places, records, cells = [], [], 0
        for place, record in part:
            places.append(place)
            records.append(record)
            keys.update(dict.fromkeys(record))
            cells += len(record)
            if len(keys) > MAX_COLUMNS or len(keys) * len(records) > max(_MOST_GAPS, 100 * cells):
                raise _too_many_keys(keys, source)
        if keys and records:
            columns = [pa.array([record.get(key) for record in records], pa.string()) for key in keys]
            batch = pa.record_batch(columns, names=unique_names(keys))
            yield Chunk(batch, source, np.array(places), "row" if is_array else "line", sparse=True)


def _too_many_keys(keys: Iterable[str], source: str) -> InputError:
    ((field, count),) = Counter(key.partition(".")[0] if "." in key else "" for key in keys).most_common(1)
    holder = f"the field {quoted(field)}" if field else "the top level"
    return InputError(
        f"{source}: {holder} has {count:,} different keys, and each would be a column. Remove them.\n"
        f"The limit is {MAX_COLUMNS:,} columns, or fewer if nearly all cells are gaps."
    )


def _lines(blocks: Iterable[bytes], source: str, skipped: Skipped | None, first: int) -> Iterator[Part | None]:
    def records(lines: list[str], first: int) -> Part:
        for number, line in enumerate(lines, first):
            if line.startswith(("//", "#")):
                log.warning("%s: skipped comment lines.", source)
            elif line.strip() and (record := _record(_decoded(line), f"{source}, line {number}", skipped)) is not None:
                yield number, record

    for block in blocks:
        lines = block.decode().split("\n")[:-1]
        yield records(lines, first) if block else None
        first += len(lines)


def _array(blocks: Iterable[bytes], source: str, skipped: Skipped | None) -> Iterator[Part | None]:
    content = bytearray()
    for block in blocks:
        content += block
        if len(content) > MAX_ARRAY_BYTES:
            raise InputError(f"{source} is a JSON array over the limit of {MAX_ARRAY_BYTES >> 20} MB. Use JSON Lines.")
    items = _decoded(re.sub("^" + _COMMENTS, "", content.decode()))
    if not isinstance(items, list):
        raise InputError(f"{source} is not one whole JSON array. Is the file cut off?")
    read = ((number, _record(item, f"{source}, row {number}", skipped)) for number, item in enumerate(items, 1))
    records = ((number, record) for number, record in read if record is not None)
    for _ in range(0, len(items), _ARRAY_ROWS):
        yield islice(records, _ARRAY_ROWS)


def _decoded(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except (json.JSONDecodeError, RecursionError):
        return None


def _record(item: Any, place: str, skipped: Skipped | None) -> Record | None:
    fault = "is not one whole JSON object.\nSave the table as JSON Lines, with an object a line."
    try:
        if isinstance(item, dict):
            return dict(_flatten(item, ""))
    except RecursionError:
        fault = "is nested too deeply for a table."
    refuse_or_skip(f"{place} {fault}", skipped)
    return None


def _flatten(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str | None]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is None:
            yield prefix + key, None
        else:
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            yield prefix + key, text.encode(errors="backslashreplace").decode()
