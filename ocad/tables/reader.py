"""The one table reader. It knows a format by the file's content, whatever its name."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from ocad.errors import InputError, quoted
from ocad.tables.binary import parquet_chunks, workbook_chunks, zipped_chunks
from ocad.tables.captures import frame_chunks, is_capture
from ocad.tables.chunk import Chunk
from ocad.tables.declared import declared_dialect
from ocad.tables.delimited import delimited_chunks
from ocad.tables.dialect import sniff
from ocad.tables.json_lines import json_chunks
from ocad.tables.options import ReadOptions
from ocad.tables.streams import Stream, open_stream
from ocad.tables.text import text_blocks

_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum(?:me|a)?:?|gesamt:?|totale?:?", re.I)
_ARCHIVES = {b"BZh9": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "Zstandard", b"7z\xbc\xaf": "7-Zip"}


def read_chunks(
    paths: Sequence[Path], options: ReadOptions, on_header_only: Callable[[Chunk], object] | None = None
) -> Iterator[Chunk]:
    """The rows of each file in turn. No chunk is empty: a text file with no rows goes to `on_header_only` instead."""
    for path in paths:
        with open_stream(path) as stream:
            last = None
            for chunk in frame_chunks(stream) if is_capture(stream) else _chunks(stream, options):
                if len(chunk):
                    last = chunk
                    yield chunk
                elif on_header_only:
                    on_header_only(chunk)
            if last:
                _refuse_totals(last)


def _refuse_totals(chunk: Chunk) -> None:
    """A spreadsheet's last line would train or score as one huge row."""
    for name in chunk.names[:3]:
        *others, cell = chunk.text(name)[-1000:].to_pylist()
        if cell and _TOTAL.fullmatch(cell.strip()) and not cell.islower() and others and cell not in others:
            raise InputError(f"{chunk.place(len(chunk) - 1)} looks like a row of totals ({quoted(cell)}). Remove it.")


def _chunks(stream: Stream, options: ReadOptions) -> Iterator[Chunk]:
    for magic, kind in _ARCHIVES.items():
        if stream.magic.startswith(magic):
            raise InputError(f"{stream.name} is compressed with {kind}. Unpack it first, or use gzip.")
    if not stream.magic.startswith((b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        yield from _text_chunks(stream, options)
        return
    with stream.seekable() as file:
        if stream.magic.startswith(b"PAR1"):
            yield from parquet_chunks(file, stream.name)
        elif stream.magic.startswith(b"PK"):
            yield from zipped_chunks(file, stream.name, options)
        else:
            yield from workbook_chunks(file, stream.name, options)


def _text_chunks(stream: Stream, options: ReadOptions) -> Iterator[Chunk]:
    blocks = text_blocks(stream, options)
    first = next(blocks, b"")
    head, blocks = first.decode(), chain([first], blocks)
    if re.match(r'\s*(?:\{|\[\s*\{)\s*"', head):
        return json_chunks(blocks, stream.name)
    if re.match(r"\s*<(?:!doctype|html|\?xml)", head, re.I):
        raise InputError(f"{stream.name} is a web page or XML, not a table. Did its download fail?")
    dialect = declared_dialect(head, stream.name) or sniff(head, stream.name, options)
    return delimited_chunks(blocks, dialect, stream.name, options.numbers_only)
