"""What is done to the cells of any format once they are read: objects and vectors become columns, gap words gaps."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.tables.cells import holds_text
from ocad.tables.chunk import Chunk
from ocad.tables.dating import written_by
from ocad.tables.json_lines import batch_of
from ocad.tables.memory import from_memory
from ocad.tables.names import match_names, unique_names
from ocad.tables.nested import OBJECT_START, Flattening, Record
from ocad.tables.numbers import looks_numeric
from ocad.tables.options import ReadOptions
from ocad.tables.vectors import with_vectors_opened


def finished(chunk: Chunk, options: ReadOptions) -> Chunk:
    """Of a file."""
    dating = replace(chunk.dating, written_by=(written_by(Path(chunk.source)),))
    are_open = chunk.sparse or chunk.unit == "packet"  # JSON's objects are
    return _finished(replace(chunk, dating=dating, skipped=options.skipped), options, are_open)


def read_memory(rows: Any, source: str, options: ReadOptions) -> Chunk:
    return _finished(from_memory(rows, source, options), options, are_open=False)


def with_earlier_keys(chunk: Chunk, keys: list[str], options: ReadOptions) -> Chunk:
    """A key that is asked for stays a column once it has come. `keys` are those so far, and gain the new ones."""
    if not chunk.sparse:
        return chunk
    keys[:] = dict.fromkeys([*keys, *match_names(options.named, chunk.names).values()])
    return chunk.renamed({name: name for name in (*chunk.names, *keys)})


def _finished(chunk: Chunk, options: ReadOptions, are_open: bool) -> Chunk:
    if not are_open:
        chunk = _with_objects_opened(chunk, options)
    optional = options.shape.optional if chunk.sparse else {}
    chunk = replace(chunk, optional=optional, dating=replace(chunk.dating, year=options.year))
    return with_vectors_opened(_with_gaps_for(options.gap_words, chunk), options.shape.vectors)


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
        if holds_text(column):
            return pc.if_else(pc.match_substring_regex(column, pattern, ignore_case=True), None, column)
        if numbers and (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
            return pc.if_else(pc.is_in(column.cast(pa.float64(), safe=False), pa.array(numbers)), None, column)
        return column

    return replace(chunk, batch=pa.record_batch(list(map(cleared, chunk.batch.columns)), names=chunk.names))


def _with_objects_opened(chunk: Chunk, options: ReadOptions) -> Chunk:
    whole, flattened = set(match_names(options.named, chunk.names).values()), Flattening(options)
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
    chunk, opened = chunk.read_sound(lambda rows: {name: _opened(rows, name, flattened) for name in names})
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
    return bool(2 * pc.match_substring_regex(column, OBJECT_START.pattern).true_count > filled)


def _has_fields(kind: pa.DataType) -> bool:
    """Whether its values are objects, or lists of them."""
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    return bool(pa.types.is_struct(kind.value_type if is_list else kind))


def _opened(chunk: Chunk, name: str, flattened: Flattening) -> pa.RecordBatch:
    records = [_cells(name, cell, flattened) for cell in chunk.batch[name].to_pylist()]
    if broken := [row for row, record in enumerate(records) if OBJECT_START.match(record.get(name) or "")]:
        raise chunk.bad_cells(name, np.array(broken), "is not whole JSON.\nbad_rows=skip leaves such rows out.")
    return batch_of(records, chunk.source)


def _cells(name: str, cell: Any, flattened: Flattening) -> Record:
    """An empty cell makes no column."""
    try:
        return flattened({name: cell}) if cell and cell != "[]" else {}
    except RecursionError:
        return {name: str(cell)}
