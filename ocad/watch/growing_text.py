"""The rows of a text file that comes a piece at a time, with all that it takes to go on from any of them."""

import time
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from ocad.errors import InputError
from ocad.tables import Chunk, ReadOptions
from ocad.tables.dialect import Dialect
from ocad.tables.finishing import finished
from ocad.tables.forms import Form, ends_in_header, form_of, text_chunks
from ocad.tables.names import loosely
from ocad.tables.options import MAX_LINE_BYTES
from ocad.tables.text import LineCutter, count_lines
from ocad.tables.whole_rows import end_of_whole_rows
from ocad.threads import without_pauses

_SAMPLE_LINES = 1000
_HEADER_LINES = 20
_QUOTE_SECONDS = 2.0  # for which a row with an open quote waits for its end, if damaged rows are skipped


@dataclass
class GrowingText:
    options: ReadOptions
    cutter: LineCutter | None = None
    sample: bytes = b""
    """The lines that showed the form: this file's first, or else those of the log that it replaced."""
    has_form: bool = False
    is_inherited: bool = False
    """Whether the file lacks the header that the sample has."""
    held: bytes = b""
    """Whole lines that make no whole row yet."""
    keys: list[str] = field(default_factory=list)
    """Those that JSON has had so far."""
    _held_since: tuple[int, float] = (0, 0.0)

    @classmethod
    def from_saved(cls, saved: dict[str, Any], options: ReadOptions) -> Self:
        others = {key: value for key, value in saved.items() if key != "cutter"}
        return cls(options, LineCutter(**saved["cutter"]) if saved["cutter"] else None, **others)

    def saved(self) -> dict[str, Any]:
        return {
            "cutter": self.cutter and asdict(self.cutter),
            "sample": self.sample,
            "has_form": self.has_form,
            "is_inherited": self.is_inherited,
            "held": self.held,
            "keys": self.keys,
        }

    @property
    def line(self) -> int:
        """The number of the first line that has given no row yet."""
        return self.cutter.line - count_lines(self.held) if self.cutter else 1

    @property
    def unfinished(self) -> bytes:
        return self.cutter.rest if self.cutter else b""

    def push(self, piece: bytes, source: str) -> list[Chunk]:
        self.cutter = self.cutter or LineCutter.for_text(piece, self.options)
        self.held += self.cutter.push(piece, source, self.options)
        return self._rows(source, may_wait=True)

    def end(self, source: str) -> list[Chunk]:
        self.held += self.cutter.end(source, self.options) if self.cutter else b""
        return self._rows(source, may_wait=False)

    def take_unfinished(self, earlier: "GrowingText") -> None:
        assert earlier.cutter
        self.cutter, earlier.cutter.rest = LineCutter(self.options.encoding, rest=earlier.cutter.rest), b""

    def is_row(self, line: bytes) -> bool:
        """Whether this line alone would be one sound row."""
        if not self.has_form or self.names_columns(line):
            return False
        options = replace(self.options, skipped=None)
        try:
            text = LineCutter().push(line, "", options)
            return sum(map(len, without_pauses(text_chunks(self._form, [text], "", options, self.line)))) == 1
        except InputError:
            return False

    @cached_property
    def _form(self) -> Form:
        form = form_of(self.sample.decode(), "the log", self.options)
        return replace(form, skip=0) if self.is_inherited and isinstance(form, Dialect) else form

    def names_columns(self, text: bytes) -> bool:
        if not isinstance(self._form, Dialect) or not self._form.has_header:
            return False
        names = set(map(loosely, self._form.names))
        lines = text.decode(errors="replace").split("\n", _HEADER_LINES)[:_HEADER_LINES]
        cells = (set(map(loosely, line.split(self._form.separator))) for line in lines)
        return any(2 * len(names & each) > len(names) for each in cells)

    def _settle_form(self, source: str) -> None:
        """A log that was emptied goes on without a header, unless its writer brings a new one."""
        self.has_form = True
        self.is_inherited = bool(self.sample) and not self.names_columns(self.held)
        vars(self).pop("_form", None)
        if not self.is_inherited:
            self._form = form_of(self.held.decode(), source, self.options)
            lines = _SAMPLE_LINES + (self._form.skip if isinstance(self._form, Dialect) else 0)
            self.sample = b"".join(self.held.splitlines(keepends=True)[:lines])

    def _rows(self, source: str, may_wait: bool) -> list[Chunk]:
        if not self.held.strip() or (may_wait and not self.has_form and ends_in_header(self.held)):
            return []
        if not self.has_form:
            self._settle_form(source)
        line, end = self.line, self._end_of_rows() if may_wait else len(self.held)
        text, self.held = self.held[:end], self.held[end:]
        chunks = without_pauses(text_chunks(self._form, [text], source, self.options, line))
        rows = (finished(chunk, self.options) for chunk in chunks)
        return [self._with_all_keys(chunk) if chunk.sparse else chunk for chunk in rows] if text else []

    def _end_of_rows(self) -> int:
        if not isinstance(self._form, Dialect) or self._form.tidy:
            return len(self.held)
        end = end_of_whole_rows(self.held, self._form)
        line = self.line + count_lines(self.held[:end])
        if end == len(self.held) or self._held_since[0] != line:
            self._held_since = (line if end < len(self.held) else 0), time.monotonic()
        has_waited = self.options.skipped and time.monotonic() - self._held_since[1] > _QUOTE_SECONDS
        return len(self.held) if has_waited or len(self.held) - end > MAX_LINE_BYTES else end

    def _with_all_keys(self, chunk: Chunk) -> Chunk:
        self.keys = list(dict.fromkeys([*self.keys, *chunk.names]))
        return chunk.renamed({name: name for name in self.keys})
