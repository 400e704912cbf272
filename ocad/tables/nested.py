"""Objects and lists, in a record or in a table's cells, as columns of their own."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.errors import InputError, quoted
from ocad.masking import is_secret
from ocad.tables.cells import holds_text
from ocad.tables.chunk import Chunk
from ocad.tables.names import match_names, unique_names
from ocad.tables.options import MAX_COLUMNS, ReadOptions

Record = dict[str, str | None]
Cells = Iterator[tuple[str, Any]]


class Number(str):
    """As JSON wrote it, so that no digit is lost."""

    __slots__ = ()


DECODER = json.JSONDecoder(parse_float=Number, parse_int=Number, parse_constant=Number)
OBJECT_START = re.compile(r'^\s*(?:\[\s*)?\{\s*["}]')
"""Of an object, or of a list of them."""
_ARRAY_START = r'^\{"(?:[^"\\]|\\.)*"[,}]'  # as PostgreSQL writes one
_JOURNAL_KEY = "__REALTIME_TIMESTAMP"
_MOST_GAPS = 20_000_000  # in one chunk, if under a hundredth of its cells are filled


def decoded(text: str) -> Any:
    """None if it is not JSON."""
    try:
        return DECODER.decode(text)
    except (json.JSONDecodeError, RecursionError):
        return None


class Flattening:
    """Nested keys are joined with points. A text or a list stays whole if it is asked for, and none of its parts."""

    def __init__(self, options: ReadOptions) -> None:
        self.stems = {name[: point.start()] for name in options.named for point in re.finditer(r"\.", name)}
        self._whole, self._opens_lists = set(options.named) - self.stems, options.conventions.opens_lists

    def __call__(self, record: Mapping[str, Any]) -> Record:
        if _JOURNAL_KEY in record and self._opens_lists:
            record = {key: _journal_text(value) for key, value in record.items()}
        return {name: _text(value) for name, value in self.cells(record, "")}

    def cells(self, record: Mapping[Any, Any], prefix: str) -> Cells:
        """Their values keep their types."""
        for key, value in record.items():
            name = f"{prefix}{key}"
            if isinstance(value, str) and "{" in value and name not in self._whole and OBJECT_START.match(value):
                inner = decoded(value)
                value = inner if isinstance(inner, dict) or (inner and self._opens_lists) else value
            if isinstance(value, dict):
                yield from self.cells(value, f"{name}.")
            elif isinstance(value, list):
                yield from self._of_list(value, name)
            else:
                yield name, value

    def _of_list(self, items: list[Any], name: str) -> Cells:
        """A list of numbers keeps its brackets, since only all records together show whether it is a vector."""
        if not self._opens_lists:
            yield name, ",".join(map(str, items))
        elif any(map(_is_number, items)) and all(item is None or _is_number(item) for item in items):
            yield name, f"[{', '.join(map(str, items))}]"
        elif not all(isinstance(item, dict) for item in items) or (items and name in self._whole):
            yield name, ",".join(map(str, items))
        elif items:
            yield from self._of_objects(items, name)

    def _of_objects(self, items: list[dict[str, Any]], name: str) -> Cells:
        """Their order says little, so all items share each column. Of numbers it has the highest."""
        values = defaultdict(list)
        for item in items:
            for inner, value in self.cells(_by_its_name(item), f"{name}."):
                if value is not None:
                    values[inner].append(value)
        for inner, each in values.items():
            if all(map(_is_number, each)):
                yield inner, max(each, key=float)
                if len(each) > 1:
                    yield f"{name}.lowest{inner.removeprefix(name)}", min(each, key=float)
            else:
                yield inner, _merged(each)
        yield f"{name}.n_items", len(items)


def _by_its_name(item: dict[str, Any]) -> dict[str, Any]:
    """Tags and headers are written as `{"name": "Host", "value": "a"}`. A secret must never lose its name."""
    keys = {str(key).lower(): key for key in item}
    for lower, of_value in keys.items():
        stem = lower.removesuffix("value")
        of_name = keys.get(f"{stem}name", keys.get(f"{stem}key")) if stem != lower else None
        name = item.get(of_name or "")
        if of_name and isinstance(name, str) and (len(item) == 2 or is_secret(name)):
            return {key: each for key, each in item.items() if key not in (of_name, of_value)} | {name: item[of_value]}
    return item


def _merged(values: list[Any]) -> Any:
    """The share of flags that are true, or else all different values."""
    if len(texts := sorted(set(map(str, values)))) == 1:
        return values[0]
    return sum(values) / len(values) if all(isinstance(value, bool) for value in values) else ",".join(texts)


def _is_number(value: Any) -> bool:
    return isinstance(value, Number | int | float) and not isinstance(value, bool)


def _journal_text(value: Any) -> Any:
    """systemd's journal writes a text that has a control character as the list of its bytes."""
    if isinstance(value, list) and all(map(_is_number, value)):
        with suppress(ValueError):
            return bytes(map(int, value)).decode(errors="backslashreplace")
    return value


