"""JSON Lines: one object a line. Nested keys are joined with points, and an absent key is a gap."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ocad.errors import InputError
from ocad.tables.chunk import Chunk
from ocad.tables.names import check_width, unique_names


def json_chunks(blocks: Iterable[bytes], source: str) -> Iterator[Chunk]:
    """A chunk has the keys that have appeared up to its end."""
    keys: dict[str, None] = {}
    number = 0
    for block in blocks:
        lines, records = [], []
        for line in block.splitlines():
            number += 1
            if line.strip():
                records.append(_record(line, f"{source}, line {number}"))
                lines.append(number)
                keys.update(dict.fromkeys(records[-1]))
        check_width(len(keys), source)
        if keys and records:
            columns = [pa.array([record.get(key) for record in records], pa.string()) for key in keys]
            yield Chunk(pa.record_batch(columns, names=unique_names(keys)), source, np.array(lines), sparse=True)


def _record(line: bytes, place: str) -> dict[str, str | None]:
    try:
        record = json.loads(line, parse_float=str, parse_int=str, parse_constant=str)
    except (json.JSONDecodeError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InputError(f"{place} is not one whole JSON object. Save the table as JSON Lines, with an object a line.")
    return dict(_flatten(record, ""))


def _flatten(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str | None]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is None:
            yield prefix + key, None
        else:
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            yield prefix + key, text.encode(errors="backslashreplace").decode()
