"""Any text file as blocks of whole lines, in UTF-8 and ending in LF."""

import codecs
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from ocad.errors import InputError
from ocad.tables.damage import refuse_or_skip
from ocad.tables.options import MAX_LINE_BYTES, ReadOptions
from ocad.tables.streams import Stream

BLOCK_BYTES = 4 << 20
_UNICODE = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_NOT_UTF8 = "%s is not UTF-8 throughout; other bytes are read as cp1252 (%sencoding= decides)."
_DOS_END_MARK = b"\x1a"

log = logging.getLogger(__name__)


def _as_cp1252(error: Any) -> tuple[str, int]:
    """What a byte that is no UTF-8 stands for, whatever the bytes around it are."""
    return error.object[error.start : error.end].decode("cp1252", "backslashreplace"), error.end


codecs.register_error("ocad.cp1252", _as_cp1252)


def text_blocks(stream: Stream, options: ReadOptions) -> Iterator[bytes]:
    """An empty block is a pause in live input."""
    line, rest = 1, b""
    for piece in _in_utf8(stream, options):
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


def _in_utf8(stream: Stream, options: ReadOptions) -> Iterator[bytes]:
    import chardet

    form = chardet.detect(stream.file.peek(), include_encodings=_UNICODE, no_match_encoding="utf-8")["encoding"]
    encoding = options.encoding or form or "utf-8"
    is_lenient = encoding == "utf-8" and not options.encoding
    decoder = codecs.getincrementaldecoder(encoding)("ocad.cp1252" if is_lenient else "backslashreplace")
    try:
        for piece in stream.pieces(BLOCK_BYTES):
            given = decoder.getstate()[0] + piece
            text = decoder.decode(piece).encode()
            if is_lenient and not given.startswith(text):
                log.warning(_NOT_UTF8, stream.name, options.section)
            yield text
        if cut_off := decoder.decode(b"", final=True):
            yield cut_off.encode()
    except UnicodeError:
        raise InputError(f"{stream.name} is not {encoding} text. {options.section}encoding= names another.") from None


def _cleaned(block: bytes, first_line: int, source: str, options: ReadOptions) -> bytes:
    if b"\r" in block:
        block = block.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not block.isascii():
        block = block.replace(codecs.BOM_UTF8, b"")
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
