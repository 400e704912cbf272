"""All formats, and which of them a file is in."""

import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

from ocad.errors import InputError, listing
from ocad.tables.chunk import Chunk
from ocad.tables.formats import BinaryFormat, Earlier, Form, TextFormat
from ocad.tables.formats.arff import arff_dialect
from ocad.tables.formats.arrays import matlab_chunks, numpy_chunks
from ocad.tables.formats.captures import frame_chunks, is_capture
from ocad.tables.formats.delimited import sniff
from ocad.tables.formats.json import json_form
from ocad.tables.formats.logs import LinePattern, line_pattern
from ocad.tables.formats.parquet import parquet_chunks
from ocad.tables.formats.ruled import ruled_dialect
from ocad.tables.formats.w3c import w3c_dialect
from ocad.tables.formats.workbooks import workbook_chunks
from ocad.tables.formats.zeek import zeek_dialect
from ocad.tables.options import ReadOptions
from ocad.tables.producers import PRODUCERS
from ocad.tables.streams import Stream, members_of, unpacked
from ocad.tables.text import text_blocks
from ocad.threads import Pause

_ZIP = b"PK\x03\x04"
_OTHER_ARCHIVES = (b"7z\xbc\xaf", b"Rar!\x1a")
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def _refuse_other_text(head: str, source: str, options: ReadOptions) -> None:
    if re.match(r"\s*<(?:!doctype|html|\?xml)", head, re.I):
        raise InputError(f"{source} is a web page or XML, not a table. Did its download fail?")
    for producer in PRODUCERS:
        if producer.unreadable and re.match(producer.unreadable, head):
            raise InputError(f"{source} {producer.advice}")


TEXT_FORMATS: list[TextFormat] = [json_form, _refuse_other_text, zeek_dialect, arff_dialect, w3c_dialect, ruled_dialect]
"""They are tried in this order, after the patterns of logs and before CSV."""
BINARY_FORMATS: dict[bytes, BinaryFormat] = {
    b"PAR1": parquet_chunks,
    b"\x93NUMPY": numpy_chunks,
    b"MATLAB 5": matlab_chunks,
    b"MATLAB 7": matlab_chunks,
    b"\xd0\xcf\x11\xe0": workbook_chunks,
}
"""By up to 8 of their first bytes. A capture is not among them, since it is read while it arrives."""


def is_text(start: bytes) -> bool:
    return not is_capture(start) and not start.startswith((*BINARY_FORMATS, _ZIP, *_OTHER_ARCHIVES))


def stream_chunks(stream: Stream, options: ReadOptions, is_zipped: bool = False) -> Iterator[Chunk | Pause]:
    if is_text(stream.magic):
        yield from _text_chunks(stream, options)
    elif is_capture(stream.magic):
        yield from frame_chunks(stream)
    elif stream.magic.startswith(_OTHER_ARCHIVES):
        raise InputError(f"{stream.name} is a 7-Zip or RAR archive. Unpack it first.")
    elif stream.magic.startswith(_ZIP):
        with stream.seekable() as file:
            yield from _zipped_chunks(file, stream.name, options, is_zipped)
    else:
        read = next(read for magic, read in BINARY_FORMATS.items() if stream.magic.startswith(magic))
        with stream.seekable() as file:
            yield from read(file, stream.name, options)


def _zipped_chunks(file: BinaryIO, source: str, options: ReadOptions, is_zipped: bool) -> Iterator[Chunk | Pause]:
    """Workbooks and NumPy archives are zip files too."""
    try:
        archive = zipfile.ZipFile(file)
        members = members_of(archive)
        if _WORKBOOK_MEMBERS.intersection(members):
            yield from workbook_chunks(file, source, options)
        elif members and all(member.endswith(".npy") for member in members):
            yield from numpy_chunks(file, source, options)
        elif len(members) == 1 and not is_zipped and not archive.getinfo(members[0]).flag_bits & 1:
            with archive.open(members[0]) as member, unpacked(member, source) as stream:
                yield from stream_chunks(stream, options, is_zipped=True)
        else:
            raise InputError(f"{source} is a zip archive of {listing(members, most=3)}. Unpack it first.")
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError):
        raise InputError(
            f"{source} is cut off or damaged, or packed in a rare way. Unpack or fetch it again."
        ) from None


def _text_chunks(stream: Stream, options: ReadOptions) -> Iterator[Chunk | Pause]:
    blocks = text_blocks(stream, options)
    first = next(filter(None, blocks), b"")
    while stream.live and ends_in_header(first) and (more := next(filter(None, blocks), b"")):
        first += more
    if not stream.live and first.count(b"\n") == 1:  # a second line without a line break comes on its own
        first += next(blocks, b"")
    return text_chunks(form_of(first.decode(), stream.name, options), chain([first], blocks), stream.name, options)


def ends_in_header(text: bytes) -> bool:
    """Whether the last line is blank, a comment, or one of the many lines in a Zeek or ARFF header."""
    return text.rstrip().rpartition(b"\n")[2][:1] in (b"", b"#", b"%", b"@") and not re.search(rb"(?m)^#types", text)


def form_of(head: str, source: str, options: ReadOptions) -> Form:
    if pattern := line_pattern(head, source, options):
        return pattern
    head = head.replace("\r", "\n")
    for text_format in TEXT_FORMATS:
        if form := text_format(head, source, options):
            return form
    return sniff(head, source, options)


def text_chunks(
    form: Form,
    blocks: Iterable[bytes],
    source: str,
    options: ReadOptions,
    first_line: int = 1,
    earlier: Earlier | None = None,
) -> Iterator[Chunk | Pause]:
    """A CR on its own ends a line, but for one in a log's message."""
    if not isinstance(form, LinePattern):
        blocks = (block.replace(b"\r", b"\n") for block in blocks)
    return form.chunks(blocks, source, options, first_line, earlier or Earlier())
