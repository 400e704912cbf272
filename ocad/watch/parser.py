"""Parsing a text file that comes a piece at a time, with all that it takes to go on from any of its rows."""

import logging
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from ocad.errors import InputError
from ocad.quiet import without_notes
from ocad.tables import Chunk, ReadOptions
from ocad.tables.chunk import Skipped
from ocad.tables.formats import Earlier, Form
from ocad.tables.formats.delimited import Dialect, end_of_whole_rows
from ocad.tables.formats.json import Json
from ocad.tables.formats.registry import ends_in_header, form_of, text_chunks
from ocad.tables.names import loosely
from ocad.tables.options import MAX_LINE_BYTES
from ocad.tables.reader import finished, with_earlier_keys
from ocad.tables.text import LineCutter, count_lines
from ocad.threads import without_pauses

_SAMPLE_LINES = 1000
_HEADER_LINES = 20
_QUOTE_SECONDS = 2.0  # for which a row with an open quote waits for its end, if damaged rows are skipped
_ODD_FIRST_LINES = 3
_SAVED_AS_THEY_ARE = ("sample", "has_form", "is_inherited", "held")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading:
    options: ReadOptions
    match: Callable[[Chunk], object]
    """It refuses records whose columns do not fit the detector."""
    is_followed: bool

    def on_trial(self) -> Self:
        """Damaged rows are skipped, and not counted with the others."""
        return replace(self, options=replace(self.options, skipped=Skipped()))


