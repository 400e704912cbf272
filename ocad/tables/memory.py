"""Rows that a program holds: dicts, pandas, polars or Arrow tables, and matrices. They count from 0, as in Python."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa

from ocad.errors import InputError
from ocad.tables.chunk import Chunk
from ocad.tables.names import check_width, numbered, unique_names
from ocad.tables.nested import Flattening
from ocad.tables.options import CHUNK_CELLS, ReadOptions


def in_chunks(whole: Chunk, size: int | None = None) -> Iterator[Chunk]:
    size = size or max(1, CHUNK_CELLS // max(1, whole.batch.num_columns))
    for start in range(0, len(whole), size):
        yield whole[start : start + size]


def has_names(rows: Any) -> bool:
    """Whether these are rows with named columns, and no matrix."""
    return _are_dicts(rows) or (hasattr(rows, "columns") and not isinstance(rows, np.ndarray))


def from_memory(rows: Any, source: str = "the input", flattening: Flattening | None = None) -> Chunk:
    if hasattr(rows, "iloc") and not hasattr(rows, "columns") and rows.index.inferred_type == "string":
        rows = rows.to_dict()  # one row of a DataFrame
    if isinstance(rows, str | PathLike):
        raise InputError(f"{source} is a file's name, not rows. Read the file first, or use a detector's score_file.")
    is_sparse = _are_dicts(rows)
    if is_sparse:
        columns = _columns_of_dicts(rows, source, flattening or Flattening(ReadOptions()))
        names, arrays = unique_names(columns), list(columns.values())
    elif hasattr(rows, "iloc") and hasattr(rows, "columns"):
        names, arrays = unique_names(map(str, rows.columns)), [as_array(column) for _, column in rows.items()]
    elif hasattr(rows, "collect") or hasattr(rows, "compute"):
        raise InputError(f"{source} is a lazy {type(rows).__name__}. Collect it, or score its partitions one by one.")
    elif hasattr(rows, "__arrow_c_stream__") and hasattr(rows, "schema"):
        table = flat(pa.table(rows))
        names, arrays = unique_names(table.column_names), [_plain(column) for column in table.columns]
    else:
        return _of_matrix(np.asarray(rows), source)
    check_width(len(names), source)
    if not names:
        raise InputError(f"{source} has no columns.")
    return Chunk(pa.record_batch(arrays, names=names), source, np.arange(len(arrays[0])), "row", sparse=is_sparse)


def _of_matrix(rows: np.ndarray, source: str) -> Chunk:
    if rows.shape == (0,):  # a list that happens to be empty
        rows = rows.reshape(0, 1)
    if rows.ndim != 2:
        raise InputError(f"{source} has the shape {rows.shape}. Give a matrix, with a row for each case, or a dict.")
    check_width(rows.shape[1], source)
    batch = pa.record_batch([as_array(column) for column in rows.T], names=numbered(rows.shape[1]))
    return Chunk(batch, source, np.arange(len(rows)), "row", has_header=False)


def _are_dicts(rows: Any) -> bool:
    if hasattr(rows, "toarray"):  # one of SciPy's sparse matrices is a dict too
        return False
    return isinstance(rows, Mapping) or (isinstance(rows, Sequence) and bool(rows) and isinstance(rows[0], Mapping))


def _columns_of_dicts(rows: Any, source: str, flattening: Flattening) -> Mapping[str, pa.Array]:
    """One dict is one row, unless all its values are columns. Nested keys are joined, as in a JSON file."""
    if isinstance(rows, Mapping):
        if rows and all(isinstance(value, list | tuple) or getattr(value, "ndim", 0) for value in rows.values()):
            if len({len(value) for value in rows.values()}) > 1:
                raise InputError(f"{source} has columns of different lengths.")
            return {str(name): as_array(value) for name, value in rows.items()}
        rows = [rows]
    records = []
    for position, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise InputError(f"{source}, row {position} is a {type(row).__name__} among dicts.")
        records.append(dict(flattening.cells(row, "")))
    with suppress(pa.ArrowException, OverflowError, UnicodeError):  # in one call, unless a column mixes types
        struct = pa.array(records, from_pandas=True)
        return dict(zip(struct.type.names, struct.flatten(), strict=True))
    names = dict.fromkeys(name for record in records for name in record)
    return {name: as_array([record.get(name) for record in records]) for name in names}


def flat(table: pa.Table) -> pa.Table:
    """The fields of a struct become columns, named as in JSON."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def _plain(column: pa.ChunkedArray) -> pa.Array:
    """polars hands over its text as views, for which most of Arrow's functions have no code."""
    if pa.types.is_dictionary(column.type):
        parts = [_plain(pa.chunked_array([part.dictionary])).take(part.indices) for part in column.chunks]
        return pa.concat_arrays(parts) if parts else pa.array([], pa.string())
    return (column.cast(pa.string()) if pa.types.is_string_view(column.type) else column).combine_chunks()


def as_array(column: Any) -> pa.Array:
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # numbers and text in one column
        array = pa.array([None if cell is None else str(cell) for cell in column], pa.string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
