"""Any text file as blocks of whole lines, in UTF-8 and ending in LF."""

import codecs
import io
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from ocad.errors import InputError
from ocad.tables.damage import refuse_or_skip
from ocad.tables.options import MAX_DOCUMENT_BYTES, MAX_LINE_BYTES, ReadOptions
from ocad.tables.streams import Stream

BLOCK_BYTES = 4 << 20
_MOST_THREADS = 4
_UNICODE = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_DOS_END_MARK = b"\x1a"

log = logging.getLogger(__name__)


@dataclass
class LineCutter:
    """Of one file, whose bytes it gets in pieces of any size."""

    encoding: str | None = None
    """Without one, each block is UTF-8 or cp1252."""
    decoder_state: tuple[bytes, int] | None = None
    line: int = 1
    """The number of the next line that it will give."""
    rest: bytes = b""
    """The start of that line."""
    is_skipping: bool = False
    """Whether that line is too long, and is left out."""
    longest: int = MAX_LINE_BYTES

    @classmethod
    def for_text(cls, start: bytes, options: ReadOptions) -> Self:
        """UTF-16 and UTF-32 always have NUL bytes in a table."""
        start = start[: io.DEFAULT_BUFFER_SIZE]
        is_one_value = b"\n" not in start and start.removeprefix(codecs.BOM_UTF8)[:1] in (b"[", b"{")
        if options.encoding or b"\0" not in start:
            return cls(options.encoding, longest=MAX_DOCUMENT_BYTES if is_one_value else MAX_LINE_BYTES)
        import chardet

        return cls(chardet.detect(start, include_encodings=_UNICODE, no_match_encoding="utf-8")["encoding"])

    def push(self, piece: bytes, source: str, options: ReadOptions) -> bytes:
        """The lines that this piece completes."""
        data = self.rest + self._decoded(piece, source, options)
        if self.is_skipping:
            _, line_break, later = data.partition(b"\n")
            data, self.is_skipping = line_break + later, not line_break
        # A CR at the very end may be half of a CRLF.
        end = max(data.rfind(b"\n"), data.rstrip(b"\r").rfind(b"\r")) + 1
        block, self.rest = _cleaned(data[:end], self.line, source, options), data[end:]
        self.line += count_lines(block)
        if len(self.rest) > self.longest:
            fault = f"{source}, line {self.line} is longer than the limit of {self.longest >> 20} MB."
            refuse_or_skip(fault, options.skipped)
            self.rest, self.is_skipping = b"", True
        return block

    def end(self, source: str, options: ReadOptions) -> bytes:
        """A last line that has no line break."""
        last_line = (self.rest + self._decoded(b"", source, options, is_final=True)).rstrip(_DOS_END_MARK)
        block = _cleaned(last_line + b"\n", self.line, source, options) if last_line else b""
        self.rest, self.line = b"", self.line + count_lines(block)
        return block

    def _decoded(self, piece: bytes, source: str, options: ReadOptions, is_final: bool = False) -> bytes:
        if not self.encoding:
            return piece
        decoder = codecs.getincrementaldecoder(self.encoding)("backslashreplace")
        if self.decoder_state:
            decoder.setstate(self.decoder_state)
        try:
            text = decoder.decode(piece, is_final).encode()
        except UnicodeError:
            raise InputError(
                f"{source} is not {self.encoding} text. {options.section}encoding= names another."
            ) from None
        self.decoder_state = decoder.getstate()
        return text


def text_blocks(stream: Stream, options: ReadOptions) -> Iterator[bytes]:
    """An empty block is a pause in live input."""
    cutter = LineCutter.for_text(stream.file.peek(), options)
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


def _valid_utf8(block: bytes, source: str, options: ReadOptions) -> bytes:
    """Detectors of encodings rule out UTF-8 at its first bad byte. Here it takes two, and a tenth of the letters."""
    sound = block.decode(errors="ignore")
    bad, good = len(block.decode(errors="replace")) - len(sound), len(sound) - len(sound.encode("ascii", "ignore"))
    if not bad:
        return block
    encoding = "utf-8" if good and bad <= max(1, good / 10) else "cp1252"
    log.warning("%s is not all UTF-8; read as %s (%sencoding= decides).", source, encoding, options.section)
    return block.decode(encoding, "backslashreplace").encode()


def _cleaned(block: bytes, first_line: int, source: str, options: ReadOptions) -> bytes:
    if b"\r" in block:
        block = block.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not block.isascii():
        block = _valid_utf8(block.replace(codecs.BOM_UTF8, b""), source, options)
    if b"\0" not in block:
        return block
    lines = block.split(b"\n")
    for position, text in enumerate(lines):
        if b"\0" in text:
            refuse_or_skip(
                f"{source}, line {first_line + position} holds binary data, so the file is damaged or is no table.\n"
                "ocad reads CSV, TSV, Parquet, xlsx, ARFF, npz, MATLAB, JSON, logs, pcap and pcapng.",
                options.skipped,
            )
            lines[position] = b""
    return b"\n".join(lines)
