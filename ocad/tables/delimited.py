"""Parse delimited text block by block, keeping every row's line number."""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ocad.tables.cells import unescaped
from ocad.tables.chunk import Chunk
from ocad.tables.damage import Skipped, refuse_or_skip
from ocad.tables.dialect import Dialect
from ocad.tables.options import MAX_LINE_BYTES, ReadOptions
from ocad.tables.producers import PRODUCERS
from ocad.tables.text import count_lines
from ocad.threads import in_threads

_MOST_THREADS = 4
_FOOTER = re.compile(rb"(?m)^(?:%s)\s*\Z" % b"|".join(each.footer for each in PRODUCERS if each.footer))
_FOOTER_BYTES = 2048

log = logging.getLogger(__name__)


def delimited_chunks(blocks: Iterable[bytes], dialect: Dialect, source: str, options: ReadOptions) -> Iterator[Chunk]:
    """Every cell stays text here, so that no type is guessed from one block alone, but in `numeric` columns."""
    is_empty = True
    for chunk in _parsed(_whole_rows(blocks, dialect, source, options.skipped), dialect, source, options):
        is_empty = is_empty and not len(chunk)
        if len(chunk) or chunk.is_pause:
            yield chunk
    if is_empty:
        yield _header(dialect, source)


def _header(dialect: Dialect, source: str) -> Chunk:
    nothing = pa.record_batch({name: pa.array([], pa.string()) for name in dialect.names})
    return Chunk(nothing, source, np.empty(0, int), has_header=dialect.has_header, declared=dialect.declared)


def _parsed(
    parts: Iterable[tuple[bytes, range]], dialect: Dialect, source: str, options: ReadOptions
) -> Iterator[Chunk]:
    """A few blocks at a time in other threads, in order."""
    parse: Callable[..., Chunk] = _parse
    if options.numeric and dialect.decimal != "comma":
        parse = partial(_parse_numbers, list(options.numeric(_header(dialect, source))))
    tasks = (partial(parse, data, lines, dialect, source, options.skipped) if data else None for data, lines in parts)
    for chunk in in_threads(tasks, min(pa.cpu_count(), _MOST_THREADS)):
        yield Chunk.pause(source) if chunk is None else chunk


def _whole_rows(
    blocks: Iterable[bytes], dialect: Dialect, source: str, skipped: Skipped | None
) -> Iterator[tuple[bytes, range]]:
    """Blocks that end where a row does, each with its line numbers. An empty one is a pause."""
    line, skip, rest = dialect.skip + 1, dialect.skip, b""
    for block in chain(blocks, [None]):
        is_pause, is_end = block == b"", block is None
        if block and skip:
            *before, block = block.split(b"\n", skip)
            skip -= len(before)
        if block:
            block = dialect.tidy(block) if dialect.tidy else _without_headers(block, dialect, source)
            rest = _without_padding(rest + block, dialect)
        while True:
            footer = _FOOTER.search(rest, max(0, len(rest) - _FOOTER_BYTES)) if len(dialect.names) > 1 else None
            end = _end_of_whole_rows(rest[: footer.start()] if footer else rest, dialect)
            data, rest = rest[:end], rest[end:]
            if data:
                yield data, range(line, line := line + count_lines(data))
            may_close = not is_end and len(rest) <= MAX_LINE_BYTES and not (is_pause and skipped)
            if not rest or may_close or _FOOTER.match(rest):
                break
            refuse_or_skip(
                f"{source}, line {line} opens a quote that is never closed. Is the file cut off?\n"
                f"If quotes in this file are only characters, pass {dialect.section}quotes=false.",
                skipped,
            )
            line, rest = line + 1, rest.partition(b"\n")[2]
        if is_pause:
            yield b"", range(0)
    if rest:
        log.warning("%s: skipped the footer from line %d on.", source, line)


def _without_headers(block: bytes, dialect: Dialect, source: str) -> bytes:
    """Files that were joined each bring their own."""
    if not dialect.header_line or dialect.header_line not in block:
        return block
    block, count = re.subn(rb"(?m)^%s$" % re.escape(dialect.header_line), b"", block)
    if count:
        log.warning("%s: skipped the header where it stands again among the rows.", source)
    return block


def _without_padding(data: bytes, dialect: Dialect) -> bytes:
    """Arrow would take it for cells or for part of one."""
    separator = dialect.separator.encode()
    if dialect.quote and b" " in data:
        quote = dialect.quote.encode()
        in_quotes = rb"(%s[^%s]*%s)" % (quote, quote, quote)
        if separator == b" ":
            data = re.sub(in_quotes + rb"|(?m:^ +| +$)| +(?= )", rb"\1", data)
        elif separator + b" " + quote in data:
            data = re.sub(in_quotes + rb"|(?<=%s) +(?=%s)" % (re.escape(separator), quote), rb"\1", data)
    return data


def _end_of_whole_rows(data: bytes, dialect: Dialect) -> int:
    """Where the last row ends that has no open quote. A quote opens only at the start of a cell."""
    if not dialect.quote or (quote := dialect.quote.encode()) not in data:
        return len(data)
    inside_cell = rb"[^%s\n]" % re.escape(dialect.separator.encode())
    # A cell may span lines only if it ends where its quote closes. Else two stray quotes would swallow rows.
    opened = rb'"(?:[^"\n]++|"")*+"|"(?:[^"]++|"")*+"(?= *+(?!%s))' % inside_cell
    quoted = rb'(?<!%s)(?:%s)|(?<=%s)"' % (inside_cell, opened, inside_cell)
    rows = re.match((rb'(?:[^"\n]*+(?:(?:%s)[^"\n]*+)*+\n)*+' % quoted).replace(b'"', quote), data)
    return rows.end() if rows else 0


def _parse_numbers(
    numeric: list[str], data: bytes, lines: range, dialect: Dialect, source: str, skipped: Skipped | None
) -> Chunk:
    """Straight to float64, in half the time. From a block with anything odd in it on, they are text after all."""
    with suppress(pa.ArrowInvalid):
        return _parse(data, lines, dialect, source, skipped, tuple(numeric))
    numeric.clear()
    return _parse(data, lines, dialect, source, skipped)


def _parse(
    data: bytes, span: range, dialect: Dialect, source: str, skipped: Skipped | None, numeric: Collection[str] = ()
) -> Chunk:
    misfits: list[csv.InvalidRow] = []

    def note(row: csv.InvalidRow) -> str:
        misfits.append(row)
        return "skip"

    table = csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(column_names=dialect.names, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char=dialect.quote or False,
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
    lines, misfit_lines = _line_numbers(batch, misfits, span)
    for row, line in zip(misfits, misfit_lines, strict=True):
        if re.match(r"(?:#|//)(?!\S*\d)", row.text):  # `#120` may be a row's name
            log.warning("%s: skipped comment lines among the rows.", source)
        elif row.text.strip(dialect.separator + " \t"):
            short = row.actual_columns < len(dialect.names)
            refuse_or_skip(
                f"{source}, line {line} has {row.actual_columns} columns where {len(dialect.names)} are expected.\n"
                + ("Is the file cut off, or is it a note?" if short else "Put quotes around cells with separators."),
                skipped,
            )
    if dialect.has_byte_escapes and b"\\" in data:
        batch = pa.record_batch(list(map(_unescaped, batch.columns)), names=dialect.names)
    chunk = Chunk(batch, source, lines, "line", dialect.has_header, dialect.decimal, dialect.declared)
    return without_blank_rows(chunk)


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
