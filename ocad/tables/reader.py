"""The one table reader. It knows a format by the file's content, whatever its name."""

import logging
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from ocad.errors import InputError, listing, quoted
from ocad.tables.binary import matlab_chunks, numpy_chunks, parquet_chunks
from ocad.tables.captures import frame_chunks, is_capture
from ocad.tables.chunk import Chunk
from ocad.tables.files import Partition
from ocad.tables.finishing import finished, with_earlier_keys
from ocad.tables.forms import ends_in_header, form_of, text_chunks
from ocad.tables.options import ReadOptions
from ocad.tables.streams import EmptyFileError, Stream, members_of, open_stream, unpacked
from ocad.tables.text import text_blocks
from ocad.tables.workbooks import workbook_chunks
from ocad.threads import PAUSE, Pause, without_pauses

_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum(?:me|a)?:?|gesamt:?|totale?:?", re.I)
_PARQUET, _ZIP, _OLD_WORKBOOK, _MATLAB = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", (b"MATLAB 5", b"MATLAB 7")
_NUMPY = b"\x93NUMPY"
_OTHER_ARCHIVES = (b"7z\xbc\xaf", b"Rar!\x1a")
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}

log = logging.getLogger(__name__)


def read_chunks(
    paths: Sequence[Path], options: ReadOptions, on_header_only: Callable[[Chunk], object] | None = None
) -> Iterator[Chunk]:
    """The rows of each file in turn. No chunk is empty: a text file with no rows goes to `on_header_only` instead."""
    return without_pauses(read_live(paths, options, on_header_only))


def read_live(
    paths: Sequence[Path], options: ReadOptions, on_header_only: Callable[[Chunk], object] | None = None
) -> Iterator[Chunk | Pause]:
    """Like `read_chunks`, with a pause whenever a pipe has to be waited for."""
    without_rows, is_first = [], True
    keys: list[str] = []
    for path in paths:
        last = None
        for chunk in _file_chunks(path, options, may_be_empty=len(paths) > 1):
            if chunk is PAUSE:
                yield chunk
            elif len(chunk):
                last = finished(with_partition(chunk, path), options)
                if is_first and chunk.sparse and options.conventions.surveys_keys:
                    options = replace(options, first_keys=tuple(last.names))
                elif is_first:  # so that all later rows are read as these were
                    options = replace(options, named=(*options.named, *last.names))
                is_first = False
                yield with_earlier_keys(last, keys, options)
            elif on_header_only and not finished(chunk, options).sparse:
                on_header_only(chunk)
        if last is None:
            without_rows.append(path)
        elif last.unit != "packet":
            if not last.sparse:
                _refuse_totals(last)
            options = replace(options, usual_decimal=options.usual_decimal or last.decimal)
    if without_rows and len(paths) > 1:
        log.warning("Skipped %d file(s) with no rows: %s.", len(without_rows), listing(without_rows, most=3))


def _file_chunks(path: Path, options: ReadOptions, may_be_empty: bool) -> Iterator[Chunk | Pause]:
    try:
        with open_stream(path) as stream:
            yield from _chunks(stream, options)
    except EmptyFileError:
        if not may_be_empty:
            raise


def with_partition(chunk: Chunk, path: Path) -> Chunk:
    if not isinstance(path, Partition):
        return chunk
    batch = chunk.batch
    for name, value in path.columns().items():
        if name not in chunk.names:
            batch = batch.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(chunk)))
    return replace(chunk, batch=batch)


def _refuse_totals(chunk: Chunk) -> None:
    """A spreadsheet's last line would train or score as one huge row."""
    for name in chunk.names[:3]:
        *others, cell = chunk.text(name)[-1000:].to_pylist()
        if cell and _TOTAL.fullmatch(cell.strip()) and not cell.islower() and others and cell not in others:
            raise InputError(f"{chunk.place(len(chunk) - 1)} looks like a row of totals ({quoted(cell)}). Remove it.")


def is_text(start: bytes) -> bool:
    binary = (_PARQUET, _ZIP, _OLD_WORKBOOK, _NUMPY, *_MATLAB, *_OTHER_ARCHIVES)
    return not is_capture(start) and not start.startswith(binary)


def _chunks(stream: Stream, options: ReadOptions, is_zipped: bool = False) -> Iterator[Chunk | Pause]:
    if is_capture(stream.magic):
        yield from frame_chunks(stream)
    elif stream.magic.startswith(_OTHER_ARCHIVES):
        raise InputError(f"{stream.name} is a 7-Zip or RAR archive. Unpack it first.")
    elif is_text(stream.magic):
        yield from _text_chunks(stream, options)
    else:
        with stream.seekable() as file:
            if stream.magic.startswith(_PARQUET):
                yield from parquet_chunks(file, stream.name)
            elif stream.magic.startswith(_ZIP):
                yield from _zipped_chunks(file, stream.name, options, is_zipped)
            elif stream.magic.startswith(_NUMPY):
                yield from numpy_chunks(file, stream.name)
            elif stream.magic.startswith(_MATLAB):
                yield from matlab_chunks(file, stream.name)
            else:
                yield from workbook_chunks(file, stream.name, options)


def _zipped_chunks(file: BinaryIO, source: str, options: ReadOptions, is_zipped: bool) -> Iterator[Chunk | Pause]:
    """Workbooks and NumPy archives are zip files too."""
    try:
        archive = zipfile.ZipFile(file)
        members = members_of(archive)
        if _WORKBOOK_MEMBERS.intersection(members):
            yield from workbook_chunks(file, source, options)
        elif members and all(member.endswith(".npy") for member in members):
            yield from numpy_chunks(file, source)
        elif len(members) == 1 and not is_zipped and not archive.getinfo(members[0]).flag_bits & 1:
            with archive.open(members[0]) as member, unpacked(member, source) as stream:
                yield from _chunks(stream, options, is_zipped=True)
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
