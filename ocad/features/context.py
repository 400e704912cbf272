"""Each row measured against its entity's habits and its recent past."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np
import pyarrow as pa

from ocad.features.calendar import to_local
from ocad.features.course import Observed, course, observed
from ocad.features.habits import Habits, hour_of_week
from ocad.features.memory import Memory, Past, owners_of
from ocad.features.records import Order, Records
from ocad.features.silence import SILENCE
from ocad.features.slow import before_of, weighed
from ocad.features.stage import EARLY, Arrivals, Keys, Reader, Stage, Tail, told
from ocad.features.times import Clock
from ocad.features.windows import OpenWindows, Windows
from ocad.tables import Chunk, Role
from ocad.tables.memory import in_chunks

AGAINST_USUAL = " against usual"
GAP, HOUR_OF_DAY = "seconds since the last record", "hour of the day"
_RECENT = {"rows": 12, "windows": 4}
_WANDERING = 20.0  # how many times its deviation in training such a measure is taken to have
_OF_SLOW_COUNTS = 2 / 3  # as a deviation. An entity has one chance a day to be extreme, and a window's count hundreds
_CELLS_AT_ONCE = 1 << 18
_OF_A_COURSE, _OF_STILLNESS = 0.05, 0.25  # these vary more from day to day than a level does
_LATE = 10  # times the usual gap
BAND = 3  # deviations
_OF_COURSES = ("step of ", "recent level of ", "recent spread of ")

Inner = TypeVar("Inner", bound=Order | OpenWindows)
Band = tuple[np.ndarray, np.ndarray]
"""The lowest and the highest values that are normal."""


@dataclass
class Histories(Generic[Inner]):
    inner: Inner
    memories: dict[str, Memory] = field(default_factory=dict)


class Feature(NamedTuple):
    name: str
    values: np.ndarray
    shown: np.ndarray
    usual: np.ndarray
    """These two are for reasons."""
    reason: pa.Array | None = None
    """What they call it in each row, if not by its name."""
    band: Band | None = None


@dataclass(frozen=True)
class Context(Stage):
    """It adds columns to the rows of `inner`, which all depend on earlier rows alone."""

    inner: Records | Windows
    levels: tuple[str, ...]
    counts: tuple[str, ...]
    """The measures. A count spans orders of magnitude, and is odd only if it is high."""
    watched: tuple[str, ...]
    """The levels whose course is followed. Of a window's mean, lowest and highest, that is the mean."""
    habits: Habits
    describes: bool = False

    @property
    def keys(self) -> Keys:
        return self.inner.keys

    @cached_property
    def tails(self) -> dict[str, Tail]:
        tails = {name + AGAINST_USUAL: Tail(1, has_low_side=True) for name in self.levels}
        tails |= {name + AGAINST_USUAL: Tail(1, news=_OF_A_COURSE if name == GAP else 1) for name in self.counts}
        for name in self.watched:
            tails[f"step of {name}"] = Tail(1, has_low_side=True, news=_OF_A_COURSE)
            tails[f"recent level of {name}"] = Tail(0.35, has_low_side=True, news=_OF_A_COURSE)
            tails[f"recent spread of {name}"] = Tail(0.5, news=_OF_A_COURSE)
            tails[self._stillness(name)] = Tail(0.3, news=_OF_STILLNESS, is_settled=True)
        if any(self.habits.activity):
            tails[HOUR_OF_DAY] = Tail(0.4)
        tails |= {name + AGAINST_USUAL: Tail(_OF_SLOW_COUNTS, is_settled=True) for name in self.slow_counts}
        if isinstance(self.inner, Windows) and self.inner.expected:
            tails[SILENCE] = Tail(0.03, is_settled=True)
        return tails

    @property
    def slow_counts(self) -> list[str]:
        return self.inner.slow_counts

    @cached_property
    def roles(self) -> dict[str, Role]:
        measures = {name: Role.MEASURE for name in (*self.levels, *self.counts, *self.slow_counts) if name != GAP}
        return {**self.inner.roles, **measures, **dict.fromkeys(self.tails, Role.NUMBER)}

    def without_context(self) -> Stage:
        return self.inner

    def is_of_the_past(self, feature: str) -> bool:
        return feature in self.tails or feature in self.slow_counts

    def arrivals(self, state: Histories[Any]) -> Arrivals:
        return self.inner.arrivals(state.inner)

    def describing(self) -> Stage:
        return replace(self, inner=cast("Records | Windows", self.inner.describing()), describes=True)

    def measure_of(self, feature: str) -> str:
        for name in self.watched:
            if feature in (self._stillness(name), *(prefix + name for prefix in _OF_COURSES)):
                return name
        return feature.removesuffix(AGAINST_USUAL)

    def column_of(self, feature: str) -> str:
        return self.inner.column_of(self.measure_of(feature))

    def before_summing(self) -> Stage:
        return self.inner.before_summing()

    def reader(self, encoder: Reader) -> Reader:
        return self.inner

    def start(self, wait: int | None = None) -> Histories[Any]:
        return Histories(self.inner.start(wait))

    def push(self, state: Histories[Any], records: Chunk) -> Iterator[Chunk]:
        return self._in_context(state, self.inner.push(state.inner, records))

    def pause(self, state: Histories[Any]) -> Iterator[Chunk]:
        return self._in_context(state, self.inner.pause(state.inner))

    def flush(self, state: Histories[Any]) -> Iterator[Chunk]:
        return self._in_context(state, self.inner.flush(state.inner))

    def pieces(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            yield from in_chunks(chunk, max(_CELLS_AT_ONCE // (len(self.levels) + len(self.counts) + 1), 1))

    def local_times(self, rows: Chunk) -> np.ndarray:
        return to_local(rows.facts["start"].to_numpy(), self.inner.clock.zone if self.inner.clock else None)

    def _stillness(self, level: str) -> str:
        return f"{self.keys.noun} with {level} unchanged"

    def _in_context(self, state: Histories[Any], chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for rows in self.pieces(chunks):
            columns, facts = {}, {}
            with np.errstate(over="ignore", invalid="ignore"):
                for feature in self._features(state, rows):
                    columns[feature.name] = feature.values
                    facts[told(feature.name).value] = pa.array(feature.shown, pa.float64())
                    facts[told(feature.name).usual] = pa.array(feature.usual, pa.float64())
                    if feature.reason is not None:
                        facts[told(feature.name).reason] = feature.reason
                    if feature.band:
                        facts[told(feature.name).low], facts[told(feature.name).high] = map(pa.array, feature.band)
            yield rows.with_columns(columns, facts)

    def observe(self, rows: Chunk, past: Past) -> Observed:
        """The levels, and then the logarithms of the counts."""
        units = {} if self.keys.count else self.inner.units
        columns = [rows.numbers(name, unit=units.get(name, "")) for name in self.levels]
        for name in self.counts:
            counts = rows.facts["gap"].to_numpy() if name == GAP else rows.numbers(name)
            columns.append(np.log1p(counts.clip(min=0)))
        values = np.array(columns).reshape(len(columns), len(rows)).T
        return observed(past, values, len(self.levels), _RECENT[self.keys.noun])

    def _features(self, state: Histories[Any], rows: Chunk) -> Iterator[Feature]:
        owners, habits = owners_of(rows, self.keys.entity), self.habits
        past = Past({} if EARLY in rows.facts else state.memories, owners)
        who, hours = habits.positions(owners), hour_of_week(self.local_times(rows))
        seen = self.observe(rows, past)
        habitual, local = self._habitual(seen, who, hours), habits.of("local_deviation", who)
        usual, deviation = _expected(seen, *habitual, local)
        distances = ((seen.values - usual) / deviation).round(9)
        is_total = habits.of("is_total", who) > 0
        before = np.where(is_total, seen.previous, 0)  # a running total is told by its rise
        values, usual = seen.values - before, usual - before
        for at, name in enumerate(self.levels):
            reason = _reasons("", name, is_total[:, at])
            band = self._band(habitual[0][:, at] - before[:, at], habitual[1][:, at])
            if band and local[:, at].any():
                band = _around_recent(band, seen.recent[:, at] - before[:, at], local[:, at])
            yield Feature(name + AGAINST_USUAL, distances[:, at], values[:, at], usual[:, at], reason, band)
        for position, name in enumerate(self.counts, len(self.levels)):
            logs, usual_logs, distance = seen.values[:, position], usual[:, position], distances[:, position]
            distance = np.trunc(2 * distance) / 2  # or the same small count would be a new value for each entity
            if name == GAP:  # a reading or two that are missing or repeated are no news
                distance = np.where(logs - usual_logs > np.log(_LATE), distance, 0)
            counts, usual_counts = np.expm1(logs).round(6), np.expm1(usual_logs).clip(min=0).round(1)
            band = self._band(usual_logs, deviation[:, position], is_count=True)
            yield Feature(name + AGAINST_USUAL, distance, counts, usual_counts, band=band)
        for name, peak, spread in zip(self.slow_counts, habits.peak_table[who].T, habits.peak_deviations, strict=True):
            counts, before = rows.numbers(name), rows.facts[before_of(name)].fill_null(0).to_numpy()
            distance = weighed(((np.log1p(counts) - peak) / spread).clip(min=0).round(9), counts, before)
            band = self._band(peak, spread, is_count=True)
            yield Feature(name + AGAINST_USUAL, distance, counts, np.expm1(peak).round(1), band=band)
        if self.watched:
            watched = [self.levels.index(name) for name in self.watched]
            parts = (each[:, watched] for each in (distances, usual, deviation, seen.still))
            yield from self._of_courses(past, who, watched, *parts)
        if any(habits.activity):
            first_usual_hours = habits.rarities.argmin(axis=1) % 24
            yield Feature(HOUR_OF_DAY, habits.rarities[who, hours], hours % 24, first_usual_hours[who])

    def _band(self, usual: np.ndarray, deviation: Any, is_count: bool = False) -> Band | None:
        """A count is given as its logarithm, and is never too low."""
        if not self.describes:
            return None
        low, high = usual - BAND * deviation, usual + BAND * deviation
        return (np.zeros(len(usual)), np.expm1(high)) if is_count else (low, high)

    def _habitual(self, seen: Observed, who: np.ndarray, hours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The usual value of each measure, and its deviation. One that needs a past is as usual in a first row."""
        usual, deviation = self.habits.centres(who, hours), self.habits.of("deviation", who)
        after_step = np.where(np.isnan(seen.previous), seen.values, seen.previous + usual)
        usual = np.where(self.habits.of("is_total", who), after_step, usual)
        return usual, np.where(self.habits.of("local_deviation", who), _WANDERING * deviation, deviation)

    def _of_courses(
        self,
        past: Past,
        who: np.ndarray,
        watched: list[int],
        distances: np.ndarray,
        usual: np.ndarray,
        deviation: np.ndarray,
        still: np.ndarray,
    ) -> Iterator[Feature]:
        fields = ("step", "local_deviation", "longest_still", "is_total")
        steps, local, longest, is_total = (self.habits.of(each, who)[:, watched] for each in fields)
        found = course(past, distances, steps, _RECENT[self.keys.noun])
        usual_steps, none = steps * deviation, np.zeros(len(who))
        levels = np.where(local, 0, found.level)  # a measure that wanders is never at its usual level for long
        stillness = np.where(still > longest, still, 0) / np.where(longest, longest, np.inf)
        for at, name in enumerate(self.watched):
            level, step, spread, usual_step = levels[:, at], found.step[:, at], found.spread[:, at], usual_steps[:, at]
            courses = (
                (step, step * usual_step, none),
                (level, usual[:, at] + level * deviation[:, at], usual[:, at]),
                (spread, spread * usual_step, usual_step),
            )
            for prefix, arrays in zip(_OF_COURSES, courses, strict=True):
                yield Feature(prefix + name, *arrays, _reasons(prefix, name, is_total[:, at]))
            yield Feature(self._stillness(name), stillness[:, at], still[:, at], none)


def clock_of(stage: Stage) -> Clock | None:
    inner = stage.without_context()
    return inner.clock if isinstance(inner, Records | Windows) else None


def _expected(
    seen: Observed, usual: np.ndarray, deviation: np.ndarray, local: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A measure that wanders is judged by its recent level and its `local` deviation, unless it has gone very far."""
    is_local = (local > 0) & (np.abs(seen.values - seen.recent) * deviation > np.abs(seen.values - usual) * local)
    return np.where(is_local, seen.recent, usual), np.where(is_local, local, deviation)


def _around_recent(band: Band, recent: np.ndarray, local: np.ndarray) -> Band:
    """The part of the band that a measure which wanders can reach from its recent level."""
    low, high = (np.where(local > 0, recent + side * BAND * local, side * np.inf).clip(*band) for side in (-1, 1))
    return low, high


def _reasons(prefix: str, level: str, is_total: np.ndarray) -> pa.Array:
    names = pa.array([prefix + level, f"{prefix}rise in {level}"])
    return pa.DictionaryArray.from_arrays(is_total.astype(np.int8), names)
