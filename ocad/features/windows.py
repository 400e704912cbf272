"""From the records of a log to a row for each entity and window of time."""

import logging
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.errors import InputError, listing
from ocad.features.backlog import Backlog
from ocad.features.closing import Closing
from ocad.features.groups import Groups
from ocad.features.summaries import HIDDEN, MEAN_GAP, RECORDS, REGULARITY, ColumnSummary, rhythm
from ocad.features.times import Clock, time_text
from ocad.tables import Chunk, Role
from ocad.tables.cells import GAPS
from ocad.tables.names import match_columns, match_names

WINDOW_START = "window_start"
START, PLACES, MARK = f"{HIDDEN}start", f"{HIDDEN}places", f"{HIDDEN}mark"
"""Columns that no file can have: a window's start in microseconds, its lines in each file, and its highest mark."""

_SHARDS = 64  # of a window's entities, so that not even one window's records need to be in memory together

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Windows:
    entity: str | None
    length: int | None
    """In microseconds. Windows start at its multiples. Without it, an entity's records all make one row."""
    clock: Clock | None
    summaries: tuple[ColumnSummary, ...]
    layout: tuple[str, ...]
    """All columns of the training records, which is how a file with no header is matched."""
    is_steady: bool = False
    """Whether records come at a fixed pace, so that their number shows only where the input starts and ends."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        summaries = tuple(
            ColumnSummary(**each | {key: tuple(each[key]) for key in ("common", "usual")})
            for each in stored["summaries"]
        )
        clock = stored["clock"] and Clock(**stored["clock"])
        return cls(**{**stored, "clock": clock, "summaries": summaries, "layout": tuple(stored["layout"])})

    @cached_property
    def keys(self) -> list[str]:
        """The columns that place a record in its window."""
        return [*([self.entity] if self.entity else []), *(self.clock.columns if self.clock else [])]

    @cached_property
    def columns(self) -> list[str]:
        """All that it reads."""
        return [*self.keys, *(summary.column for summary in self.summaries)]

    def is_count(self, feature: str) -> bool:
        """Whether it grows with what an entity does, over orders of magnitude."""
        return feature not in (MEAN_GAP, REGULARITY) and all(feature not in each.measures for each in self.summaries)

    def match(self, chunk: Chunk) -> dict[str, str]:
        """`{name in training: name in this file}`. In JSON, a key that has not come yet is a gap."""
        if chunk.sparse:
            return {name: name for name in self.columns} | match_names(self.layout, chunk.names)
        return match_columns(chunk, self.columns, self.layout)

    def __call__(self, chunks: Iterable[Chunk], wait: int | None = None) -> Iterator[Chunk]:
        """The windows in the order of time, and then of entity.

        None is closed before the input ends, so the order of the records does not matter. Only at a pause in live
        input are those closed that ended over `wait` microseconds ago.
        """
        backlog, closing = Backlog(), Closing(self.length, wait)
        sources: dict[str, int] = {}
        header, names, unowned = None, {}, 0
        lacking: dict[str, list[str]] = {}
        for chunk in chunks:
            if chunk.is_pause:
                for fault in _faults(lacking):
                    log.warning("%s Until they come, they count as gaps.", fault)
                lacking.clear()
                if (first_open := closing.first_open()) is not None:
                    yield from self._rows(backlog.take(below=first_open * _SHARDS), list(sources))
                yield chunk
                continue
            if header != (chunk.source, chunk.names):
                header, names = (chunk.source, chunk.names), self.match(chunk)
                always = [each.column for each in self.summaries if not each.has_gaps]
                lacking[chunk.source] = [name for name in always if names[name] not in chunk.names]
            chunk = chunk.renamed({name: names.get(name, name) for name in (*self.columns, *{MARK} & {*chunk.names})})
            owned = self.owned(chunk)
            if len(owned) < len(chunk):
                log.warning("%s has records without %s, which are in no window.", chunk.source, self.entity)
                unowned += len(chunk) - len(owned)
            owned, records = owned.read_sound(partial(self._records, sources.setdefault(chunk.source, len(sources))))
            if len(owned):
                closing.see(records["time"].to_numpy())
                backlog.add(records)
        for fault in _faults(lacking):
            raise InputError(f"{fault}\nIs it the kind of log that trained the detector?")
        if unowned:
            log.warning("Left out %s record(s) without %s.", f"{unowned:,}", self.entity)
        if unowned and not closing.has_seen:
            raise InputError(f"No record has a value in column {self.entity}. Is this the kind of log that trained it?")
        yield from self._rows(backlog.take(), list(sources))

    def owned(self, chunk: Chunk) -> Chunk:
        """The records that name an entity."""
        if self.entity is None:
            return chunk
        is_gap = _by_value(chunk.text(self.entity), lambda names: pc.is_in(pc.utf8_lower(names), pa.array(GAPS)))
        return chunk.take(np.flatnonzero(~is_gap)) if is_gap.any() else chunk

    def _records(self, source: int, chunk: Chunk) -> pa.RecordBatch:
        """Only what the windows need, under a key that sorts by window."""
        times = self.clock.read(chunk) if self.clock else np.zeros(len(chunk), np.int64)
        entities = chunk.text(self.entity) if self.entity else pa.repeat("", len(chunk))
        shards = _by_value(entities, lambda names: [zlib.crc32(each) % _SHARDS for each in _as_bytes(names)])
        columns = {
            "key": (times // self.length if self.length else 0) * _SHARDS + shards.astype(np.int64),
            "time": times,
            "entity": entities,
            "source": np.full(len(chunk), source, np.int32),
            "line": chunk.lines.astype(np.int64),
        }
        columns |= {str(position): each.read(chunk) for position, each in enumerate(self.summaries)}
        return pa.record_batch(columns | ({MARK: chunk.batch[MARK]} if MARK in chunk.names else {}))

    def _rows(self, tables: Iterable[pa.Table], sources: list[str]) -> Iterator[Chunk]:
        """The last window of one table may go on in the next, with other entities."""
        waiting: list[pa.Table] = []
        for table in tables:
            rows = self._summed_up(table, sources)
            done = int(np.searchsorted(starts := rows[START].to_numpy(), starts[-1]))
            if done or (waiting and waiting[-1][START][0].as_py() < starts[-1]):
                yield self._chunk([*waiting, rows[:done]])
                waiting = []
            waiting.append(rows[done:])
        if waiting:
            yield self._chunk(waiting)

    def _summed_up(self, records: pa.Table, sources: list[str]) -> pa.Table:
        coded = pc.utf8_trim_whitespace(records["entity"]).combine_chunks().dictionary_encode()
        entities, windows = coded.dictionary, records["key"].to_numpy() // _SHARDS
        windows, positions = np.unique(windows, return_inverse=True)
        pairs, *grouping = np.unique(positions * len(entities) + coded.indices.to_numpy(), False, True, True)
        groups, starts = Groups(*grouping), windows[pairs // len(entities)] * (self.length or 0)
        columns: dict[str, Any] = {self.entity: entities.take(pairs % len(entities))} if self.entity else {}
        if self.length:
            columns[WINDOW_START] = time_text(starts, self.length)
        features: dict[str, np.ndarray] = {RECORDS: groups.sizes}
        wanted = [[(str(at), function) for function in each.functions] for at, each in enumerate(self.summaries)]
        marks = [(MARK, "max")] if MARK in records.column_names else []
        found = groups.aggregate(records, [*chain(*wanted), *marks])
        for position, summary in enumerate(self.summaries):
            features.update(
                summary.features(records[str(position)], groups, [found[pair] for pair in wanted[position]])
            )
        if self.clock:
            features |= rhythm(records["time"].to_numpy(), groups, self.is_steady)
        columns |= {name: each if name.startswith(HIDDEN) else each.astype(float) for name, each in features.items()}
        if marks:
            columns[MARK] = found[MARK, "max"]
        return pa.table(columns | {START: starts, PLACES: _places(records, groups, sources)})

    def _chunk(self, parts: list[pa.Table]) -> Chunk:
        table = pa.concat_tables(parts).sort_by([(name, "ascending") for name in (START, self.entity) if name])
        (batch,) = table.combine_chunks().to_batches()
        roles = {name: Role.NUMBER for name in batch.schema.names if not name.startswith(HIDDEN)}
        carried = {self.entity: Role.IDENTIFIER, WINDOW_START: Role.TIME}
        carried |= {RECORDS: Role.CONTEXT} if self.is_steady else {}
        roles = {name: carried.get(name, role) for name, role in roles.items()}
        return Chunk(batch, "the table of windows", np.arange(len(batch)) + 1, "window", declared=roles)


def _faults(lacking: Mapping[str, list[str]]) -> Iterator[str]:
    for source, names in lacking.items():
        if names:
            yield f"{source} lacks {listing(names)}, which all training records had."


def _by_value(cells: pa.Array, function: Any) -> np.ndarray:
    """Apply a function of trimmed text to each distinct cell only."""
    coded = cells.dictionary_encode(null_encoding="encode")
    results = function(pc.utf8_trim_whitespace(coded.dictionary.fill_null("")))
    return np.asarray(results)[coded.indices.to_numpy()]


def _as_bytes(names: pa.Array) -> list[bytes]:
    return list(names.cast(pa.binary()).to_pylist())


def _places(records: pa.Table, groups: Groups, sources: list[str]) -> pa.Array:
    """For each window, a list of the files that hold its records, each with the first and last of their lines."""
    table = records.select(["source", "line"]).append_column("window", pa.array(groups.of_record))
    found = table.group_by(["window", "source"], use_threads=False).aggregate([("line", "min"), ("line", "max")])
    (found,) = found.sort_by([("window", "ascending"), ("source", "ascending")]).combine_chunks().to_batches()
    fields = [pa.array(sources).take(found["source"]), found["line_min"], found["line_max"]]
    offsets = np.searchsorted(found["window"].to_numpy(), np.arange(len(groups.sizes) + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(fields, ["source", "first", "last"]))
