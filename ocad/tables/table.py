"""A whole table with one type for each column, in memory or mapped from the cache, and selections of its rows."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ocad.errors import InputError, listing
from ocad.tables.binary import from_memory, in_chunks
from ocad.tables.cache import MappedBatches, cached
from ocad.tables.cells import parse_numbers
from ocad.tables.chunk import Chunk, Role
from ocad.tables.names import match_columns, match_names
from ocad.tables.options import DecimalMark, ReadOptions
from ocad.tables.reader import read_chunks
from ocad.tables.streams import STANDARD_INPUT

CACHE_FROM_BYTES = 32 << 20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Table:
    """Each column is float64 or text."""

    batches: Sequence[pa.RecordBatch] | MappedBatches
    source: str
    sizes: Sequence[int]
    has_header: bool
    decimal: DecimalMark | None
    declared: Mapping[str, Role]
    unit: str

    @classmethod
    def of(cls, rows: Any, source: str = "the input", text: Collection[str] = ()) -> Self:
        """From a DataFrame or a matrix."""
        facts: dict[str, Any] = {}
        batches = list(_typed(in_chunks(from_memory(rows, source)), source, facts, text, (), None))
        return cls.from_facts(batches, source, facts)

    @classmethod
    def from_facts(cls, batches: Any, source: str, facts: Mapping[str, Any]) -> Self:
        declared = {name: Role(role) for name, role in facts["declared"].items()}
        return cls(batches, source, facts["sizes"], facts["has_header"], facts["decimal"], declared, facts["unit"])

    def __len__(self) -> int:
        return sum(self.sizes)

    @property
    def names(self) -> list[str]:
        return self.batches[0].schema.names

    def is_numeric(self, name: str) -> bool:
        return pa.types.is_floating(self.batches[0].schema.field(name).type)

    def rows(self, index: np.ndarray | None = None) -> "Rows":
        return Rows(self, np.arange(len(self)) if index is None else np.sort(index))


@dataclass(frozen=True)
class Rows:
    """Some rows of a table, in the table's order."""

    table: Table
    index: np.ndarray

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, which: np.ndarray | slice) -> "Rows":
        return self.table.rows(self.index[which])

    def spread(self, most: int) -> "Rows":
        """At most this many of the rows, evenly spaced."""
        return self if len(self) <= most else self[np.linspace(0, len(self) - 1, most).astype(int)]

    def chunks(self) -> Iterator[Chunk]:
        table, start = self.table, 0
        for position, size in enumerate(table.sizes):
            first, last = np.searchsorted(self.index, [start, start + size])
            if last > first:
                batch, index = table.batches[position], self.index[first:last]
                batch = batch if len(index) == size else batch.take(index - start)
                yield Chunk(batch, table.source, index + 1, "row", table.has_header, table.decimal, table.declared)
            start += size

    def whole(self) -> Chunk:
        """All the rows at once, for samples."""
        chunks = list(self.chunks())
        batch = pa.Table.from_batches([chunk.batch for chunk in chunks]).combine_chunks().to_batches()[0]
        return replace(chunks[0], batch=batch, lines=self.index + 1)

    def categories(self, name: str) -> np.ndarray:
        """A column's values as category names."""
        parts = (chunk.categories(name) for chunk in self.chunks())
        return np.concatenate([np.empty(0, object), *(np.array(names, object)[codes] for codes, names in parts)])


def load_table(
    paths: Sequence[Path],
    options: ReadOptions,
    *,
    text: Collection[str] = (),
    numeric: Collection[str] = (),
    stage: Callable[[Iterable[Chunk]], Iterator[Chunk]] | None = None,
    prepare: Callable[[Chunk], Chunk] | None = None,
    variant: str = "",
    always_cache: bool = False,
) -> Table:
    """Read files as one table, through the cache if they are large.

    Columns outside `text` and `numeric` get their type from the first rows. `stage` turns raw records into rows.
    `prepare` then checks or renames each chunk, and `variant` stands for it in the cache's key.
    """
    source = listing(paths, most=2)

    def parse(facts: dict[str, Any]) -> Iterator[pa.RecordBatch]:
        chunks = stage(read_chunks(paths, options)) if stage else read_chunks(paths, options)
        return _typed(map(prepare, chunks) if prepare else chunks, source, facts, text, numeric, options.section)

    regular = all(path != STANDARD_INPUT and path.is_file() for path in paths)
    if regular and (always_cache or sum(path.stat().st_size for path in paths) >= CACHE_FROM_BYTES):
        mapped, facts = cached(paths, repr((options, stage, sorted(text), sorted(numeric), variant)), parse)
        return Table.from_facts(mapped, source, facts)
    facts = {}
    return Table.from_facts(list(parse(facts)), source, facts)


def _typed(
    chunks: Iterable[Chunk],
    source: str,
    facts: dict[str, Any],
    text: Collection[str],
    numeric: Collection[str],
    section: str | None,
) -> Iterator[pa.RecordBatch]:
    """Give all chunks the first one's columns and types, and note in `facts` what a `Table` keeps beside them."""
    names: list[str] = []
    advice: dict[str, str] = {}  # for each column of numbers, what to do about a cell that is none
    ignored: set[str] = set()
    for chunk in chunks:
        if not names:
            names = chunk.names
            facts.update(sizes=[], has_header=chunk.has_header, decimal=chunk.decimal, unit=chunk.unit)
            facts["declared"] = {name: role for name, role in chunk.declared.items() if name in names}
            forced, as_text = set(match_names(numeric, names).values()), set(match_names(text, names).values())
            for name in names:
                if name in forced or (name not in as_text and _holds_numbers(chunk, name)):
                    other = f", or pass {section}categorical=['{name}']" if section and name not in forced else ""
                    advice[name] = f"Correct the cell or leave it empty{other}."
        if chunk.names != names:
            found = match_columns(chunk, names, names)
            if extra := [name for name in chunk.names if name not in {*found.values(), *ignored}]:
                log.warning("%s: left out %s, which the first rows do not have.", chunk.source, listing(extra))
                ignored.update(extra)
            chunk = chunk.renamed({name: found[name] for name in names})
        columns = [_numbers(chunk, name, advice[name]) if name in advice else chunk.text(name) for name in names]
        facts["sizes"].append(len(chunk))
        yield pa.record_batch(columns, names=names)
    if not names:
        raise InputError(f"{source} holds no rows.")


def _numbers(chunk: Chunk, name: str, advice: str) -> pa.Array:
    column = chunk.batch[name]
    return (
        column if pa.types.is_float64(column.type) and not column.null_count else pa.array(chunk.numbers(name, advice))
    )


def _holds_numbers(chunk: Chunk, name: str) -> bool:
    """Mostly numbers means numbers, so that a stray word is reported and does not turn them into categories."""
    if name in chunk.declared:
        return chunk.declared[name] is Role.NUMBER
    column = chunk.batch[name]
    if pa.types.is_temporal(column.type) and not pa.types.is_duration(column.type):
        return False
    numbers, bad = parse_numbers(column, chunk.decimal)
    return pa.types.is_floating(column.type) or int(np.count_nonzero(~np.isnan(numbers))) > len(bad)
