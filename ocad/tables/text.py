"""Any text file as blocks of whole lines, in UTF-8 and ending in LF."""

import codecs
import io
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np
import pyarrow as pa

from ocad.errors import InputError
from ocad.tables.chunk import refuse_or_skip
from ocad.tables.options import MAX_DOCUMENT_BYTES, MAX_LINE_BYTES, ReadOptions
from ocad.tables.streams import Stream

BLOCK_BYTES = 4 << 20
_MOST_THREADS = 4
_DOS_END_MARK = b"\x1a"
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_JUDGED_WORDS = 200
_OF_NO_LANGUAGE = re.compile(rb"[A-Za-z]{0,3}[\x80-\xff][A-Za-z]{0,2}[0-9]*")  # as a currency's sign or a unit is

log = logging.getLogger(__name__)


@dataclass
class LineCutter:
    """Of one file, whose bytes it gets in pieces of any size."""

    encoding: str | None = None
    """None while all its lines have been ASCII."""
    decoder_state: tuple[bytes, int] | None = None
    line: int = 1
    """The number of the next line that it will give."""
    rest: bytes = b""
    """The start of that line."""
    is_skipping: bool = False
    """Whether that line is too long, and is left out."""
    longest: int = MAX_LINE_BYTES
    has_line_feeds: bool = False
    """If so, a CR on its own stays within its line, and is left to the format."""

    @classmethod
    def for_text(cls, start: bytes, source: str, options: ReadOptions) -> Self:
        start = start[: io.DEFAULT_BUFFER_SIZE]
        if not options.encoding and _is_wide(start):
            return cls(_encoding_of(start, source, options, is_start_of_wide=True))
        is_one_value = b"\n" not in start and start.removeprefix(codecs.BOM_UTF8)[:1] in (b"[", b"{")
        return cls(options.encoding, longest=MAX_DOCUMENT_BYTES if is_one_value else MAX_LINE_BYTES)

    def push(self, piece: bytes, source: str, options: ReadOptions) -> bytes:
        """The lines that this piece completes."""
        data = self._with_rest(piece, source, options, is_final=False)
        if self.is_skipping:
            _, line_break, later = data.partition(b"\n")
            data, self.is_skipping = line_break + later, not line_break
        end = self._end_of_lines(data)
        block, self.rest = self._cleaned(data[:end], source, options), data[end:]
        if len(self.rest) > self.longest:
            fault = f"{source}, line {self.line} is longer than the limit of {self.longest >> 20} MB."
            refuse_or_skip(fault, options.skipped)
            self.rest, self.is_skipping = b"", True
        return block

    def end(self, source: str, options: ReadOptions) -> bytes:
        """A last line that has no line break."""
        last_line, self.rest = self._with_rest(b"", source, options, is_final=True).rstrip(_DOS_END_MARK), b""
        return self._cleaned(last_line + b"\n", source, options) if last_line else b""

    def _end_of_lines(self, data: bytes) -> int:
        """A CR at the very end may be half of a CRLF."""
        self.has_line_feeds = self.has_line_feeds or b"\n" in data
        return (data.rfind(b"\n") if self.has_line_feeds else data.rstrip(b"\r").rfind(b"\r")) + 1

    def _with_rest(self, piece: bytes, source: str, options: ReadOptions, is_final: bool) -> bytes:
        """In UTF-8 as far as the last whole line. Half a letter would mislead the choice of an encoding."""
        if self.encoding:
            return self.rest + self._decoded(piece, self.encoding, source, options, is_final)
        data = self.rest + piece
        if data.isascii() or (lines := data if is_final else data[: self._end_of_lines(data)]).isascii():
            return data
        self.encoding = _encoding_of(lines, source, options)
        return self._decoded(data, self.encoding, source, options, is_final)

    def _decoded(self, piece: bytes, encoding: str, source: str, options: ReadOptions, is_final: bool) -> bytes:
        """A byte that makes no letter is spelt out, as in `\\xff`."""
        decoder = codecs.getincrementaldecoder(encoding)("backslashreplace")
        if self.decoder_state:
            decoder.setstate(self.decoder_state)
        try:
            text = decoder.decode(piece, is_final).encode()
        except UnicodeError:
            raise InputError(f"{source} is not {encoding} text. {options.section}encoding= names another.") from None
        if b"\\x" in text and text.count(b"\\x") > piece.replace(b"\0", b"").count(b"\\x"):
            log.warning("%s has bytes that are no %s (%sencoding= decides).", source, encoding, options.section)
        self.decoder_state = decoder.getstate()
        return text

    def _cleaned(self, block: bytes, source: str, options: ReadOptions) -> bytes:
        if b"\r" in block:
            block = block.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n")
            block = block if self.has_line_feeds else block.replace(b"\r", b"\n")
        if not block.isascii():
            block = block.replace(codecs.BOM_UTF8, b"")
        if b"\0" in block:
            block = _without_binary(block, self.line, source, options)
        self.line += count_lines(block)
        return block


