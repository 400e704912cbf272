"""JSON has no fixed columns, so all its records are read before any are chosen. They wait in a scratch file."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import IO

import numpy as np
import pyarrow as pa

from ocad.errors import listing
from ocad.tables.cells import as_text
from ocad.tables.chunk import Chunk
from ocad.tables.json_lines import too_many_keys
from ocad.tables.names import check_width, match_names

MOST_KEYS = 100_000
_FEW_KEYS = 50
_LEAST_SHARE = 0.02
_SAMPLE_BYTES = 32 << 20

log = logging.getLogger(__name__)


class Survey:
    """Nothing in it depends on how the records were split into chunks. The `named` keys are columns, however rare."""

    def __init__(self, chunks: Iterable[Chunk], scratch: IO[bytes], source: str, named: Collection[str]) -> None:
        self._scratch, self._source = scratch, source
        self._stored: list[tuple[Chunk, int]] = []
        self.counts: Counter[str] = Counter()
        """How many records have a value for each key, in the order in which the keys first come."""
        self.rows = 0
        for chunk in chunks:
            self._add(chunk)
        self.names = self._chosen(named)

    def chunks(self) -> Iterator[Chunk]:
        """Each has all the columns."""
        return (chunk.renamed({name: name for name in self.names}) for chunk in self._as_read())

    def first_values(self, most: int) -> dict[str, pa.Array]:
        """Of each column, without its gaps."""
        parts: dict[str, list[pa.Array]] = {name: [] for name in self.names}
        wanted, sizes = dict.fromkeys(self.names, most), Counter[str]()
        for chunk in self._as_read():
            for name in filter(wanted.get, chunk.names):
                if sizes[name] < _SAMPLE_BYTES and len(values := chunk.batch[name].drop_null()[: wanted[name]]):
                    parts[name].append(values)
                    wanted[name] -= len(values)
                    sizes[name] += values.nbytes
        return {name: _joined(arrays) for name, arrays in parts.items()}

    def _add(self, chunk: Chunk) -> None:
        self.rows += len(chunk)
        for name, column in zip(chunk.names, chunk.batch.columns, strict=True):
            self.counts[name] += len(column) - column.null_count
        if len(self.counts) > MOST_KEYS:
            raise too_many_keys(self.counts, self._source)
        packed = pa.BufferOutputStream()
        with pa.ipc.new_stream(packed, chunk.batch.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            writer.write_batch(chunk.batch)
        self._stored.append((replace(chunk, batch=pa.record_batch({})), self._scratch.write(packed.getvalue())))

    def _as_read(self) -> Iterator[Chunk]:
        self._scratch.seek(0)
        for chunk, size in self._stored:
            yield replace(chunk, batch=pa.ipc.open_stream(self._scratch.read(size)).read_next_batch())

    def _chosen(self, named: Collection[str]) -> list[str]:
        """A rare key, such as an error's, may matter most. So it is left out only if many others are commoner."""
        ranked = np.sort(list(self.counts.values()))[::-1]
        least = min(ranked[_FEW_KEYS] + 1, _LEAST_SHARE * self.rows) if len(ranked) > _FEW_KEYS else 0
        asked = set(match_names(named, self.counts).values())
        names = [name for name, count in self.counts.items() if count >= least or name in asked]
        if not names:
            raise too_many_keys(self.counts, self._source)
        check_width(len(names), self._source)
        if rare := [name for name, count in self.counts.most_common() if 0 < count < least and name not in asked]:
            log.warning(
                "Left out %s key(s) that under %.0f%% of the records have: %s. "
                "data.categorical or data.numeric keeps one.",
                *(f"{len(rare):,}", 100 * _LEAST_SHARE, listing(rare, most=2)),
            )
        return names


def _joined(arrays: list[pa.Array]) -> pa.Array:
    """Files of several formats may differ in a column's type."""
    if len({each.type for each in arrays}) == 1:
        return pa.concat_arrays(arrays)
    return pa.concat_arrays([pa.array([], pa.string()), *map(as_text, arrays)])
