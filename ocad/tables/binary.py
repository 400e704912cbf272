"""Tables that are not text: Parquet files, Excel workbooks, NumPy archives, and arrays or frames in memory."""

import logging
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from ocad.errors import InputError, listing, suggestion
from ocad.tables.cells import number_text
from ocad.tables.chunk import Chunk
from ocad.tables.delimited import without_blank_rows
from ocad.tables.dialect import find_decimal, find_header
from ocad.tables.names import check_width, numbered, unique_names
from ocad.tables.options import CHUNK_CELLS, ReadOptions

log = logging.getLogger(__name__)


def in_chunks(whole: Chunk, size: int | None = None) -> Iterator[Chunk]:
    size = size or max(1, CHUNK_CELLS // max(1, len(whole.names)))
    for start in range(0, len(whole), size):
        yield replace(whole, batch=whole.batch.slice(start, size), lines=whole.lines[start : start + size])


def parquet_chunks(file: BinaryIO, source: str) -> Iterator[Chunk]:
    from pyarrow import parquet

    try:
        reader = parquet.ParquetFile(file)
        names = unique_names(reader.schema_arrow.names)
        check_width(len(names), source)
        first = 1
        for batch in reader.iter_batches(max(1, CHUNK_CELLS // max(1, len(names)))):
            yield Chunk(batch.rename_columns(names), source, first + np.arange(batch.num_rows), "row")
            first += batch.num_rows
    except (pa.ArrowException, OSError):
        raise InputError(f"{source} is a Parquet file that is cut off or damaged. Fetch or export it again.") from None


def zipped_chunks(file: BinaryIO, source: str, options: ReadOptions) -> Iterator[Chunk]:
    """Workbooks and NumPy archives are both zip files."""
    try:
        members = zipfile.ZipFile(file).namelist()
        file.seek(0)
        if members and all(member.endswith(".npy") for member in members):
            return in_chunks(_numpy_archive(file, source))
    except (zipfile.BadZipFile, zlib.error):
        raise InputError(f"{source} is cut off or damaged. Fetch or export it again.") from None
    if not {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}.intersection(members):
        raise InputError(f"{source} is a zip archive of {listing(members, most=3)}. Unpack it first.")
    return workbook_chunks(file, source, options)


def _numpy_archive(file: BinaryIO, source: str) -> Chunk:
    """The one matrix, and beside it each vector of the same length under its own name."""
    try:
        arrays = dict(np.load(file, allow_pickle=False))
    except ValueError:
        raise InputError(f"{source} holds Python objects or is damaged. Save numbers, or use Parquet.") from None
    arrays = {name: array[:, 0] if array.shape[1:] == (1,) else array for name, array in arrays.items()}
    matrices = [name for name, array in arrays.items() if array.ndim > 1]
    if len(matrices) > 1 or not arrays:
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


def workbook_chunks(file: BinaryIO, source: str, options: ReadOptions) -> Iterator[Chunk]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(file)
        sheets = {name: workbook.get_sheet_by_name(name) for name in workbook.sheet_names}
    except CalamineError as error:
        raise InputError(f"{source} cannot be read as a workbook ({error}). Save it again, as xlsx or CSV.") from None
    filled = [name for name, sheet in sheets.items() if sheet.start is not None]
    if options.sheet is not None and options.sheet not in filled:
        raise InputError(f"{source} has no sheet {options.sheet} with rows. {suggestion(options.sheet, filled)}")
    if options.sheet is None and len(filled) > 1:
        raise InputError(f"{source} has the sheets {listing(filled)}. Choose one with {options.section}sheet=.")
    if not filled:
        return iter(())
    sheet = sheets[options.sheet or filled[0]]
    top = sheet.start[0] if sheet.start else 0
    cells = {top + 1 + index: row for index, row in enumerate(sheet.to_python()) if any(cell != "" for cell in row)}
    rows = [[number_text(cell) if isinstance(cell, float) else str(cell) for cell in row] for row in cells.values()]
    names, has_header, start = find_header(rows[:200], source, options)
    sample = list(cells.values())[start:200]
    typed_in = [[cell for cell in row if isinstance(cell, str)] for row in sample]
    has_fractions = any(isinstance(cell, float) and cell % 1 for row in sample for cell in row)
    decimal = options.decimal or (None if has_fractions else find_decimal(typed_in, ",", source, options))
    columns = [pa.array([row[index] or None for row in rows[start:]], pa.string()) for index in range(len(names))]
    whole = Chunk(pa.record_batch(columns, names=names), source, np.array(list(cells)[start:]), "row", has_header)
    return in_chunks(without_blank_rows(replace(whole, decimal=decimal)))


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