@dataclass
class GrowingText:
    reading: Reading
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
    earlier: Earlier = field(default_factory=Earlier)
    _held_since: tuple[int, float] = (0, 0.0)

    @classmethod
    def from_saved(cls, saved: dict[str, Any], reading: Reading) -> Self:
        text = cls(reading, **{name: saved[name] for name in _SAVED_AS_THEY_ARE})
        fields, messages = saved["earlier"]
        text.keys, text.earlier = saved["keys"], Earlier(list(fields), dict(messages))
        if cutter := saved["cutter"]:
            state = cutter["decoder_state"] and tuple(cutter["decoder_state"])
            text.cutter = LineCutter(**cutter | {"decoder_state": state})
        return text

    @property
    def options(self) -> ReadOptions:
        return self.reading.options

    def saved(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SAVED_AS_THEY_ARE} | {
            "cutter": self.cutter and asdict(self.cutter),
            "keys": list(self.keys),
            "earlier": [list(self.earlier.fields), list(map(list, self.earlier.messages.items()))],
        }

    @property
    def line(self) -> int:
        """The number of the first line that has given no row yet."""
        return self.cutter.line - count_lines(self.held) if self.cutter else 1

    @property
    def unfinished(self) -> bytes:
        return self.cutter.rest if self.cutter else b""

    @property
    def awaits_quote(self) -> bool:
        """Whether rows are held up by an open quote, which counts as damage if it is not closed soon."""
        return bool(self.options.skipped and self._held_since[0] and self.held)

    def go_on_at(self, line: int, start: bytes, source: str) -> None:
        """The lines before that have been read earlier. `start` only shows their form again."""
        reading, self.reading = self.reading, self.reading.on_trial()
        with without_notes():
            self.push(start, source)
        assert self.cutter
        state = self.cutter.decoder_state and (b"", self.cutter.decoder_state[1])
        self.cutter = replace(self.cutter, decoder_state=state, line=line, rest=b"", is_skipping=False)
        self.reading, self.held = reading, b""

    def push(self, piece: bytes, source: str) -> list[Chunk]:
        self.cutter = self.cutter or LineCutter.for_text(piece, source, self.options)
        self.held += self.cutter.push(piece, source, self.options)
        return self._rows(source, may_wait=True)

    def end(self, source: str) -> list[Chunk]:
        self.held += self.cutter.end(source, self.options) if self.cutter else b""
        return self._rows(source, may_wait=False)

    def take_unfinished(self, earlier: "GrowingText") -> None:
        assert earlier.cutter
        self.cutter, earlier.cutter.rest = replace(earlier.cutter, line=1, is_skipping=False), b""

    def is_row(self, line: bytes) -> bool:
        """Whether this line alone would be one sound row."""
        if not self.has_form or self.names_columns(line):
            return False
        options = replace(self.options, skipped=None)
        try:
            text = LineCutter().push(line, "", options)
            chunks = without_pauses(text_chunks(self._form, [text], "", options, self.line, deepcopy(self.earlier)))
            return len({line for chunk in chunks for line in chunk.lines}) == 1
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

    def _settle_form(self, source: str, may_wait: bool) -> None:
        """A log that was emptied goes on without a header, unless its writer brings a new one."""
        self.is_inherited = bool(self.sample) and not self.names_columns(self.held)
        vars(self).pop("_form", None)
        if not self.is_inherited:
            if (fault := self._skip_odd_start(source)) and may_wait and count_lines(self.held) < _HEADER_LINES:
                log.warning("%s\nIts first lines may be odd ones, so the watch waits for more.", fault.splitlines()[0])
                return
            self._form = form_of(self.held.decode(), source, self.options)
            lines = _SAMPLE_LINES + (self._form.skip if isinstance(self._form, Dialect) else 0)
            self.sample = b"".join(self.held.splitlines(keepends=True)[:lines])
        self.has_form = True

    def _skip_odd_start(self, source: str) -> str | None:
        """The first lines show the form, so an odd one would spoil all others. It returns the fault, if one remains."""
        lines = self.held.split(b"\n", _SAMPLE_LINES)[:-1]
        if not self.options.skipped or not (fault := self._fault_of(lines, source, needs_names=False)):
            return None
        for odd in range(1, min(_ODD_FIRST_LINES + 1, len(lines))):
            if not self._fault_of(lines[odd:], source, needs_names=True):
                for number in range(self.line, self.line + odd):
                    self.options.skipped.add(f"{source}, line {number} is not like the lines after it.")
                self.held = self.held.split(b"\n", odd)[-1]
                return None
        return fault

    def _fault_of(self, lines: list[bytes], source: str, needs_names: bool) -> str | None:
        """Names are needed where the line left out may be a header, whose own do not fit."""
        text, options = b"".join(line + b"\n" for line in lines), self.reading.on_trial().options
        try:
            with without_notes():
                form = form_of(text.decode(), source, options)
                chunks = [
                    finished(each, options) for each in without_pauses(text_chunks(form, [text], source, options))
                ]
                if not chunks or (needs_names and not chunks[0].has_header):
                    return f"{source} starts with no record."
                self.reading.match(chunks[0])
        except InputError as error:
            return str(error)
        return None

    def _rows(self, source: str, may_wait: bool) -> list[Chunk]:
        if not self.held.strip() or (may_wait and not self.has_form and ends_in_header(self.held)):
            return []
        if not self.has_form:
            self._settle_form(source, may_wait and self.reading.is_followed)
        if not self.has_form:
            return []
        line, end = self.line, self._end_of_rows() if may_wait else len(self.held)
        text, self.held = self.held[:end], self.held[end:]
        rows = self._parsed(text, source, line) if text else []
        return [with_earlier_keys(chunk, self.keys, self.options) for chunk in rows]

    def _parsed(self, text: bytes, source: str, line: int) -> list[Chunk]:
        """One line of JSON can have more keys than a table has room for. Halving finds it."""
        skipped = self.options.skipped
        before = (skipped.count, list(skipped.named)) if skipped else (0, [])
        try:
            chunks = without_pauses(text_chunks(self._form, [text], source, self.options, line, self.earlier))
            return [finished(chunk, self.options) for chunk in chunks]
        except InputError as error:
            if not skipped or not isinstance(self._form, Json):
                raise
            skipped.count, skipped.named = before
            if (half := count_lines(text) // 2) == 0:
                skipped.add(str(error).splitlines()[0].replace(source, f"{source}, line {line}", 1))
                return []
        later = text.split(b"\n", half)[-1]
        return self._parsed(text[: -len(later)], source, line) + self._parsed(later, source, line + half)

    def _end_of_rows(self) -> int:
        if not isinstance(self._form, Dialect) or self._form.tidy:
            return len(self.held)
        end = end_of_whole_rows(self.held, self._form)
        line = self.line + count_lines(self.held[:end])
        if end == len(self.held) or self._held_since[0] != line:
            self._held_since = (line if end < len(self.held) else 0), time.monotonic()
        has_waited = self.options.skipped and time.monotonic() - self._held_since[1] > _QUOTE_SECONDS
        return len(self.held) if has_waited or len(self.held) - end > MAX_LINE_BYTES else end
