"""CSV and its kin. The first lines show the dialect. Then the text is cut where rows end, and parsed block by block."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice, zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ocad.errors import InputError, quoted
from ocad.tables.cells import is_gap, unescaped
from ocad.tables.chunk import Chunk, Dating, Role, Skipped, refuse_or_skip
from ocad.tables.formats import Earlier
from ocad.tables.names import check_width, numbered, unique_names
from ocad.tables.numbers import decimal_evidence, is_amount, looks_numeric
from ocad.tables.options import MAX_LINE_BYTES, DecimalMark, ReadOptions
from ocad.tables.producers import FOOTERS, producers_of
from ocad.tables.streams import EmptyFileError
from ocad.tables.text import count_lines, parsing_threads
from ocad.threads import PAUSE, Pause, in_threads

_SEPARATORS = "\t;|,"
_SAMPLE_ROWS, _TITLE_ROWS = 200, 20
_NAME_WORDS = 3
_FOOTER = re.compile(rb"(?m)^(?:%s)\s*\Z" % FOOTERS)
_FOOTER_BYTES = 2048

log = logging.getLogger(__name__)
Row = Sequence[str]


@dataclass(frozen=True)
class Dialect:
    names: list[str]
    has_header: bool
    skip: int
    """The lines before the first row of data."""
    separator: str = ","
    has_quotes: bool = True
    decimal: DecimalMark | None = None
    gaps: tuple[str, ...] = ("",)
    declared: Mapping[str, Role] = field(default_factory=dict)
    section: str = ""
    tidy: Callable[[bytes], bytes] | None = None
    """Turns a block of a format's own lines into plain rows, line for line."""
    has_byte_escapes: bool = False
    header_line: bytes = b""
    annotations: tuple[bytes, ...] = ()
    """How the lines above the header start. They come again wherever it does."""
    is_utc: bool = False

    def chunks(
        self, blocks: Iterable[bytes], source: str, options: ReadOptions, first_line: int, earlier: Earlier
    ) -> Iterator[Chunk | Pause]:
        """Cells stay text, but in `numeric` columns. A file without rows gives one chunk that has only its columns."""
        columns = pa.record_batch({name: pa.array([], pa.string()) for name in self.names})
        header = Chunk(columns, source, np.empty(0, int), "line", self.has_header, self.decimal, self.declared)
        header = replace(header, dating=Dating(is_utc=self.is_utc))
        numeric = list(options.numeric(header)) if options.numeric and self.decimal != "comma" else []

        def parse(block: Block) -> Chunk:
            """Straight to float64 takes half the time. From a block with anything odd in it on, all cells are text."""
            if numeric:
                with suppress(pa.ArrowInvalid):
                    return _parse(block, self, header, options.skipped, tuple(numeric))
                numeric.clear()
            return _parse(block, self, header, options.skipped, ())

        has_rows = False
        rows = _whole_rows(blocks, self, source, options.skipped, first_line)
        for chunk in in_threads(parse, rows, parsing_threads()):
            if chunk is PAUSE:
                yield chunk
            elif len(chunk):
                has_rows = True
                yield chunk
        if not has_rows:
            yield header

    def advice(self, is_last: bool) -> str:
        """On a line that makes no row."""
        skipping = f"{self.section}bad_rows=skip leaves such lines out."
        if not self.has_header:
            return f"If this is a log and no table, describe its lines with {self.section}pattern. Else {skipping}"
        return f"Is the file cut off? {skipping}" if is_last else skipping


