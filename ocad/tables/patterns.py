"""Lines become rows by a regular expression with named groups. Arrow's engine, RE2, takes linear time for any."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.errors import quoted
from ocad.tables.chunk import Chunk, Role
from ocad.tables.damage import refuse_or_skip
from ocad.tables.options import ReadOptions
from ocad.tables.text import count_lines, parsing_threads
from ocad.threads import PAUSE, Pause, in_threads

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LinePattern:
    description: str
    """It follows "does not fit"."""
    regex: str
    declared: Mapping[str, Role] = field(default_factory=dict)
    telling: str = ""
    """A group that most lines of such a file fill, if the others could fit by chance."""
    lookalike: str = ""
    """A pattern for the lines of other logs that fit too."""
    remark: str = r"#"
    """How the lines start that are no records."""
    torn: Mapping[str, str] = field(default_factory=dict)
    """For groups that take any text, a pattern for what they hold if a line was cut off and the next ran into it."""

    def cells(self, lines: pa.Array) -> pa.StructArray:
        """Null for a line that does not fit."""
        cells = pc.extract_regex(_without_spreadsheet_quotes(lines), self.regex)
        for name, remains in self.torn.items():
            if (is_torn := pc.match_substring_regex(cells.field(name), remains)).true_count:
                cells = pc.if_else(is_torn, None, cells)
        return cells

    def share_of(self, lines: pa.Array) -> float:
        """Of the lines that are no remarks, the share that fits."""
        cells = self.cells(lines)
        counted = len(lines) - pc.and_(cells.is_null(), self.are_remarks(lines)).true_count
        fitting = cells.filter(pc.invert(pc.match_substring_regex(lines, self.lookalike))) if self.lookalike else cells
        fitting = fitting.drop_null()
        if self.telling:
            fitting = fitting.filter(pc.not_equal(fitting.field(self.telling), ""))
        return len(fitting) / max(int(counted), 1)

    def are_remarks(self, lines: pa.Array) -> pa.Array:
        return pc.match_substring_regex(lines, rf"^(?:{self.remark}|[\s,;]*$)")


def lines_of(block: bytes) -> pa.Array:
    lines = pc.split_pattern(pa.array([block], pa.large_binary()), b"\n").values[:-1]
    return pc.ascii_rtrim(lines.cast(pa.binary()).view(pa.string()), " \t")


def _without_spreadsheet_quotes(lines: pa.Array) -> pa.Array:
    """A spreadsheet opens a log with each line in one cell, and saves that cell in quotes."""
    if not pc.starts_with(lines, '"').true_count:
        return lines
    inner = pc.struct_field(pc.extract_regex(lines, r'^"(?P<line>(?:[^"]|"")*)"[,;\t]*$'), "line")
    return pc.coalesce(pc.replace_substring(inner, '""', '"'), lines)


def pattern_chunks(
    blocks: Iterable[bytes], pattern: LinePattern, source: str, options: ReadOptions, first_line: int
) -> Iterator[Chunk | Pause]:
    """`blocks` are whole lines, and an empty one is a pause."""

    def numbered() -> Iterator[tuple[bytes, int] | Pause]:
        line = first_line
        for block in blocks:
            yield (block, line) if block else PAUSE
            line += count_lines(block)

    def parse(item: tuple[bytes, int]) -> Chunk:
        lines = lines_of(item[0])
        cells, numbers = pattern.cells(lines), item[1] + np.arange(len(lines))
        is_row = np.asarray(pc.and_(cells.is_valid(), pc.not_equal(lines, "")))
        if not is_row.all():
            _account_for(lines.filter(~is_row), numbers[~is_row], pattern, source, options)
            cells, numbers = cells.filter(is_row), numbers[is_row]
        columns = {each.name: _with_gaps(cells.field(each.name)) for each in cells.type}
        return Chunk(pa.record_batch(columns), source, numbers, decimal=options.decimal, declared=pattern.declared)

    return in_threads(parse, numbered(), parsing_threads())


def _with_gaps(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _account_for(lines: pa.Array, numbers: np.ndarray, pattern: LinePattern, source: str, options: ReadOptions) -> None:
    key = options.section
    for line, number, is_remark in zip(lines.to_pylist(), numbers, pattern.are_remarks(lines).to_pylist(), strict=True):
        if not is_remark:
            refuse_or_skip(
                f"{source}, line {number} does not fit {pattern.description}: {quoted(line)}.\n"
                f"Pass {key}bad_rows=skip to leave such lines out, or a {key}pattern that fits them too.",
                options.skipped,
            )
        elif re.search(r"[^\s,;]", line):
            log.warning("%s: skipped remarks, and lines that only go on with the one above.", source)