def _text(value: Any) -> str | None:
    """JSON allows lone surrogates, and Arrow does not."""
    if value is None:
        return None
    text = str(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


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


def with_objects_opened(chunk: Chunk, options: ReadOptions, flattened: Flattening) -> Chunk:
    """A column whose cells are objects, or JSON's text for them, gives way to a column for each key."""
    whole = set(match_names(options.named, chunk.names).values())
    names = []
    for name, column in zip(chunk.names, chunk.batch.columns, strict=True):
        if name in chunk.declared:
            continue
        if holds_text(column):
            is_asked = name in flattened.stems and (name not in whole or _has_braces(column))
            is_opened = is_asked or (name not in whole and _holds_objects(column))
        else:
            is_opened = _has_fields(column.type) and (name in flattened.stems or name not in whole)
        if is_opened and name not in options.shape.vectors:
            names.append(name)
    if not names:
        return chunk
    chunk, opened = chunk.read_sound(lambda rows: {name: _opened(rows, name, flattened, options) for name in names})
    parts = [opened[name] if name in opened else chunk.batch.select([name]) for name in chunk.names]
    names = unique_names(name for part in parts for name in part.schema.names)
    batch = pa.record_batch([column for part in parts for column in part.columns], names=names)
    return replace(chunk, batch=batch, sparse=True)


def _has_braces(column: pa.Array) -> bool:
    return re.search(b"{", column.buffers()[2] or b"") is not None


def _holds_objects(column: pa.Array) -> bool:
    if not _has_braces(column):
        return False
    filled = pc.not_equal(column, "[]").true_count
    if 2 * pc.match_substring_regex(column, OBJECT_START.pattern).true_count <= filled:
        return False
    arrays, with_keys = pc.match_substring_regex(column, _ARRAY_START), pc.match_substring(column, '":')
    return bool(arrays.true_count <= with_keys.true_count)


def _has_fields(kind: pa.DataType) -> bool:
    """Whether its values are objects, or lists of them."""
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    return bool(pa.types.is_struct(kind.value_type if is_list else kind))


def _opened(chunk: Chunk, name: str, flattened: Flattening, options: ReadOptions) -> pa.RecordBatch:
    records = [_cells(name, cell, flattened) for cell in chunk.batch[name].to_pylist()]
    broken = [row for row, record in enumerate(records) if OBJECT_START.match(record.get(name) or "")]
    if broken and not options.keeps_strays:  # there, its keys are missed like any other cells
        raise chunk.bad_cells(name, np.array(broken), "is not whole JSON.\nbad_rows=skip leaves such rows out.")
    return batch_of(records, chunk.source)


def _cells(name: str, cell: Any, flattened: Flattening) -> Record:
    """An empty cell makes no column."""
    try:
        return flattened({name: cell}) if cell and cell != "[]" else {}
    except RecursionError:
        return {name: str(cell)}
