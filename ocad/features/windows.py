"""From the records of a log to a row for each entity and window of time."""

import logging
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.errors import InputError, listing
from ocad.features.backlog import Backlog
from ocad.features.closing import Closing
from ocad.features.groups import Groups
from ocad.features.packets import PacketHeaders
from ocad.features.stage import Keys, Reader, Stage
from ocad.features.summaries import MEAN_GAP, RECORDS, REGULARITY, ColumnSummary, rhythm
from ocad.features.times import Clock, time_text
from ocad.tables import Chunk, Role
from ocad.tables.cells import GAPS
from ocad.tables.names import match_columns, match_names

WINDOW_START = "window_start"
_SHARDS = 64  # of a window's entities, so that not even one window's records need to be in memory together

log = logging.getLogger(__name__)


@dataclass
class OpenWindows:
    closing: Closing | None
    backlog: Backlog = field(default_factory=Backlog)
    sources: dict[str, int] = field(default_factory=dict)
    """A number for each file."""
    lacking: dict[str, list[str]] = field(default_factory=dict)
    """By file, the keys that all training records had and that have not come yet."""
    owned: int = 0
    unowned: int = 0
    """How many records named an entity, and how many did not."""

    def faults(self) -> list[str]:
        lacking = {source: names for source, names in self.lacking.items() if names}
        return [
            f"{source} lacks {listing(names)}, which all training records had." for source, names in lacking.items()
        ]


