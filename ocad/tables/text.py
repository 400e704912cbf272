"""Any text file as blocks of whole lines, in UTF-8 and ending in LF."""

import codecs
import logging
from collections.abc import Iterator
from functools import partial

import numpy as np

from ocad.errors import InputError
from ocad.tables.options import MAX_LINE_BYTES, ReadOptions
from ocad.tables.streams import Stream

BLOCK_BYTES = 4 << 20

log = logging.getLogger(__name__)


def text_blocks(stream: Stream, options: ReadOptions) -> Iterator[bytes]:
    """Leaves out what is not the table's own: byte order marks, and the end-of-file mark of DOS."""
    line, rest, guessed = 1, b"", False
    for piece in _pieces(stream, options):
        data = rest + piece if piece else rest.rstrip(b"\x1a") + b"\n" * bool(rest.strip(b"\x1a"))
        # A CR at the very end may be half of a CRLF.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, len(data.rstrip(b"\r")))) + 1
        block, rest = data[:end], data[end:]
        if len(rest) > MAX_LINE_BYTES:
            raise InputError(f"{stream.name}, line {line} is longer than the limit of {MAX_LINE_BYTES >> 20} MB.")
        if b"\r" in block:
            block = block.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if (null := block.find(b"\0")) >= 0:
            line += block.count(b"\n", 0, null)
            raise InputError(
                f"{stream.name}, line {line} holds binary data, so the file is damaged or is no table.\n"
                "ocad reads CSV, TSV, Parquet, xlsx, ARFF, npz, JSON Lines, Zeek logs, pcap and pcapng."
            )
        if not block.isascii():
            block = block.replace(codecs.BOM_UTF8, b"")
            if not _is_utf8(block):
                block = b"\n".join(map(_from_windows, block.split(b"\n")))
                if not guessed:
                    log.warning("%s is not UTF-8; read as cp1252 (%sencoding= decides).", stream.name, options.section)
                guessed = True
        if block:
            yield block
            line += count_lines(block)


def count_lines(block: bytes) -> int:
    """Several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def _pieces(stream: Stream, options: ReadOptions) -> Iterator[bytes]:
    """The stream's bytes, recoded if their encoding is known, and then one empty piece."""
    encoding = options.encoding or _wide_encoding(stream.magic)
    pieces = iter(partial(stream.file.read, BLOCK_BYTES), b"")
    if encoding is None:
        yield from pieces
    else:
        try:
            yield from (text.encode() for text in codecs.iterdecode(pieces, encoding))
        except UnicodeError:
            raise InputError(
                f"{stream.name} is cut off or is not {encoding} text. {options.section}encoding= names another."
            ) from None
    yield b""


def _wide_encoding(magic: bytes) -> str | None:
    if magic.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if magic.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if len(magic) >= 4 and all(magic[::2]) and not any(magic[1::2]):
        return "utf-16-le"
    if len(magic) >= 4 and all(magic[1::2]) and not any(magic[::2]):
        return "utf-16-be"
    return None


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _from_windows(line: bytes) -> bytes:
    return line if _is_utf8(line) else line.decode("cp1252", errors="backslashreplace").encode()
