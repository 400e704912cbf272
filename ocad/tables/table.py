"""A whole table with one type for each column, in memory or mapped from the cache, and selections of its rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.tables.chunk import Chunk
from ocad.tables.memory import from_memory, in_chunks
from ocad.tables.types import Asked, Metadata, typed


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
class Table(Metadata):
    """Each column is float64 or text."""

    batches: RecordBatches
    source: str

    @classmethod
    def of(cls, rows: Any) -> Self:
        """From a DataFrame or a matrix."""
        whole = from_memory(rows)
        return cls.of_chunks(in_chunks(whole), whole.source)

    @classmethod
    def of_chunks(cls, chunks: Iterable[Chunk], source: str, asked: Asked | None = None) -> Self:
        batches: list[pa.RecordBatch] = []
        metadata = typed(chunks, source, asked or Asked(), batches.append)
        return cls(batches, source, **vars(metadata))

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
                if len(index) != size:  # they ascend, and so lie within it. Checking each column would double the time
                    batch = pc.take(batch, index - start, boundscheck=False)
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
