"""Any text file as blocks of whole lines, in UTF-8 and ending in LF."""

import codecs
import logging
from collections.abc import Iterator
from itertools import chain

import numpy as np

from ocad.errors import InputError
from ocad.tables.damage import refuse_or_skip
from ocad.tables.options import MAX_LINE_BYTES, ReadOptions
from ocad.tables.streams import Stream

BLOCK_BYTES = 4 << 20
_ENCODINGS = "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1252".split()

log = logging.getLogger(__name__)


def text_blocks(stream: Stream, options: ReadOptions) -> Iterator[bytes]:
    """An empty block is a pause in live input. Byte order marks and the end-of-file mark of DOS are left out."""
    line, rest = 1, b""
    for piece in chain(_in_utf8(stream, options), [None]):
        data = rest.rstrip(b"\x1a") + b"\n" * bool(rest.strip(b"\x1a")) if piece is None else rest + piece
        # A CR at the very end may be half of a CRLF.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, len(data.rstrip(b"\r")))) + 1
        block, rest = data[:end], data[end:]
        if len(rest) > MAX_LINE_BYTES:
            raise InputError(f"{stream.name}, line {line} is longer than the limit of {MAX_LINE_BYTES >> 20} MB.")
        if b"\r" in block:
            block = block.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if b"\0" in block:
            block = _without_binary(block, line, stream.name, options)
        if not block.isascii():
            block = block.replace(codecs.BOM_UTF8, b"")
        if block or piece == b"":
            yield block
            line += count_lines(block)


def _without_binary(block: bytes, first_line: int, source: str, options: ReadOptions) -> bytes:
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


def count_lines(block: bytes) -> int:
    """Several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def _in_utf8(stream: Stream, options: ReadOptions) -> Iterator[bytes]:
    """Plain ASCII is UTF-8 already. A byte that is no character of the encoding is spelt out, as in `\\xff`."""
    pieces = stream.pieces(BLOCK_BYTES)
    for piece in pieces:
        if not options.encoding and piece.isascii() and b"\0" not in piece:
            yield piece
            continue
        import chardet

        found = (
            options.encoding or chardet.detect(piece, include_encodings=_ENCODINGS, max_bytes=len(piece))["encoding"]
        )
        encoding = codecs.lookup(found or "utf-8").name
        if encoding == "cp1252" and not options.encoding:
            log.warning("%s is not UTF-8; read as cp1252 (%sencoding= decides).", stream.name, options.section)
        decoder = codecs.getincrementaldecoder(encoding)("backslashreplace")
        try:
            yield from (decoder.decode(each).encode() for each in chain([piece], pieces))
            if cut_off := decoder.decode(b"", final=True):
                yield cut_off.encode()
        except UnicodeError:
            raise InputError(
                f"{stream.name} is not {encoding} text. {options.section}encoding= names another."
            ) from None