def sniff(head: str, source: str, options: ReadOptions) -> Dialect:
    """Any text that is of no other format is taken for this one."""
    hint = re.match(r'"?sep=([,;|:\t ])"?.*\n', head)  # Excel's first line
    if hint:
        head = "\n" + head[hint.end() :]
    if not options.quotes:
        head = head.replace('"', "'")
    separator = options.separator or (hint[1] if hint else _find_separator(head))
    ends, rows = _split(head, separator)
    if not rows:
        raise EmptyFileError(f"{source} holds no rows.")
    if not options.separator and options.header is None:
        _require_a_table(rows, source, options)
    names, has_header, start = find_header(rows, source, options)
    skip = ends[start - 1] if start else 0
    decimal = options.decimal or _find_decimal_below(names, rows[start:], separator, source, options)
    lines = head.split("\n", skip)[:skip] if has_header and len(names) > 1 else []
    header_line = next((line for line in reversed(lines) if any(map(str.isalpha, line))), "")
    dialect = Dialect(names, has_header, skip, separator, options.quotes, decimal)
    above = (row[0] + separator for row in rows[: max(start - 1, 0)] if re.fullmatch(r"#[a-z]+", row[0]))
    marks = tuple(mark.encode() for mark in above)
    return replace(dialect, section=options.section, header_line=header_line.encode(), annotations=marks)


def _require_a_table(rows: Sequence[Row], source: str, options: ReadOptions) -> None:
    """A log has no row of names. Its lines are one long cell each, or split into ever other numbers of cells."""
    width, count = _usual_width(rows)
    has_names = any(len(row) >= width - 1 and all(map(_may_be_name, row)) for row in rows[:_TITLE_ROWS])
    is_ragged = len(rows) >= 5 and count < (0.5 if options.skipped else 0.9) * len(rows)
    first_words = len(rows[-1][0].split())
    is_a_message = first_words > 2 * _NAME_WORDS and bool(re.search(r"\d:\d\d:\d\d", rows[-1][0]))
    if not has_names and (is_ragged or is_a_message or (width == 1 and first_words > _NAME_WORDS)):
        raise InputError(
            f"{source} is no table, and no kind of log that ocad knows.\n"
            f"Describe its lines with {options.section}pattern, a regular expression with a named group for each "
            "column, such as (?P<time>\\S+ \\S+) (?P<level>\\w+) (?P<message>.*)\n"
            f"If it is a table after all, name its {options.section}separator."
        )


def _may_be_name(cell: str) -> bool:
    return len(cell.split()) <= 2 * _NAME_WORDS and not looks_numeric(cell) and not re.search(r"\d[:.]\d+[:.]\d", cell)


def _find_decimal_below(
    names: Row, rows: Sequence[Row], separator: str, source: str, options: ReadOptions
) -> DecimalMark | None:
    """Where commas also join a field's repeats, only a column that is full of them has fractions."""
    if not any(producer.joins_repeats for producer in producers_of(names)):
        return find_decimal(rows, separator, source, options)
    columns = zip_longest(*rows, fillvalue="")
    has_fractions = any(all(re.fullmatch(r"\d+,\d{4,}", cell) for cell in column) for column in columns)
    return "comma" if has_fractions else None