def text_blocks(stream: Stream, options: ReadOptions) -> Iterator[bytes]:
    """An empty block is a pause in live input."""
    cutter = LineCutter.for_text(stream.file.peek(), stream.name, options)
    for piece in stream.pieces(BLOCK_BYTES):
        if (block := cutter.push(piece, stream.name, options)) or not piece:
            yield block
    if last_line := cutter.end(stream.name, options):
        yield last_line


def parsing_threads() -> int:
    """How many blocks are parsed at once."""
    return min(int(pa.cpu_count()), _MOST_THREADS)


def count_lines(block: bytes) -> int:
    """Several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def _without_binary(block: bytes, first_line: int, source: str, options: ReadOptions) -> bytes:
    lines = block.split(b"\n")
    for position, text in enumerate(lines):
        if b"\0" in text:
            refuse_or_skip(
                f"{source}, line {first_line + position} holds binary data, so the file is damaged or is no table.\n"
                "ocad reads CSV, TSV, Parquet, xlsx, ARFF, NumPy, MATLAB, JSON, logs, pcap and pcapng.",
                options.skipped,
            )
            lines[position] = b""
    return b"\n".join(lines)


def _is_wide(start: bytes) -> bool:
    """UTF-16 and UTF-32 always have NUL bytes in a table."""
    return b"\0" in start[: io.DEFAULT_BUFFER_SIZE]


def _encoding_of(text: bytes, source: str, options: ReadOptions, is_start_of_wide: bool = False) -> str:
    """chardet says, once for each file. `text` is the first part of the file that is not plain ASCII."""
    import chardet

    pages: tuple[str, ...]
    if is_start_of_wide:
        sample, pages = text[: io.DEFAULT_BUFFER_SIZE], ()
    else:
        sample, pages = _words_beyond_ascii(text), options.conventions.code_pages
    found = chardet.detect(
        sample,
        include_encodings=(*_UNICODE, *pages),
        no_match_encoding="utf-8",
        empty_input_encoding="cp1252",
        compat_names=False,
    )
    encoding = codecs.lookup(found["encoding"] or "utf-8").name
    if encoding not in _UNICODE:
        log.warning("%s is not all UTF-8, and is read as %s (%sencoding= decides).", source, encoding, options.section)
    return encoding


def _words_beyond_ascii(text: bytes) -> bytes:
    """chardet's models are of prose. In a table, the digits and one value's repeats would drown the few letters."""
    words: dict[bytes, None] = {}
    for found in islice(re.finditer(rb"[\x80-\xff][0-9@-\xff]*", text), _JUDGED_WORDS):
        letters_before = re.split(rb"[^A-Za-z]", text[max(found.start() - 20, 0) : found.start()])[-1]
        words[letters_before + found[0]] = None
    return b"".join(word + b" " for word in words if not _OF_NO_LANGUAGE.fullmatch(word))
