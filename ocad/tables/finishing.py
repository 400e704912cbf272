"""What is done to the cells of any format once they are read: objects become columns, and gap words gaps."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.tables.cells import looks_numeric
from ocad.tables.chunk import Chunk
from ocad.tables.json_lines import batch_of
from ocad.tables.json_records import OBJECT_START, Record, flattened
from ocad.tables.names import match_names, unique_names
from ocad.tables.options import ReadOptions


def finished(chunk: Chunk, options: ReadOptions) -> Chunk:
    if not chunk.sparse and chunk.unit != "packet":  # JSON's objects are open already
        chunk = _with_objects_opened(replace(chunk, skipped=options.skipped), options.named)
    return _with_gaps_for(options.gap_words, chunk)


def finished_in_memory(chunk: Chunk, options: ReadOptions) -> Chunk:
    return _with_gaps_for(options.gap_words, _with_objects_opened(chunk, options.named))


def _with_gaps_for(words: Sequence[str], chunk: Chunk) -> Chunk:
    """In any case, and a number also with zeros after its point."""
    if not words:
        return chunk
    forms = (re.escape(word.strip()) + (r"(?:[.,]0+)?" if looks_numeric(word) else "") for word in words)
    pattern, numbers = rf"^\s*(?:{'|'.join(forms)})\s*$", []
    for word in words:
        with suppress(ValueError):
            numbers.append(float(word))

    def cleared(column: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if _is_text(column):
            return pc.if_else(pc.match_substring_regex(column, pattern, ignore_case=True), None, column)
        if numbers and (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
            return pc.if_else(pc.is_in(column.cast(pa.float64(), safe=False), pa.array(numbers)), None, column)
        return column

    return replace(chunk, batch=pa.record_batch(list(map(cleared, chunk.batch.columns)), names=chunk.names))


def _is_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def _with_objects_opened(chunk: Chunk, named: Collection[str]) -> Chunk:
    whole = set(match_names(named, chunk.names).values())
    stems = {name[: point.start()] for name in named if "." in name for point in re.finditer(r"\.", name)}
    names = []
    for name, column in zip(chunk.names, chunk.batch.columns, strict=True):
        if name in chunk.declared or not _is_text(column):
            continue
        is_asked = name in stems and (name not in whole or _has_braces(column))
        if is_asked or (name not in whole and _holds_objects(column)):
            names.append(name)
    if not names:
        return chunk
    chunk, opened = chunk.read_sound(lambda rows: {name: _opened(rows, name) for name in names})
    parts = [opened[name] if name in opened else chunk.batch.select([name]) for name in chunk.names]
    names = unique_names(name for part in parts for name in part.schema.names)
    batch = pa.record_batch([column for part in parts for column in part.columns], names=names)
    return replace(chunk, batch=batch, sparse=True)


def _has_braces(column: pa.Array) -> bool:
    return re.search(b"{", column.buffers()[2] or b"") is not None


def _holds_objects(column: pa.Array) -> bool:
    if not _has_braces(column):
        return False
    return bool(2 * pc.match_substring_regex(column, OBJECT_START.pattern).true_count > len(column) - column.null_count)


def _opened(chunk: Chunk, name: str) -> pa.RecordBatch:
    records = [_cells(name, text) for text in chunk.batch[name].to_pylist()]
    if broken := [row for row, record in enumerate(records) if OBJECT_START.match(record.get(name) or "")]:
        raise chunk.bad_cells(name, np.array(broken), "is not whole JSON.\nbad_rows=skip leaves such rows out.")
    return batch_of(records, {}, chunk.source)


def _cells(name: str, text: str | None) -> Record:
    """An empty cell makes no column."""
    try:
        return dict(flattened({name: text}, ())) if text else {}
    except RecursionError:
        return {name: text}
