"""Any text file as blocks of whole lines, in UTF-8 and ending in LF."""

import codecs
import io
import logging
from collections.abc import Iterator

import numpy as np

from ocad.errors import InputError
from ocad.tables.damage import refuse_or_skip
from ocad.tables.options import MAX_LINE_BYTES, ReadOptions
from ocad.tables.streams import Stream

BLOCK_BYTES = 4 << 20
_UNICODE = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_DOS_END_MARK = b"\x1a"

log = logging.getLogger(__name__)


def text_blocks(stream: Stream, options: ReadOptions) -> Iterator[bytes]:
    """An empty block is a pause in live input."""
    line, rest = 1, b""
    for piece in _pieces(stream, options):
        data = rest + piece
        # A CR at the very end may be half of a CRLF.
        end = max(data.rfind(b"\n"), data.rstrip(b"\r").rfind(b"\r")) + 1
        block, rest = _cleaned(data[:end], line, stream.name, options), data[end:]
        if len(rest) > MAX_LINE_BYTES:
            raise InputError(f"{stream.name}, line {line} is longer than the limit of {MAX_LINE_BYTES >> 20} MB.")
        if block or not piece:
            yield block
            line += count_lines(block)
    if last_line := rest.rstrip(_DOS_END_MARK):
        yield _cleaned(last_line + b"\n", line, stream.name, options)


def count_lines(block: bytes) -> int:
    """Several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def _pieces(stream: Stream, options: ReadOptions) -> Iterator[bytes]:
    """A named encoding, UTF-16 and UTF-32 become UTF-8. The last two always have NUL bytes in a table."""
    encoding, start = options.encoding, stream.file.peek()[: io.DEFAULT_BUFFER_SIZE]
    if not encoding and b"\0" in start:
        import chardet

        encoding = chardet.detect(start, include_encodings=_UNICODE, no_match_encoding="utf-8")["encoding"]
    if not encoding:
        yield from stream.pieces(BLOCK_BYTES)
        return
    decoder = codecs.getincrementaldecoder(encoding)("backslashreplace")
    try:
        yield from (decoder.decode(piece).encode() for piece in stream.pieces(BLOCK_BYTES))
        if cut_off := decoder.decode(b"", final=True):
            yield cut_off.encode()
    except UnicodeError:
        raise InputError(f"{stream.name} is not {encoding} text. {options.section}encoding= names another.") from None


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
                "ocad reads CSV, TSV, Parquet, xlsx, ARFF, npz, MATLAB, JSON, Zeek logs, pcap and pcapng.",
                options.skipped,
            )
            lines[position] = b""
    return b"\n".join(lines)
