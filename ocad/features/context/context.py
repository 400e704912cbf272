"""A stage that adds columns to the rows of another, by what it knows of each entity and by their earlier rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np

from ocad.features.context.habits import Entities
from ocad.features.feature import Feature, Kind
from ocad.features.history import Memory, Roster
from ocad.features.records import Order, Records
from ocad.features.stage import Arrivals, Grain, Reader, Stage
from ocad.features.times.calendar import to_local
from ocad.features.times.clock import Clock
from ocad.features.windows import OpenWindows, Windows
from ocad.tables import Chunk, Role
from ocad.tables.memory import in_chunks

GAP, HOUR_OF_DAY = "seconds since the last record", "hour of the day"
_CELLS_AT_ONCE = 1 << 18

Inner = TypeVar("Inner", bound=Order | OpenWindows | None)


@dataclass
class Deadlines:
    """When the entities that come regularly were last heard. Times are in seconds, without the gaps between files."""

    names: dict[int, str] = field(default_factory=dict)
    heard: np.ndarray = field(default_factory=lambda: np.empty(0))
    is_missed: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    """All three go by an entity's position among the habits. One that has not been heard has NaN."""
    clock: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The first record's time, the previous one's, the stream's, and the most that records have lagged behind it."""
    latest: Chunk | None = None
    """The record with the latest time, and nothing in its other cells."""


@dataclass
class Histories(Generic[Inner]):
    inner: Inner
    memories: dict[str, Memory] = field(default_factory=dict)
    """What each entity's last rows were. The other fields follow from the habits too."""
    roster: Roster = field(default_factory=Roster)
    calendars: dict[str, np.ndarray] = field(default_factory=dict)
    deadlines: Deadlines = field(default_factory=Deadlines)


@dataclass(frozen=True)
class ContextStage(Stage):
    """A subclass gives `_own_features` and `_in_context`."""

    inner: Records | Windows
    levels: tuple[str, ...]
    counts: tuple[str, ...]
    """The measures. A count spans orders of magnitude, and is odd only if it is high."""
    watched: tuple[str, ...]
    """The levels whose course is followed. Of a window's mean, lowest and highest, that is the mean."""
    habits: Entities
    describes: bool = False

    @property
    def grain(self) -> Grain:
        return self.inner.grain

    @cached_property
    def slow_counts(self) -> list[str]:
        return [name for name, feature in self.inner.features.items() if feature.kind is Kind.SLOW_COUNT]

    @cached_property
    def features(self) -> dict[str, Feature]:
        return {**self.inner.features, **{feature.name: feature for feature in self._own_features()}}

    def _own_features(self) -> Iterator[Feature]:
        raise NotImplementedError

    @cached_property
    def roles(self) -> dict[str, Role]:
        measures = {name: Role.MEASURE for name in (*self.levels, *self.counts, *self.slow_counts) if name != GAP}
        return {**self.inner.roles, **measures, **{feature.name: Role.NUMBER for feature in self._own_features()}}

    def without_context(self) -> Stage:
        return self.inner

    def arrivals(self, state: Histories[Any]) -> Arrivals:
        return self.inner.arrivals(state.inner)

    def describing(self) -> Self:
        return replace(self, inner=cast("Records | Windows", self.inner.describing()), describes=True)

    def listing(self) -> Self:
        return replace(self, inner=self.inner.listing())

    def before_summing(self) -> Stage:
        return self.inner.before_summing()

    def reader(self, encoder: Reader) -> Reader:
        return self.inner

    def start(self, wait: int | None = None) -> Histories[Any]:
        return Histories(self.inner.start(wait))

    def push(self, state: Histories[Any], records: Chunk) -> Iterator[Chunk]:
        return self._in_pieces(state, self.inner.push(state.inner, records))

    def pause(self, state: Histories[Any]) -> Iterator[Chunk]:
        return self._in_pieces(state, self.inner.pause(state.inner))

    def flush(self, state: Histories[Any]) -> Iterator[Chunk]:
        return self._in_pieces(state, self.inner.flush(state.inner))

    def _in_pieces(self, state: Histories[Any], chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            for rows in in_chunks(chunk, max(_CELLS_AT_ONCE // (len(self.levels) + len(self.counts) + 1), 1)):
                with np.errstate(over="ignore", invalid="ignore"):
                    piece = self._in_context(state, rows)
                yield piece

    def _in_context(self, state: Histories[Any], rows: Chunk) -> Chunk:
        raise NotImplementedError

    def accidents(self, rows: Chunk) -> np.ndarray:
        """Which of its training rows are no more normal than the `suspects`, for another reason."""
        return np.zeros(len(rows), bool)

    def local_times(self, rows: Chunk) -> np.ndarray:
        return to_local(rows.facts.times, self.inner.clock.zone if self.inner.clock else None)

    def stillness(self, level: str) -> str:
        return f"{self.grain.noun} with {level} unchanged"


def against_usual(measure: str) -> str:
    """The name of its surprise."""
    return f"{measure} against usual"


def clock_of(stage: Stage) -> Clock | None:
    inner = stage.without_context()
    return inner.clock if isinstance(inner, Records | Windows) else None
