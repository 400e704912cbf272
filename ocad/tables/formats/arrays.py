"""NumPy's and MATLAB's files of arrays."""

import logging
import zlib
from collections.abc import Iterator
from dataclasses import replace
from tokenize import TokenError
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from ocad.errors import InputError, listing
from ocad.tables.chunk import Chunk
from ocad.tables.memory import as_array, from_memory, in_chunks
from ocad.tables.names import numbered, unique_names
from ocad.tables.options import ReadOptions

log = logging.getLogger(__name__)


def numpy_chunks(file: BinaryIO, source: str, options: ReadOptions) -> Iterator[Chunk]:
    """Of one array, or of an archive of several."""
    file.seek(0)
    try:
        loaded = np.load(file, allow_pickle=False)
        arrays = _named(loaded) if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, MemoryError, SyntaxError, TokenError):
        raise InputError(f"{source} holds Python objects or is damaged. Save numbers, or use Parquet.") from None
    if others := [name for name, array in arrays.items() if array.dtype.kind in "cV"]:
        raise InputError(f"{source}: {listing(others)} holds neither real numbers nor text. Save a matrix of numbers.")
    return in_chunks(_of_arrays(arrays, source))


def _named(array: np.ndarray) -> dict[str, np.ndarray]:
    """A structured array has a column for each field."""
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    return {numbered(1)[0]: array}


def matlab_chunks(file: BinaryIO, source: str, options: ReadOptions) -> Iterator[Chunk]:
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
    arrays = {name: array.astype(array.dtype.newbyteorder("="), copy=False) for name, array in arrays.items()}
    arrays = {name: array[:, 0] if array.shape[1:] == (1,) else array for name, array in arrays.items()}
    matrices = [name for name, array in arrays.items() if array.ndim > 1]
    if not any(array.ndim for array in arrays.values()):
        raise InputError(f"{source} holds no array of numbers. Save the rows as a matrix, X.")
    if len(matrices) > 1:
        raise InputError(f"{source} holds the matrices {listing(matrices)}. Save one of them to a file, as X.")
    first = arrays.pop(matrices[0]) if matrices else None
    length = len(first) if first is not None else max(array.size for array in arrays.values())
    vectors = {name: as_array(array) for name, array in arrays.items() if array.shape == (length,)}
    for name in [name for name, array in arrays.items() if name not in vectors and array.size > 1]:
        log.warning("%s: left out %s, which has %d values for %d rows.", source, name, arrays[name].size, length)
    if first is None:
        return Chunk(pa.record_batch(vectors), source, 1 + np.arange(length), "row")
    chunk = from_memory(first, source)
    batch = pa.record_batch([*chunk.batch.columns, *vectors.values()], names=unique_names([*chunk.names, *vectors]))
    return replace(chunk, batch=batch, lines=chunk.lines + 1, has_header=bool(vectors))