@dataclass(frozen=True)
class Windows(Stage):
    """Its rows come in the order of time, and then of entity, with the facts `start`, `places`, `source` and `line`.

    No window closes before the input ends or pauses, so the order of the records does not matter. If those have a
    fact `mark`, a window has their highest.
    """

    entity: str | None
    length: int | None
    """In microseconds. Windows start at its multiples. Without it, an entity's records all make one row."""
    clock: Clock | None
    summaries: tuple[ColumnSummary, ...]
    layout: tuple[str, ...]
    is_steady: bool = False
    """Whether records come at a fixed pace, so that their number shows only where the input starts and ends."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        summaries = []
        for each in stored["summaries"]:
            summaries.append(ColumnSummary(**each | {"common": tuple(each["common"]), "usual": tuple(each["usual"])}))
        clock = Clock(**stored["clock"]) if stored["clock"] else None
        return cls(**{**stored, "clock": clock, "summaries": tuple(summaries), "layout": tuple(stored["layout"])})

    @property
    def keys(self) -> Keys:
        return Keys(RECORDS, self.entity, self.length)

    def before_summing(self) -> Stage:
        return PacketHeaders()

    def is_count(self, feature: str) -> bool:
        return feature not in (MEAN_GAP, REGULARITY) and all(feature not in each.measures for each in self.summaries)

    def reader(self, encoder: Reader) -> Reader:
        return self

    @cached_property
    def names(self) -> list[str]:
        entity, times = [self.entity] if self.entity else [], self.clock.columns if self.clock else []
        return [*entity, *times, *(summary.column for summary in self.summaries)]

    @property
    def units(self) -> dict[str, str]:
        return {summary.column: summary.unit for summary in self.summaries if summary.is_numeric}

    def match(self, chunk: Chunk) -> dict[str, str]:
        """In JSON, a key that has not come yet is a gap."""
        if chunk.sparse:
            return {name: name for name in self.names} | match_names(self.layout, chunk.names)
        return match_columns(chunk, self.names, self.layout)

    def plain_numbers(self, header: Chunk) -> list[str]:
        names = [name for name, unit in self.units.items() if not unit]
        if self.clock and not self.clock.format and header.declared.get(self.clock.column) is Role.TIME:
            names.append(self.clock.column)  # as Zeek writes Unix time
        return names

    def start(self, wait: int | None = None) -> OpenWindows:
        return OpenWindows(Closing(self.length, wait) if self.length else None)

    def push(self, state: OpenWindows, records: Chunk) -> Iterator[Chunk]:
        (records,) = self.before_summing()([records])
        found = self.match(records)
        always = [summary.column for summary in self.summaries if not summary.has_gaps]
        state.lacking[records.source] = [name for name in always if found[name] not in records.names]
        owned = self.owned(records.renamed({name: found[name] for name in self.names}))
        if len(owned) < len(records):
            log.warning("%s has records without %s, which are in no window.", records.source, self.entity)
            state.unowned += len(records) - len(owned)
        source = state.sources.setdefault(records.source, len(state.sources))
        _, waiting = owned.read_sound(partial(self._for_backlog, source))
        if len(waiting):
            state.owned += len(waiting)
            state.backlog.add(waiting)
            if state.closing:
                state.closing.see(waiting["time"].to_numpy())
        return iter(())

    def pause(self, state: OpenWindows) -> Iterator[Chunk]:
        for fault in state.faults():
            log.warning("%s Until they come, they count as gaps.", fault)
        state.lacking.clear()
        first_open = state.closing.first_open() if state.closing else None
        if first_open is not None:
            yield from self._rows(state.backlog.take(below=first_open * _SHARDS), list(state.sources))

    def flush(self, state: OpenWindows) -> Iterator[Chunk]:
        if faults := state.faults():
            raise InputError(f"{faults[0]}\nIs it the kind of log that trained the detector?")
        if state.unowned:
            log.warning("Left out %s record(s) without %s.", f"{state.unowned:,}", self.entity)
        if state.unowned and not state.owned:
            raise InputError(f"No record has a value in column {self.entity}. Is this the kind of log that trained it?")
        return self._rows(state.backlog.take(), list(state.sources))

    def owned(self, chunk: Chunk) -> Chunk:
        """The records that name an entity."""
        if self.entity is None:
            return chunk
        is_gap = _by_value(chunk.text(self.entity), lambda names: pc.is_in(pc.utf8_lower(names), pa.array(GAPS)))
        return chunk.take(np.flatnonzero(~is_gap)) if is_gap.any() else chunk

    def _for_backlog(self, source: int, chunk: Chunk) -> pa.Table:
        """Only what the windows need, under a key that sorts by window. A summary's column is named by its position."""
        times = self.clock.read(chunk) if self.clock else np.zeros(len(chunk), np.int64)
        entities = chunk.text(self.entity) if self.entity else pa.repeat("", len(chunk))
        windows = times // self.length if self.length else 0
        columns = {
            "key": windows * _SHARDS + _by_value(entities, _shards),
            "time": times,
            "entity": entities,
            "source": np.full(len(chunk), source, np.int32),
            "line": chunk.lines.astype(np.int64),
        }
        columns |= {str(position): summary.read(chunk) for position, summary in enumerate(self.summaries)}
        return pa.table(columns | dict(chunk.facts))

    def _rows(self, tables: Iterable[pa.Table], sources: list[str]) -> Iterator[Chunk]:
        """The last window of one table may go on in the next, with other entities, so it is held back."""
        held: list[Chunk] = []
        for table in tables:
            rows = self._summed_up(table, sources)
            starts = rows.facts["start"].to_numpy()
            last = int(np.searchsorted(starts, starts[-1]))
            has_moved_on = held and held[0].facts["start"][0].as_py() < starts[-1]
            if last > 0 or has_moved_on:
                yield self._in_order([*held, rows[:last]])
                held = []
            held.append(rows[last:])
        if held:
            yield self._in_order(held)

    def _in_order(self, parts: list[Chunk]) -> Chunk:
        rows = Chunk.joined(parts)
        if self.entity:
            keys = pa.table({"start": rows.facts["start"], "entity": rows.batch[self.entity]})
            rows = rows.take(pc.sort_indices(keys, [("start", "ascending"), ("entity", "ascending")]).to_numpy())
        return replace(rows, lines=np.arange(len(rows)) + 1)

    def _summed_up(self, records: pa.Table, sources: list[str]) -> Chunk:
        groups, windows, entities = Groups.of(records["key"].to_numpy() // _SHARDS, records["entity"])
        starts = windows * (self.length or 0)
        columns: dict[str, Any] = {}
        roles: dict[str, Role] = {}
        if self.entity:
            columns[self.entity], roles[self.entity] = entities, Role.IDENTIFIER
        if self.length:
            columns[WINDOW_START], roles[WINDOW_START] = time_text(starts, self.length), Role.TIME
        facts = {"start": pa.array(starts), **groups.places(records, sources)}
        if "mark" in records.column_names:
            facts["mark"] = pa.array(groups.aggregate(records, [("mark", "max")])["mark", "max"])
        for name, values in self._features(records, groups):
            if isinstance(values, np.ndarray):
                columns[name], roles[name] = values.astype(float), Role.NUMBER
            else:
                facts[name] = values
        if self.is_steady:
            roles[RECORDS] = Role.CONTEXT
        batch = pa.record_batch(columns)
        return Chunk(batch, "the table of windows", np.arange(len(batch)), "window", declared=roles, facts=facts)

    def _features(self, records: pa.Table, groups: Groups) -> Iterator[tuple[str, np.ndarray | pa.Array]]:
        yield RECORDS, groups.sizes
        summaries = {str(position): summary for position, summary in enumerate(self.summaries)}
        wanted = [(column, function) for column, summary in summaries.items() for function in summary.functions]
        found = groups.aggregate(records, wanted)
        for column, summary in summaries.items():
            yield from summary.features(records[column], groups, [found[column, each] for each in summary.functions])
        if self.clock:
            yield from rhythm(records["time"].to_numpy(), groups, self.is_steady).items()


def _by_value(cells: pa.Array, function: Callable[[pa.Array], Any]) -> np.ndarray:
    """Apply a function of trimmed text to each distinct cell only."""
    coded = cells.dictionary_encode(null_encoding="encode")
    results = function(pc.utf8_trim_whitespace(coded.dictionary.fill_null("")))
    return np.asarray(results)[coded.indices.to_numpy()]


def _shards(entities: pa.Array) -> np.ndarray:
    return np.array([zlib.crc32(name) % _SHARDS for name in entities.cast(pa.binary()).to_pylist()], np.int64)
