"""A whole table with one type for each column, in memory or mapped from the cache, and selections of its rows."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa

from ocad.access import note_read
from ocad.errors import listing
from ocad.tables.cache import cached, fingerprint
from ocad.tables.chunk import Chunk, Role
from ocad.tables.damage import Skipped
from ocad.tables.dating import Dating
from ocad.tables.files import STANDARD_INPUT
from ocad.tables.memory import from_memory, in_chunks
from ocad.tables.options import DecimalMark, ReadOptions
from ocad.tables.reader import read_chunks
from ocad.tables.typed import Asked, typed

CACHE_FROM_BYTES = 32 << 20
_MOST_PARSED = 3  # training rows, test rows and known anomalies


class RecordBatches(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> pa.RecordBatch: ...


@dataclass(frozen=True)
class _Extended:
    earlier: RecordBatches
    last: pa.RecordBatch

    def __len__(self) -> int:
        return len(self.earlier) + 1

    def __getitem__(self, index: int) -> pa.RecordBatch:
        return self.last if index == len(self.earlier) else self.earlier[index]


@dataclass(frozen=True)
class Table:
    """Each column is float64 or text."""

    batches: RecordBatches
    source: str
    sizes: Sequence[int]
    has_header: bool
    decimal: DecimalMark | None
    declared: Mapping[str, Role]
    unit: str
    units: Mapping[str, str]
    """What stood beside the numbers of a column, such as `$` or `ms`."""
    skipped: int = 0
    """How many damaged rows were left out."""
    vectors: Mapping[str, int] = field(default_factory=dict)
    """The columns that were vectors, each with their length."""
    dating: Dating = field(default_factory=Dating)
    is_sparse: bool = False
    """Whether its records each had their own keys, as in JSON."""

    @classmethod
    def of(cls, rows: Any, source: str = "the input", text: Collection[str] = ()) -> Self:
        """From a DataFrame or a matrix."""
        return cls.of_chunks(in_chunks(from_memory(rows, source)), source, Asked(text))

    @classmethod
    def of_chunks(cls, chunks: Iterable[Chunk], source: str, asked: Asked | None = None) -> Self:
        facts: dict[str, Any] = {}
        return cls.from_facts(list(typed(chunks, source, facts, asked or Asked())), source, facts)

    @classmethod
    def from_facts(cls, batches: Any, source: str, facts: Mapping[str, Any]) -> Self:
        """The cache keeps facts of its own beside them."""
        own = {each.name: facts[each.name] for each in fields(cls) if each.name in facts}
        own["declared"] = {name: Role(role) for name, role in facts["declared"].items()}
        own.update(batches=batches, source=source, dating=Dating(**facts["dating"]))
        return cls(**own)

    def __len__(self) -> int:
        return sum(self.sizes)

    @property
    def names(self) -> list[str]:
        return self.batches[0].schema.names

    def is_numeric(self, name: str) -> bool:
        return pa.types.is_floating(self.batches[0].schema.field(name).type)

    def extended(self, batch: pa.RecordBatch) -> Self:
        """With more rows at its end, which have its columns and types."""
        return replace(self, batches=_Extended(self.batches, batch), sizes=[*self.sizes, len(batch)])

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
                rows = Chunk(batch, table.source, index + 1, "row", table.has_header, table.decimal, table.declared)
                yield replace(rows, dating=table.dating)
            start += size

    def whole(self) -> Chunk:
        """All the rows at once, for samples."""
        return Chunk.joined(list(self.chunks()))

    def categories(self, name: str) -> np.ndarray:
        """A column's values as category names."""
        parts = (chunk.categories(name) for chunk in self.chunks())
        return np.concatenate([np.empty(0, object), *(np.array(names, object)[codes] for codes, names in parts)])


class ParsedTables:
    """The last few tables that were too small for the cache on disk."""

    def __init__(self) -> None:
        self._tables: dict[str, Table] = {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within this, `load_table` looks here first."""
        token = _PARSED.set(self)
        try:
            yield
        finally:
            _PARSED.reset(token)

    def get(self, key: str, parse: Callable[[], Table]) -> Table:
        self._tables[key] = self._tables.pop(key) if key in self._tables else parse()
        self._tables = dict(list(self._tables.items())[-_MOST_PARSED:])
        return self._tables[key]


_PARSED: ContextVar[ParsedTables | None] = ContextVar("parsed", default=None)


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

    def parse(facts: dict[str, Any]) -> Iterator[pa.RecordBatch]:
        chunks = read_chunks(paths, counting := replace(options, skipped=options.skipped and Skipped()))
        chunks = stage(chunks) if stage else chunks
        yield from typed(map(prepare, chunks) if prepare else chunks, source, facts, asked)
        facts["skipped"] = counting.skipped.count if counting.skipped else 0

    def parse_into_memory() -> Table:
        facts: dict[str, Any] = {}
        return Table.from_facts(list(parse(facts)), source, facts)

    if not all(path != STANDARD_INPUT and path.is_file() for path in paths):
        return parse_into_memory()
    recipe = repr((options, stage, sorted(text), sorted(numeric), units, variant))
    if always_cache or sum(path.stat().st_size for path in paths) >= CACHE_FROM_BYTES:
        mapped, facts = cached(paths, recipe, parse)
        return Table.from_facts(mapped, source, facts)
    if kept := _PARSED.get():
        return kept.get(repr((paths, recipe, fingerprint(paths))), parse_into_memory)
    return parse_into_memory()
