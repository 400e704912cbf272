"""Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from ocad.errors import InputError, listing, suggestion
from ocad.tables.cells import number_text
from ocad.tables.chunk import Chunk
from ocad.tables.formats.delimited import find_decimal, find_header, without_blank_rows
from ocad.tables.memory import in_chunks
from ocad.tables.options import DecimalMark, ReadOptions

_MOST_EMPTY_CELLS = 2_000_000
_SCANNED_BYTES = 20 << 20  # a larger sheet costs as much as its empty cells could
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)><(?!/)')


def workbook_chunks(file: BinaryIO, source: str, options: ReadOptions) -> Iterator[Chunk]:
    _refuse_stray_cells(file, source)
    cells = _filled_rows(file, source, options)
    if not cells:
        return iter(())
    sample = list(cells.values())[:200]
    names, has_header, start = find_header([[_text(cell) for cell in row] for row in sample], source, options)
    decimal, rows = options.decimal or _find_decimal(sample[start:], source, options), list(cells.values())[start:]
    columns = [pa.array([_text(row[at], decimal) or None for row in rows], pa.string()) for at in range(len(names))]
    whole = Chunk(pa.record_batch(columns, names=names), source, np.array(list(cells)[start:]), "row", has_header)
    return in_chunks(without_blank_rows(replace(whole, decimal=decimal)))


def _filled_rows(file: BinaryIO, source: str, options: ReadOptions) -> dict[int, list[Any]]:
    """By their numbers."""
    from python_calamine import CalamineError, CalamineWorkbook

    file.seek(0)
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
        return {}
    sheet = sheets[options.sheet or filled[0]]
    top = sheet.start[0] if sheet.start else 0
    return {top + 1 + index: row for index, row in enumerate(sheet.to_python()) if any(cell != "" for cell in row)}


def _find_decimal(rows: list[list[Any]], source: str, options: ReadOptions) -> DecimalMark | None:
    """Of the numbers that were typed in as text. Beside real fractions, text such as `80,443` is rather a list."""
    has_fractions = any(isinstance(cell, float) and cell % 1 for row in rows for cell in row)

    def is_telling(cell: Any) -> bool:
        return isinstance(cell, str) and (not has_fractions or {".", ","} <= set(cell))

    return find_decimal([[cell if is_telling(cell) else "" for cell in row] for row in rows], ",", source, options)


def _text(cell: Any, decimal: DecimalMark | None = None) -> str:
    """A number is written with the mark of those that were typed in as text. A duration is its seconds."""
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, float):
        return str(cell)
    return number_text(cell).replace(".", ",") if decimal == "comma" else number_text(cell)


def _refuse_stray_cells(file: BinaryIO, source: str) -> None:
    """calamine makes room for every cell up to the furthest, however few are filled."""
    if not zipfile.is_zipfile(file):
        return
    archive = zipfile.ZipFile(file)
    for member in archive.infolist():
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member.filename) and member.file_size < _SCANNED_BYTES:
            cells = _FILLED_CELL.findall(archive.read(member))
            right = max(cells, key=lambda cell: (len(cell[0]), cell[0]), default=(b"A", b"1"))
            top, bottom = (cells[0], cells[-1]) if cells else (right, right)
            width = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(right[0])))
            if width * (int(bottom[1]) - int(top[1]) + 1) > _MOST_EMPTY_CELLS + 20 * len(cells):
                stray = bottom if int(bottom[1]) > len(cells) else right
                raise InputError(
                    f"{source} has a stray cell at {b''.join(stray).decode()}, far from its {len(cells) - 1:,} others. "
                    "Delete it."
                )
