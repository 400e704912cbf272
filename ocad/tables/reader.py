"""The one table reader: files of any format, or rows in memory, as chunks or as a whole table."""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ocad.access import note_read
from ocad.errors import InputError, listing, quoted
from ocad.tables.cache import cached
from ocad.tables.cells import holds_text
from ocad.tables.chunk import Chunk, Skipped
from ocad.tables.files import Partition, written_by
from ocad.tables.formats.registry import stream_chunks
from ocad.tables.memory import from_memory
from ocad.tables.mentions import with_mentions
from ocad.tables.names import match_names
from ocad.tables.nested import Flattening, with_objects_opened
from ocad.tables.numbers import looks_numeric
from ocad.tables.options import ReadOptions
from ocad.tables.streams import EmptyFileError, open_stream
from ocad.tables.table import Table
from ocad.tables.types import Asked, Keep, Metadata, typed
from ocad.tables.vectors import with_vectors_opened
from ocad.threads import PAUSE, Pause, without_pauses

_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum(?:me|a)?:?|gesamt:?|totale?:?", re.I)

log = logging.getLogger(__name__)


def load_table(
    paths: Sequence[Path],
    options: ReadOptions,
    *,
    text: Collection[str] = (),
    numeric: Collection[str] = (),
    units: Mapping[str, str] | None = None,
    stage: Callable[[Iterable[Chunk]], Iterator[Chunk]] | None = None,
    prepare: Callable[[Chunk], Chunk] | None = None,
    variant: str = "",
    always_cache: bool = False,
) -> Table:
    """Read files as one table, through the cache if they are large.

    Columns outside `text` and `numeric` get their type from the first rows. `stage` turns raw records into rows.
    `prepare` then checks or renames each chunk, and `variant` stands for it in the cache's key.
    """
    source, asked = listing(paths, most=2), Asked(text, numeric, units, options)
    for path in paths:  # their rows may come from a cache, unread
        note_read(path)

    def parse(keep: Keep) -> Metadata:
        skipped = Skipped() if options.skipped else None
        chunks = read_chunks(paths, replace(options, skipped=skipped))
        chunks = stage(chunks) if stage else chunks
        metadata = typed(map(prepare, chunks) if prepare else chunks, source, asked, keep)
        return replace(metadata, skipped=skipped.count if skipped else 0)

    recipe = repr((options, stage, sorted(text), sorted(numeric), units, variant))
    return cached(paths, source, recipe, parse, always_cache)


def read_chunks(paths: Sequence[Path], options: ReadOptions) -> Iterator[Chunk]:
    """The rows of each file in turn. No chunk is empty."""
    return without_pauses(read_live(paths, options))


def read_live(
    paths: Sequence[Path], options: ReadOptions, on_header_only: Callable[[Chunk], object] | None = None
) -> Iterator[Chunk | Pause]:
    """With a pause whenever a pipe has to be waited for. A text file with no rows goes to `on_header_only`."""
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
                on_header_only(with_mentions(chunk, options.named))
        if last is None:
            without_rows.append(path)
        elif last.unit != "packet":
            if not last.sparse:
                _refuse_totals(last)
            options = replace(options, usual_decimal=options.usual_decimal or last.decimal)
    if without_rows and len(paths) > 1:
        log.warning("Skipped %d file(s) with no rows: %s.", len(without_rows), listing(without_rows, most=3))


def read_memory(rows: Any, source: str, options: ReadOptions) -> Chunk:
    """Rows that a program holds, read as a file's are."""
    flattening = Flattening(options)
    chunk = with_objects_opened(from_memory(rows, source, flattening), options, flattening)
    return _with_final_columns(chunk, options)


def _file_chunks(path: Path, options: ReadOptions, may_be_empty: bool) -> Iterator[Chunk | Pause]:
    try:
        with open_stream(path) as stream:
            yield from stream_chunks(stream, options)
    except EmptyFileError:
        if not may_be_empty:
            raise


def with_partition(chunk: Chunk, path: Path) -> Chunk:
    if not isinstance(path, Partition):
        return chunk
    absent = {name: pa.scalar(value, pa.string()) for name, value in path.columns().items() if name not in chunk.names}
    return chunk.with_columns({name: pa.repeat(value, len(chunk)) for name, value in absent.items()})


def _refuse_totals(chunk: Chunk) -> None:
    """A spreadsheet's last line would train or score as one huge row."""
    for name in chunk.names[:3]:
        *others, cell = chunk.text(name)[-1000:].to_pylist()
        if cell and _TOTAL.fullmatch(cell.strip()) and not cell.islower() and others and cell not in others:
            raise InputError(f"{chunk.place(len(chunk) - 1)} looks like a row of totals ({quoted(cell)}). Remove it.")


def finished(chunk: Chunk, options: ReadOptions) -> Chunk:
    """What any format's cells go through once they are read: objects and vectors become columns, and gap words gaps."""
    dating = replace(chunk.dating, written_by=(written_by(Path(chunk.source)),))
    chunk = replace(chunk, dating=dating, skipped=options.skipped)
    if not chunk.sparse and chunk.unit != "packet":  # JSON's objects are open already
        chunk = with_objects_opened(chunk, options, Flattening(options))
    return _with_final_columns(chunk, options)


def with_earlier_keys(chunk: Chunk, keys: list[str], options: ReadOptions) -> Chunk:
    """A key that is asked for stays a column once it has come. `keys` are those so far, and gain the new ones."""
    if not chunk.sparse:
        return chunk
    keys[:] = dict.fromkeys([*keys, *match_names(options.named, chunk.names).values()])
    return chunk.renamed({name: name for name in (*chunk.names, *keys)})


def _with_final_columns(chunk: Chunk, options: ReadOptions) -> Chunk:
    optional = options.shape.optional if chunk.sparse else {}
    chunk = replace(chunk, optional=optional, dating=replace(chunk.dating, year=options.year))
    chunk = with_mentions(chunk, options.named)
    return with_vectors_opened(_with_gaps_for(options.gap_words, chunk), options.shape.vectors)


def _with_gaps_for(words: Sequence[str], chunk: Chunk) -> Chunk:
    """In any case, and a number also with zeros after its point."""
    if not words:
        return chunk
    forms = (re.escape(word.strip()) + (r"(?:[.,]0+)?" if looks_numeric(word) else "") for word in words)
    pattern = rf"^\s*(?:{'|'.join(forms)})\s*$"
    numbers = []
    for word in words:
        with suppress(ValueError):
            numbers.append(float(word))

    def cleared(column: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if holds_text(column):
            return pc.if_else(pc.match_substring_regex(column, pattern, ignore_case=True), None, column)
        if numbers and (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
            return pc.if_else(pc.is_in(column.cast(pa.float64(), safe=False), pa.array(numbers)), None, column)
        return column

    return replace(chunk, batch=pa.record_batch(list(map(cleared, chunk.batch.columns)), names=chunk.names))
