"""Parse delimited text block by block, keeping every row's line number."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ocad.tables.cells import unescaped
from ocad.tables.chunk import Chunk
from ocad.tables.damage import Skipped, refuse_or_skip
from ocad.tables.dating import Dating
from ocad.tables.dialect import Dialect
from ocad.tables.options import ReadOptions
from ocad.tables.text import parsing_threads
from ocad.tables.whole_rows import Block, whole_rows
from ocad.threads import PAUSE, Pause, in_threads

log = logging.getLogger(__name__)


def delimited_chunks(
    blocks: Iterable[bytes], dialect: Dialect, source: str, options: ReadOptions, first_line: int
) -> Iterator[Chunk | Pause]:
    """Cells stay text, but in `numeric` columns. A file without rows gives one chunk that has only its columns."""
    columns = pa.record_batch({name: pa.array([], pa.string()) for name in dialect.names})
    header = Chunk(columns, source, np.empty(0, int), "line", dialect.has_header, dialect.decimal, dialect.declared)
    header = replace(header, dating=Dating(is_utc=dialect.is_utc))
    numeric = list(options.numeric(header)) if options.numeric and dialect.decimal != "comma" else []

    def parse(block: Block) -> Chunk:
        """Straight to float64 takes half the time. From a block with anything odd in it on, all cells are text."""
        if numeric:
            with suppress(pa.ArrowInvalid):
                return _parse(block, dialect, header, options.skipped, tuple(numeric))
            numeric.clear()
        return _parse(block, dialect, header, options.skipped, ())

    has_rows, threads = False, parsing_threads()
    for chunk in in_threads(parse, whole_rows(blocks, dialect, source, options.skipped, first_line), threads):
        if chunk is PAUSE:
            yield chunk
        elif len(chunk):
            has_rows = True
            yield chunk
    if not has_rows:
        yield header


def _parse(block: Block, dialect: Dialect, header: Chunk, skipped: Skipped | None, numeric: Collection[str]) -> Chunk:
    source, data = header.source, block.text
    misfits: list[csv.InvalidRow] = []

    def note(row: csv.InvalidRow) -> str:
        misfits.append(row)
        return "skip"

    table = csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(column_names=dialect.names, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char='"' if dialect.has_quotes else False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=note,
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(dialect.names, pa.string()) | dict.fromkeys(numeric, pa.float64()),
            null_values=list(dialect.gaps),
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    batch = pa.record_batch(
        [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns],
        names=dialect.names,
    )
    lines, misfit_lines = _line_numbers(batch, misfits, block.lines)
    for row, line in zip(misfits, misfit_lines, strict=True):
        if re.match(r"(?:#|//)(?!\S*\d)", row.text):  # `#120` may be a row's name
            log.warning("%s: skipped comment lines among the rows.", source)
        elif row.text.strip(dialect.separator + " \t"):
            fault = f"{source}, line {line} has {row.actual_columns} columns where {len(dialect.names)} are expected."
            is_short = row.actual_columns < len(dialect.names)
            advice = dialect.advice(is_last=is_short and line == block.lines[-1])
            refuse_or_skip(
                f"{fault}\n{advice}" if is_short else f"{fault}\nPut quotes around cells with separators.\n{advice}",
                skipped,
            )
    if dialect.has_byte_escapes and b"\\" in data:
        batch = pa.record_batch(list(map(_unescaped, batch.columns)), names=dialect.names)
    return without_blank_rows(replace(header, batch=batch, lines=lines))


def _line_numbers(batch: pa.RecordBatch, misfits: list[csv.InvalidRow], span: range) -> tuple[np.ndarray, np.ndarray]:
    """Where each of the batch's rows starts, and each row that was left out of it. A quoted cell may span lines."""
    is_misfit = np.zeros(batch.num_rows + len(misfits), bool)
    is_misfit[[row.number - 1 for row in misfits]] = True
    lines = span.start + np.arange(len(is_misfit))
    if len(lines) < len(span):
        breaks = np.zeros(len(lines), int)
        texts = [column for column in batch.columns if pa.types.is_string(column.type)]
        breaks[~is_misfit] = sum(pc.count_substring(column, "\n").fill_null(0).to_numpy() for column in texts)
        breaks[is_misfit] = [row.text.count("\n") for row in misfits]
        lines += np.cumsum(breaks) - breaks
    return lines[~is_misfit], lines[is_misfit]


def _unescaped(column: pa.Array) -> pa.Array:
    if not pa.types.is_string(column.type) or not pc.any(pc.match_substring(column, "\\")).as_py():
        return column
    coded = column.dictionary_encode()
    return pa.array(map(unescaped, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)


def without_blank_rows(chunk: Chunk) -> Chunk:
    if any(column.null_count == 0 for column in chunk.batch.columns):
        return chunk
    filled = np.logical_or.reduce([column.is_valid().to_numpy(zero_copy_only=False) for column in chunk.batch.columns])
    return chunk if filled.all() else chunk.take(np.flatnonzero(filled))
