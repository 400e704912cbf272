"""Cut delimited text where its rows end, which a line break inside quotes does not, and keep count of the lines."""

import logging
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ocad.tables.damage import Skipped, refuse_or_skip
from ocad.tables.dialect import Dialect
from ocad.tables.options import MAX_LINE_BYTES
from ocad.tables.producers import FOOTERS
from ocad.tables.text import count_lines
from ocad.threads import PAUSE, Pause

_FOOTER = re.compile(rb"(?m)^(?:%s)\s*\Z" % FOOTERS)
_FOOTER_BYTES = 2048

log = logging.getLogger(__name__)


class Block(NamedTuple):
    text: bytes
    lines: range


def whole_rows(
    blocks: Iterable[bytes], dialect: Dialect, source: str, skipped: Skipped | None, first_line: int
) -> Iterator[Block | Pause]:
    """`blocks` are whole lines, and an empty one is a pause."""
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
