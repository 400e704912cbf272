"""Records that wait for their windows to close. Beyond a fixed size they wait on disk, sorted by window."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa

HELD_BYTES = 32 << 20
_PAGES = 32  # in a run: the pieces in which it is read back


@dataclass(frozen=True)
class _Run:
    """Records in the order of their keys, in pages of the backlog's file."""

    firsts: np.ndarray
    lasts: np.ndarray
    """The lowest and the highest key in each page."""
    offsets: np.ndarray
    """Where each page starts, and where the last one ends."""


def _write_run(batches: list[pa.RecordBatch], file: IO[bytes]) -> _Run:
    batch = pa.concat_batches(batches)
    keys = batch["key"].to_numpy()
    pages, offsets = np.array_split(np.argsort(keys, kind="stable"), min(_PAGES, len(keys))), [file.tell()]
    for page in pages:
        offsets.append(offsets[-1] + file.write(batch.take(page).serialize()))
    firsts, lasts = (keys[[page[end] for page in pages]] for end in (0, -1))
    return _Run(firsts, lasts, np.array(offsets))


class Backlog:
    """Hands records back in the order of their column `key`, with all of one key in the same table."""

    def __init__(self, tables: Iterable[pa.Table] = ()) -> None:
        self._held: list[pa.RecordBatch] = []
        self._bytes = self._count = 0
        self._runs: list[Future[_Run]] = []
        self._writer = ThreadPoolExecutor(1)
        self._file: IO[bytes] | None = None
        for table in tables:
            self.add(table)

    def __reduce__(self) -> tuple[type["Backlog"], tuple[list[pa.Table]]]:
        return Backlog, (self.tables(),)

    def __len__(self) -> int:
        return self._count

    def tables(self) -> list[pa.Table]:
        """All its records, wherever they wait. They stay."""
        tables = list(self._drain())
        for table in tables:
            self.add(table)
        return tables

    def add(self, records: pa.Table) -> None:
        self._held += records.to_batches()
        self._count += len(records)
        self._schema, self._bytes = records.schema, self._bytes + records.nbytes
        if self._bytes > HELD_BYTES:
            self._spill()

    def take(self, are_wanted: Callable[[pa.Table], np.ndarray] | None = None) -> Iterator[pa.Table]:
        """Those records, or all. The others stay."""
        for table in self._drain():
            if are_wanted is None or (is_wanted := are_wanted(table)).all():
                yield table
                continue
            self.add(table.filter(~is_wanted).combine_chunks())
            if is_wanted.any():
                yield table.filter(is_wanted)

    def _drain(self) -> Iterator[pa.Table]:
        if self._runs and self._held:
            self._spill()
        held, runs, file = self._held, self._runs, self._file
        self._held, self._bytes, self._count, self._runs, self._file = [], 0, 0, [], None
        if held:
            yield pa.Table.from_batches(held)
        if file:
            with file:
                yield from self._merge([run.result() for run in runs], file)

    def _spill(self) -> None:
        """In another thread, while the next records are read. That one run is all that may be under way."""
        if self._runs:
            self._runs[-1].result()
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        self._runs.append(self._writer.submit(_write_run, self._held, self._file))
        self._held, self._bytes = [], 0

    def _merge(self, runs: list[_Run], file: IO[bytes]) -> Iterator[pa.Table]:
        """Each range of keys covers about as many pages as a run has, and a part of one more from each run."""
        ends = np.sort(np.concatenate([run.lasts for run in runs]))
        low = np.iinfo(np.int64).min
        for high in np.unique(ends[::-1][::_PAGES]):
            pages = []
            for run in runs:
                for page in np.flatnonzero((run.lasts > low) & (run.firsts <= high)):
                    file.seek(run.offsets[page])
                    data = file.read(run.offsets[page + 1] - run.offsets[page])
                    batch = pa.ipc.read_record_batch(pa.py_buffer(data), self._schema)
                    start, stop = np.searchsorted(batch["key"].to_numpy(), [low, high], side="right")
                    pages.append(batch if stop - start == len(batch) else batch.take(np.arange(start, stop)))
            yield pa.Table.from_batches(pages)
            low = high
