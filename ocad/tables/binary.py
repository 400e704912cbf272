"""Tables of typed arrays: Parquet, NumPy and MATLAB files, and arrays or frames in memory."""

import logging
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from ocad.errors import InputError, listing
from ocad.tables.chunk import Chunk
from ocad.tables.names import check_width, numbered, unique_names
from ocad.tables.options import CHUNK_CELLS

log = logging.getLogger(__name__)


def in_chunks(whole: Chunk, size: int | None = None) -> Iterator[Chunk]:
    size = size or max(1, CHUNK_CELLS // max(1, len(whole.names)))
    for start in range(0, len(whole), size):
        yield replace(whole, batch=whole.batch.slice(start, size), lines=whole.lines[start : start + size])


def parquet_chunks(file: BinaryIO, source: str) -> Iterator[Chunk]:
    from pyarrow import parquet

    try:
        reader = parquet.ParquetFile(file)
        names = unique_names(_flat(reader.schema_arrow.empty_table()).column_names)
        check_width(len(names), source)
        first = 1
        for batch in reader.iter_batches(max(1, CHUNK_CELLS // max(1, len(names)))):
            columns = [column.combine_chunks() for column in _flat(pa.table(batch)).columns]
            yield Chunk(pa.record_batch(columns, names=names), source, first + np.arange(batch.num_rows), "row")
            first += batch.num_rows
    except (pa.ArrowException, OSError):
        raise InputError(f"{source} is a Parquet file that is cut off or damaged. Fetch or export it again.") from None


def _flat(table: pa.Table) -> pa.Table:
    """The fields of a struct become columns, named as in JSON."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def numpy_chunks(file: BinaryIO, source: str) -> Iterator[Chunk]:
    file.seek(0)
    try:
        arrays = dict(np.load(file, allow_pickle=False))
    except ValueError:
        raise InputError(f"{source} holds Python objects or is damaged. Save numbers, or use Parquet.") from None
    return in_chunks(_of_arrays(arrays, source))


def matlab_chunks(file: BinaryIO, source: str) -> Iterator[Chunk]:
    from scipy import io, sparse

    try:
        variables = {name: value for name, value in io.loadmat(file).items() if not name.startswith("__")}
    except NotImplementedError:
        raise InputError(f"{source} is in MATLAB's format 7.3. Save it again with -v7, or as CSV.") from None
    except (io.matlab.MatReadError, ValueError, TypeError, IndexError, OSError, zlib.error):
        raise InputError(f"{source} is a MATLAB file that is cut off or damaged. Fetch or save it again.") from None
    arrays = {}
    for name, value in variables.items():
        if sparse.issparse(value) or value.dtype.kind not in "biuf":
            log.warning("%s: left out %s, which is no dense array of numbers.", source, name)
        elif value.size:  # MATLAB has no vectors, only matrices of one row or column
            arrays[name] = value[0] if value.shape[:-1] == (1,) and len(variables) > 1 else value
    return in_chunks(_of_arrays(arrays, source))


def _of_arrays(arrays: dict[str, np.ndarray], source: str) -> Chunk:
    """The one matrix, and beside it each vector of the same length under its own name."""
    arrays = {name: array[:, 0] if array.shape[1:] == (1,) else array for name, array in arrays.items()}
    matrices = [name for name, array in arrays.items() if array.ndim > 1]
    if not arrays:
        raise InputError(f"{source} holds no array of numbers. Save the rows as a matrix, X.")
    if len(matrices) > 1:
        raise InputError(f"{source} holds the matrices {listing(matrices)}. Save one of them to a file, as X.")
    first = arrays.pop(matrices[0]) if matrices else None
    length = len(first) if first is not None else max(array.size for array in arrays.values())
    vectors = {name: _arrow(array) for name, array in arrays.items() if array.shape == (length,)}
    for name in [name for name, array in arrays.items() if name not in vectors and array.size > 1]:
        log.warning("%s: left out %s, which has %d values for %d rows.", source, name, arrays[name].size, length)
    if first is None:
        return Chunk(pa.record_batch(vectors), source, 1 + np.arange(length), "row")
    chunk = from_memory(first, source)
    batch = pa.record_batch([*chunk.batch.columns, *vectors.values()], names=unique_names([*chunk.names, *vectors]))
    return replace(chunk, batch=batch, lines=chunk.lines + 1, has_header=bool(vectors))


def from_memory(rows: Any, source: str = "the input") -> Chunk:
    """A DataFrame, or anything that NumPy makes a matrix of. Rows count from 0 here, as in Python."""
    if has_header := hasattr(rows, "iloc") and hasattr(rows, "columns"):
        names = unique_names(map(str, rows.columns))
        columns = [rows.iloc[:, index] for index in range(len(names))]
    else:
        rows = np.asarray(rows)
        if rows.ndim != 2:
            raise InputError(f"{source} has the shape {rows.shape}. Give a matrix, with a row for each case.")
        names, columns = numbered(rows.shape[1]), list(rows.T)
    check_width(len(names), source)
    batch = pa.record_batch([_arrow(column) for column in columns], names=names)
    return Chunk(batch, source, np.arange(len(rows)), "row", has_header)


def _arrow(column: Any) -> pa.Array:
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # numbers and text in one column
        array = pa.array([None if cell is None else str(cell) for cell in column], pa.string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