def _split(head: str, separator: str) -> tuple[list[int], list[list[str]]]:
    """The first rows that are not blank, and the line on which each ends."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_BYTES))
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, row) for row in reader if any(map(str.strip, row)))
    sample = list(islice(rows, _SAMPLE_ROWS))
    return [end for end, _ in sample], [row for _, row in sample]


def _usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    return max(Counter(map(len, rows)).items(), key=lambda item: (item[1], item[0]), default=(0, 0))


def _find_separator(head: str) -> str:
    """The one on whose count most rows agree. Tabs and semicolons win a tie, since commas also stand in numbers."""
    for candidates in (_SEPARATORS, " "):
        agreement = {}
        for separator in filter(head.__contains__, candidates):
            rows = _split(head, separator)[1]
            width, count = _usual_width(rows)
            lone_decimal_comma = width == 2 and len(rows[0]) == 1 and all(looks_numeric(",".join(r)) for r in rows[1:])
            if width > 1 and not lone_decimal_comma and (separator != " " or any(map(looks_numeric, rows[-1]))):
                agreement[separator] = count / len(rows), separator in "\t;", width
        if agreement:
            return max(agreement, key=agreement.__getitem__)
    return "\t"


def find_header(rows: Sequence[Row], source: str, options: ReadOptions) -> tuple[list[str], bool, int]:
    """The column names, whether the file gave them, and how many rows come before the data."""
    width = _usual_width(rows)[0]
    check_width(width, source)
    rows = [row[1:] if row[0] == "#" and len(row) == width + 1 else row for row in rows]  # numpy's header, by spaces
    titles = next((index for index, row in enumerate(rows) if not _is_title(row, rows[index + 1 :], width)), 0)
    if titles:
        log.warning("%s: skipped %d title row(s), from %s.", source, titles, quoted(" ".join(rows[0]).strip()))
    first, body = list(rows[titles]), [row for row in rows[titles + 1 :] if len(row) == width]
    padded = first
    if len(first) == width - 1 and not any(row[-1].strip() for row in body):  # a separator after each last cell
        padded = [*first, ""]
    elif len(first) == width - 1 and (last := _unnamed_last(first, body)) is not None:
        log.warning("%s has no name for its last column, which is called %s.", source, last or f"Unnamed: {width - 1}")
        padded = [*first, last]
    elif len(first) == width - 1 and len({row[0] for row in body}) == len(body) > 1:
        log.warning(
            "%s has one name fewer than columns, so the first is taken for row names, as R writes them.", source
        )
        padded = ["", *first]
    elif len(first) == width + 1 and not first[-1].strip():
        padded = first[:-1]
    if not (_is_header(padded, body, source, options) if options.header is None else options.header):
        return numbered(len(first)), False, titles
    padded[0] = padded[0].removeprefix("# ")  # as numpy.savetxt writes it
    start = titles + 1
    if width > 1 and start < len(rows) and all(re.fullmatch(r"\s*[-=_]*\s*", cell) for cell in rows[start]):
        log.warning("%s: skipped the row of dashes under the header.", source)
        start += 1
    return unique_names(padded), True, start


def _unnamed_last(names: Row, body: Sequence[Row]) -> str | None:
    """Its name, if the rows end in sentences. Numbers there may have been split at their decimal commas."""
    if known := [producer.unnamed_last for producer in producers_of(names) if producer.unnamed_last]:
        return known[0]
    sentences = sum(len(row[-1].split()) > _NAME_WORDS for row in body)
    are_row_names = len({row[0] for row in body}) == len(body) and all(row[0].isdigit() for row in body)
    return "" if 2 * sentences > len(body) > 1 and not are_row_names else None


def _stands_over_a_header(later: Sequence[Row]) -> bool:
    rows = [row for row in later[:_TITLE_ROWS] if not row[0].startswith("#")]
    return len(rows) > 1 and all(map(_may_be_name, rows[0])) and not all(map(_may_be_name, rows[1]))


def _is_title(row: Row, later: Sequence[Row], width: int) -> bool:
    cells = [cell for cell in row if cell.strip()]
    if not later or width == 1 or all(map(looks_numeric, cells)):
        return False
    if row[0].startswith("#") and (len(row) != width or _stands_over_a_header(later)):
        return True
    if len(cells) > max(1, width // 2) and len(row) >= width - 1:
        return False
    # A sparse row is a title only if the header is still to come.
    header_follows = any(
        len(each) >= width - 1 and sum(map(bool, each)) > len(cells) and not any(map(looks_numeric, each))
        for each in later[:_TITLE_ROWS]
    )
    return header_follows or (len(row) == 1 and width > 2)


def _is_header(first: Row, body: Sequence[Row], source: str, options: ReadOptions) -> bool:
    cells = [cell.strip() for cell in first]
    if len(cells) > 2 and cells in ([*map(str, range(len(cells)))], ["", *map(str, range(len(cells) - 1))]):
        return True  # as pandas writes a frame with no names
    columns = [[cell for cell in column if not is_gap(cell)] for column in zip(*body[:50], strict=True)]
    over_numbers = [
        cell
        for cell, column in zip(cells, columns, strict=False)
        if not is_gap(cell) and 2 * sum(map(looks_numeric, column)) > len(column)
    ]
    if _names_a_scale(cells, columns):
        raise InputError(
            f"{source}: the first row may be names that are numbers, such as {quoted(cells[-1])}.\n"
            f"Say whether it holds names, with {options.section}header=true or false."
        )
    if not over_numbers:
        recurs = any(cell in column for cell, column in zip(cells, columns, strict=False))
        return not recurs and not any(map(looks_numeric, cells))
    words = [cell for cell in over_numbers if not looks_numeric(cell)]
    if 0 < 2 * len(words) <= len(over_numbers):
        raise InputError(
            f"{source}: the first row mixes numbers with text such as {quoted(words[0])} above columns of numbers.\n"
            f"Say whether it holds names, with {options.section}header=true or false."
        )
    return bool(words)


def _names_a_scale(cells: Row, columns: Sequence[Row]) -> bool:
    """Whether the row rises or falls, as wavelengths or years do, and lies far from the values below it."""
    numbers = _plain_numbers(cells)
    if len(numbers) < max(3, len(cells) - 3) or sorted(set(numbers)) not in (numbers, numbers[::-1]):
        return False
    apart = 0
    for cell, column in zip(cells, columns, strict=False):
        own, below = _plain_numbers([cell]), _plain_numbers(column)
        if own and len(set(below)) >= 10:
            low, high = min(below), max(below)
            apart += not 2 * low - high <= own[0] <= 2 * high - low
    return 2 * apart > len(numbers)


def _plain_numbers(cells: Row) -> list[float]:
    return [float(cell) for cell in cells if re.fullmatch(r"\s*-?\d+(?:\.\d+)?\s*", cell, re.ASCII)]


def find_decimal(rows: Sequence[Row], separator: str, source: str, options: ReadOptions) -> DecimalMark | None:
    """The mark that the numbers show, or else that of earlier files. None if no number has one."""
    columns = ([cell for cell in column if not is_gap(cell)] for column in zip_longest(*rows, fillvalue=""))
    numeric = (column for column in columns if 2 * sum(map(is_amount, column)) > len(column))
    decimal, either_way = decimal_evidence(cell for column in numeric for cell in column)
    with_commas = [cell for cell in either_way if "," in cell]
    doubtful = either_way if separator == ";" else with_commas
    if decimal == "comma" and separator == "," and (pointed := [cell for cell in either_way if "." in cell]):
        decimal, doubtful = None, pointed  # the commas may be in lists, such as of ports
    if decimal:
        return decimal
    if options.usual_decimal and (separator != "," or doubtful):  # a program that writes plain CSV writes points
        return options.usual_decimal
    advice = f"Name the decimal mark, with {options.section}decimal=point or comma."
    if doubtful:
        raise InputError(f"{source}: {quoted(doubtful[0])} reads as a fraction or as thousands.\n{advice}")
    if either_way and separator != ",":
        log.warning("%s: %s reads two ways, and is taken as a fraction. %s", source, quoted(either_way[0]), advice)
    return "point" if either_way else None


class Block(NamedTuple):
    text: bytes
    lines: range


def _whole_rows(
    blocks: Iterable[bytes], dialect: Dialect, source: str, skipped: Skipped | None, first_line: int
) -> Iterator[Block | Pause]:
    """Cut where rows end, which a line break inside quotes does not."""
    pending = _Pending(dialect, source, skipped, first_line)
    for block in blocks:
        if block:
            pending.add(block)
            yield from pending.take(may_wait=True)
        else:
            yield from pending.take(may_wait=skipped is None)
            yield PAUSE
    yield from pending.take(may_wait=False)
    if pending.text:
        log.warning("%s: skipped the footer from line %d on.", source, pending.line)


class _Pending:
    """The text that has been read, and not yet passed on."""

    def __init__(self, dialect: Dialect, source: str, skipped: Skipped | None, first_line: int) -> None:
        self._dialect, self._source, self._skipped = dialect, source, skipped
        self._lines_to_skip = max(dialect.skip + 1 - first_line, 0)
        self.text, self.line = b"", first_line + self._lines_to_skip

    def add(self, block: bytes) -> None:
        *skipped_lines, block = block.split(b"\n", self._lines_to_skip)
        self._lines_to_skip -= len(skipped_lines)
        block = self._dialect.tidy(block) if self._dialect.tidy else self._without_headers(block)
        self.text = _without_padding(self.text + block, self._dialect)

    def take(self, may_wait: bool) -> Iterator[Block]:
        """The whole rows. One with an open quote stays if it `may_wait` for more, and is damaged if not."""
        while True:
            end = end_of_whole_rows(self._above_footer(), self._dialect)
            whole, self.text = self.text[:end], self.text[end:]
            if whole:
                lines = range(self.line, self.line + count_lines(whole))
                self.line = lines.stop
                yield Block(whole, lines)
            if not self._above_footer() or (may_wait and len(self.text) <= MAX_LINE_BYTES):
                return
            refuse_or_skip(
                f"{self._source}, line {self.line} opens a quote that is never closed.\n"
                f"If quotes in this file are only characters, pass {self._dialect.section}quotes=false.\n"
                + self._dialect.advice(is_last=count_lines(self.text) == 1),
                self._skipped,
            )
            self.text = self.text.partition(b"\n")[2]
            self.line += 1

    def _above_footer(self) -> bytes:
        footer = _FOOTER.search(self.text, max(0, len(self.text) - _FOOTER_BYTES))
        return self.text[: footer.start()] if footer and len(self._dialect.names) > 1 else self.text

    def _without_headers(self, block: bytes) -> bytes:
        """Files that were joined each bring their own."""
        header = self._dialect.header_line
        for mark in filter(block.__contains__, self._dialect.annotations):
            block = re.sub(rb"(?m)^%s.*" % re.escape(mark), b"", block)
        if not header or header not in block:
            return block
        block, count = re.subn(rb"(?m)^%s$" % re.escape(header), b"", block)
        if count:
            log.warning("%s: skipped the header where it stands again among the rows.", self._source)
        return block


def _without_padding(text: bytes, dialect: Dialect) -> bytes:
    """Arrow would take spaces that align the columns for cells, or for part of one. Those in quotes stay."""
    separator = dialect.separator.encode()
    if not dialect.has_quotes or b" " not in text:
        return text
    if separator == b" ":
        padding = rb"(?m:^ +| +$)| +(?= )"
    elif separator + b' "' in text:
        padding = rb'(?<=%s) +(?=")' % re.escape(separator)
    else:
        return text
    return re.sub(rb'("[^"]*")|' + padding, rb"\1", text)


def end_of_whole_rows(text: bytes, dialect: Dialect) -> int:
    """Where the last row ends that has no open quote."""
    if not dialect.has_quotes or b'"' not in text:
        return len(text)
    in_cell = rb"[^%s\n]" % re.escape(dialect.separator.encode())
    on_one_line = rb'"(?:[^"\n]++|"")*+"'
    # A cell may span lines only if it ends where its quote closes. Else two stray quotes would swallow rows.
    over_lines = rb'"(?:[^"]++|"")*+"(?= *+(?!%s))' % in_cell
    quoted_cell = rb"(?<!%s)(?:%s|%s)" % (in_cell, on_one_line, over_lines)
    mere_character = rb'(?<=%s)"' % in_cell
    row = rb'[^"\n]*+(?:(?:%s|%s)[^"\n]*+)*+\n' % (quoted_cell, mere_character)
    rows = re.match(rb"(?:%s)*+" % row, text)
    return rows.end() if rows else 0


def _parse(block: Block, dialect: Dialect, header: Chunk, skipped: Skipped | None, numeric: Collection[str]) -> Chunk:
    source, data = header.source, block.text
    misfits: list[arrow_csv.InvalidRow] = []

    def note(row: arrow_csv.InvalidRow) -> str:
        misfits.append(row)
        return "skip"

    table = arrow_csv.read_csv(
        pa.py_buffer(data),
        arrow_csv.ReadOptions(column_names=dialect.names, use_threads=False, block_size=len(data) + 1),
        arrow_csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char='"' if dialect.has_quotes else False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=note,
        ),
        arrow_csv.ConvertOptions(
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


def _line_numbers(
    batch: pa.RecordBatch, misfits: list[arrow_csv.InvalidRow], span: range
) -> tuple[np.ndarray, np.ndarray]:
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
