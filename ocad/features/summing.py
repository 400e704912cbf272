"""What a log's windows are, and how the records of some whole ones become their rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.features.calendar import from_local, to_local
from ocad.features.descriptions import described
from ocad.features.digests import Digests, is_digest
from ocad.features.groups import Groups
from ocad.features.memory import hashes
from ocad.features.packets import PacketHeaders
from ocad.features.silence import SILENCE
from ocad.features.slow import SlowCounts, Tallies, WindowBatch
from ocad.features.stage import Keys, Reader, Stage
from ocad.features.summaries import MEAN_GAP, RECORDS, REGULARITY, ColumnSummary, lack_usual_amounts, rhythm, summed_up
from ocad.features.times import HOUR, Clock, time_text
from ocad.tables import Chunk, Role
from ocad.tables.names import match_columns, match_keys

WINDOW_START = "window_start"
SHARDS = 64  # of a window's entities, so that not even one window's records need to be in memory together


@dataclass(frozen=True)
class Summing(Stage):
    """The settings of `Windows`, and all of it that does not depend on when records come."""

    entity: tuple[str, ...]
    length: int | None
    """In microseconds. Windows start at its multiples. Without it, an entity's records all make one row."""
    clock: Clock | None
    summaries: tuple[ColumnSummary, ...]
    layout: tuple[str, ...]
    is_steady: bool = False
    """Whether records come at a fixed pace, so that their number shows only where the input starts and ends."""
    slow: SlowCounts | None = None
    expected: tuple[str, ...] = ()
    """The entities that get a row for a window without records too."""
    trained_records: int = 0
    """How many there were, if an entity's counts are taken over the whole input."""
    lateness: int = 0
    """The microseconds after which nearly all training records had been written."""
    describes: bool = False
    fingerprint_prefix: str = ""
    """That of its rows before names in these settings were hidden, if any were."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """An entity is written as a list only if it has several columns."""
        entity = [stored["entity"]] if isinstance(stored["entity"], str) else stored["entity"] or []
        parts = {
            "entity": tuple(entity),
            "clock": Clock(**stored["clock"]) if stored["clock"] else None,
            "summaries": tuple(map(ColumnSummary.from_json, stored["summaries"])),
            "layout": tuple(stored["layout"]),
            "slow": SlowCounts.from_json(stored["slow"]) if stored.get("slow") else None,
            "expected": tuple(stored.get("expected", ())),
        }
        return cls(**{**stored, **parts})

    @property
    def keys(self) -> Keys:
        return Keys(RECORDS, self.entity, self.length, is_timed=self.length is not None)

    @property
    def slow_counts(self) -> list[str]:
        return self.slow.names if self.slow else []

    def are_expected(self, owners: pa.Array) -> np.ndarray:
        return np.asarray(pc.is_in(self._digests.all_as_stored(owners), pa.array(self.expected, pa.string())), bool)

    def expected_but_not_in(self, heard: pa.Array) -> list[str]:
        """Their names, for a message."""
        names = set(self._digests.all_as_stored(heard).to_pylist())
        missing = [name for name in self.expected if name not in names]
        named = [name.replace("\0", ", ") for name in missing if not is_digest(name)]
        unnamed = len(missing) - len(named)
        return [*named, f"{unnamed:,} unnamed {'entity' if unnamed == 1 else 'entities'}"] if unnamed else named

    @cached_property
    def _digests(self) -> Digests:
        return Digests(self.expected)

    def before_summing(self) -> Stage:
        return PacketHeaders()

    def is_count(self, feature: str) -> bool:
        return feature not in (MEAN_GAP, REGULARITY) and all(feature not in each.measures for each in self.summaries)

    def column_of(self, feature: str) -> str:
        if self.slow and feature in self.slow.names:
            return self.slow.column_of(feature)
        shared = [each.column for each in self.summaries if feature in each.measures]
        named = [each.column for each in self.summaries if feature.endswith(f" {each.column}")]
        return max(shared or named, key=len, default=feature)

    def reader(self, encoder: Reader) -> Reader:
        return self

    @cached_property
    def names(self) -> list[str]:
        times = self.clock.columns if self.clock else []
        return [*self.entity, *times, *(summary.column for summary in self.summaries)]

    @property
    def units(self) -> dict[str, str]:
        return {summary.column: summary.unit for summary in self.summaries if summary.is_numeric}

    def match(self, chunk: Chunk) -> dict[str, str]:
        """In JSON, a key that has not come yet is a gap."""
        if chunk.sparse:
            return {name: name for name in self.names} | match_keys(chunk, self.layout)
        return match_columns(chunk, self.names, self.layout)

    def plain_numbers(self, header: Chunk) -> list[str]:
        names = [name for name, unit in self.units.items() if not unit]
        if self.clock and not self.clock.format and header.declared.get(self.clock.column) is Role.TIME:
            names.append(self.clock.column)  # as Zeek writes Unix time
        return names

    @property
    def _zone(self) -> str | None:
        """Windows of over an hour follow the local day. Shorter ones must keep the repeated hour apart."""
        return self.clock.zone if self.clock and self.length and self.length > HOUR else None

    def _keys_of(self, owners: pa.Array, windows: np.ndarray) -> tuple[dict[str, Any], dict[str, pa.Array]]:
        """The columns and the facts that say whose windows these are, and when."""
        cells = pc.split_pattern(owners, "\0", max_splits=max(len(self.entity) - 1, 0))
        columns = {name: pc.list_element(cells, position) for position, name in enumerate(self.entity)}
        starts = from_local(windows * (self.length or 0), self._zone)
        if self.length:
            columns[WINDOW_START] = time_text(starts, self.length)
        return columns, {"start": pa.array(starts), "window": pa.array(windows)}

    def _summed_up(self, records: pa.Table, sources: list[str], tallies: Tallies) -> Chunk:
        groups, windows, owners = Groups.of(records["key"].to_numpy() // SHARDS, records["entity"])
        columns, facts = self._keys_of(owners, windows)
        roles = {name: Role.IDENTIFIER if name in self.entity else Role.TIME for name in columns}
        facts |= groups.places(records, sources)
        if "mark" in records.column_names:
            facts["mark"] = pa.array(groups.aggregate(records, [("mark", "max")])["mark", "max"])
        for name, values in self._features(tallies, records, groups, owners, facts["start"].to_numpy()):
            if isinstance(values, np.ndarray):
                columns[name], roles[name] = values.astype(float), Role.NUMBER
            else:
                facts[name] = values
        if self.describes:
            facts |= described(self.summaries, records, groups, sources)
        if self.is_steady:
            roles[RECORDS] = Role.CONTEXT
        batch = pa.record_batch(columns)
        return Chunk(batch, "the table of windows", np.arange(len(batch)), "window", declared=roles, facts=facts)

    def _features(
        self, tallies: Tallies, records: pa.Table, groups: Groups, owners: pa.Array, starts: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray | pa.Array]]:
        yield RECORDS, groups.sizes
        texts = yield from summed_up(self.summaries, records, groups)
        if self.clock:
            times = records["time"].to_numpy()
            yield from rhythm(times, groups, self.is_steady).items()
            if self.slow:
                is_empty = lack_usual_amounts(self.summaries, records)
                hours = np.maximum.accumulate(to_local(starts, self.clock.zone) // HOUR)
                batch = WindowBatch(groups, hashes(owners), hours, texts, int(starts.min()), times, is_empty)
                yield from self.slow.features(tallies, batch)
        if self.expected:
            yield SILENCE, np.zeros(len(starts))
