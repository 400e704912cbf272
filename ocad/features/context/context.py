"""Each row measured against its entity's habits and its recent past."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, TypeVar, cast

import numpy as np
import pyarrow as pa

from ocad.features.context.habits import Habits, hour_of_week
from ocad.features.feature import Feature, Kind, Tail
from ocad.features.history import Memory, Past, owners_of
from ocad.features.records import Order, Records
from ocad.features.stage import Arrivals, Grain, Reader, RowKind, Stage
from ocad.features.times.calendar import to_local
from ocad.features.times.clock import Clock
from ocad.features.windows import OpenWindows, Windows
from ocad.features.windows.silence import SILENCE
from ocad.features.windows.slow import weighed
from ocad.tables import Chunk, Role
from ocad.tables.facts import Told
from ocad.tables.memory import in_chunks

GAP, HOUR_OF_DAY = "seconds since the last record", "hour of the day"
_RECENT = {RowKind.READING: 12, RowKind.WINDOW: 4}
_WANDERING = 20.0  # how many times its deviation in training such a measure is taken to have
_OF_SLOW_COUNTS = 2 / 3  # as a deviation. An entity has one chance a day to be extreme, and a window's count hundreds
_CELLS_AT_ONCE = 1 << 18
_OF_A_COURSE, _OF_STILLNESS = 0.05, 0.25  # these vary more from day to day than a level does
_LATE = 10  # times the usual gap
_ONE_ROW = 4  # the most deviations that it adds to a level or a spread, so that a spike does not linger in them
_MOST_DEVIATIONS = 1e9
BAND = 3  # deviations
STEP = "step of "
_COURSES = {
    STEP: Tail(1, has_low_side=True, news=_OF_A_COURSE),
    "recent level of ": Tail(0.35, has_low_side=True, news=_OF_A_COURSE),
    "recent spread of ": Tail(0.5, news=_OF_A_COURSE),
}

Inner = TypeVar("Inner", bound=Order | OpenWindows)
Band = tuple[np.ndarray, np.ndarray]
"""The lowest and the highest values that are normal."""


class Observed(NamedTuple):
    """All arrays are (rows, measures)."""

    values: np.ndarray
    previous: np.ndarray
    recent: np.ndarray
    """The last value and the mean of the last ones, or NaN where there are none."""
    still: np.ndarray
    """How many rows on end have had the value of the one before them."""


class Course(NamedTuple):
    """How a measure has moved over an entity's last rows."""

    level: np.ndarray
    """The mean of the last distances."""
    step: np.ndarray
    spread: np.ndarray
    """The last step and the root mean square of the last ones, in usual steps."""


@dataclass
class Histories(Generic[Inner]):
    inner: Inner
    memories: dict[str, Memory] = field(default_factory=dict)


class Judged(NamedTuple):
    """One feature of some rows."""

    name: str
    values: np.ndarray
    told: Told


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
    kind: Literal["context"] = "context"

    @property
    def grain(self) -> Grain:
        return self.inner.grain

    @property
    def slow_counts(self) -> list[str]:
        return [name for name, feature in self.inner.features.items() if feature.kind is Kind.SLOW_COUNT]

    @cached_property
    def features(self) -> dict[str, Feature]:
        return {**self.inner.features, **{feature.name: feature for feature in self._own_features()}}

    def _own_features(self) -> Iterator[Feature]:
        def made_of(measure: str, name: str, kind: Kind, tail: Tail) -> Feature:
            return Feature(name, self.inner.feature(measure).column, kind, measure=measure, tail=tail)

        for name in self.levels:
            yield made_of(name, against_usual(name), Kind.DEVIATION, Tail(1, has_low_side=True))
        for name in self.counts:
            yield made_of(name, against_usual(name), Kind.DEVIATION, Tail(1, news=_OF_A_COURSE if name == GAP else 1))
        for name in self.watched:
            for prefix, tail in _COURSES.items():
                yield made_of(name, prefix + name, Kind.COURSE, tail)
            yield made_of(name, self._stillness(name), Kind.COURSE, Tail(0.3, news=_OF_STILLNESS, is_settled=True))
        if any(self.habits.activity):
            yield Feature(HOUR_OF_DAY, HOUR_OF_DAY, Kind.HOUR, tail=Tail(0.4))
        for name in self.slow_counts:
            yield made_of(name, against_usual(name), Kind.DEVIATION, Tail(_OF_SLOW_COUNTS, is_settled=True))
        if silence := self.inner.features.get(SILENCE):
            yield replace(silence, tail=Tail(0.03, is_settled=True))

    @cached_property
    def roles(self) -> dict[str, Role]:
        measures = {name: Role.MEASURE for name in (*self.levels, *self.counts, *self.slow_counts) if name != GAP}
        return {**self.inner.roles, **measures, **{feature.name: Role.NUMBER for feature in self._own_features()}}

    def without_context(self) -> Stage:
        return self.inner

    def arrivals(self, state: Histories[Any]) -> Arrivals:
        return self.inner.arrivals(state.inner)

    def describing(self) -> Stage:
        return replace(self, inner=cast("Records | Windows", self.inner.describing()), describes=True)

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
        return to_local(rows.facts.times, self.inner.clock.zone if self.inner.clock else None)

    def _stillness(self, level: str) -> str:
        return f"{self.grain.noun} with {level} unchanged"

    def _in_context(self, state: Histories[Any], chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for rows in self.pieces(chunks):
            with np.errstate(over="ignore", invalid="ignore"):
                judged = list(self._judged(state, rows))
            told = {self.features[each.name].title: each.told for each in judged}
            yield rows.with_columns({each.name: each.values for each in judged}).with_facts(told=told)

    def observe(self, rows: Chunk, past: Past) -> Observed:
        """The levels, and then the logarithms of the counts."""
        columns = [rows.numbers(name, unit=self.inner.feature(name).unit) for name in self.levels]
        for name in self.counts:
            counts = np.asarray(rows.facts.gap) if name == GAP else rows.numbers(name)
            columns.append(np.log1p(counts.clip(min=0)))
        values = np.array(columns).reshape(len(columns), len(rows)).T
        return _observed(past, values, len(self.levels), _RECENT[self.grain.kind])

    def _judged(self, state: Histories[Any], rows: Chunk) -> Iterator[Judged]:
        owners, habits = owners_of(rows, self.grain.entity), self.habits
        past = Past({} if rows.facts.are_early else state.memories, owners)
        who, hours = habits.positions(owners), hour_of_week(self.local_times(rows))
        seen = self.observe(rows, past)
        habitual, local = self._habitual(seen, who, hours), habits.of("local_deviation", who)
        usual, deviation = _expected(seen, *habitual, local)
        distances = ((seen.values - usual) / deviation).round(9)
        is_total = habits.of("is_total", who) > 0
        before = np.where(is_total, seen.previous, 0)  # a running total is told by its rise
        values, usual = seen.values - before, usual - before
        for at, name in enumerate(self.levels):
            band = self._band(habitual[0][:, at] - before[:, at], habitual[1][:, at])
            if band and local[:, at].any():
                band = _around_recent(band, seen.recent[:, at] - before[:, at], local[:, at])
            told = _told(values[:, at], usual[:, at], _names("", name, is_total[:, at]), band)
            yield Judged(against_usual(name), distances[:, at], told)
        for position, name in enumerate(self.counts, len(self.levels)):
            logs, usual_logs, distance = seen.values[:, position], usual[:, position], distances[:, position]
            distance = np.trunc(2 * distance) / 2  # or the same small count would be a new value for each entity
            if name == GAP:  # a reading or two that are missing or repeated are no news
                distance = np.where(logs - usual_logs > np.log(_LATE), distance, 0)
            counts, usual_counts = np.expm1(logs).round(6), np.expm1(usual_logs).clip(min=0).round(1)
            band = self._band(usual_logs, deviation[:, position], is_count=True)
            yield Judged(against_usual(name), distance, _told(counts, usual_counts, band=band))
        for name, peak, spread in zip(self.slow_counts, habits.peak_table[who].T, habits.peak_deviations, strict=True):
            counts, before = rows.numbers(name), rows.facts.before[name].fill_null(0).to_numpy()
            distance = weighed(((np.log1p(counts) - peak) / spread).clip(min=0).round(9), counts, before)
            band = self._band(peak, spread, is_count=True)
            yield Judged(against_usual(name), distance, _told(counts, np.expm1(peak).round(1), band=band))
        if self.watched:
            watched = [self.levels.index(name) for name in self.watched]
            parts = (each[:, watched] for each in (distances, usual, deviation, seen.still))
            yield from self._of_courses(past, who, watched, *parts)
        if any(habits.activity):
            first_usual_hours = habits.rarities.argmin(axis=1) % 24
            yield Judged(HOUR_OF_DAY, habits.rarities[who, hours], _told(hours % 24, first_usual_hours[who]))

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
    ) -> Iterator[Judged]:
        fields = ("step", "local_deviation", "longest_still", "is_total")
        steps, local, longest, is_total = (self.habits.of(each, who)[:, watched] for each in fields)
        found = _course(past, distances, steps, _RECENT[self.grain.kind])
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
            for prefix, (values, shown, normal) in zip(_COURSES, courses, strict=True):
                yield Judged(prefix + name, values, _told(shown, normal, _names(prefix, name, is_total[:, at])))
            yield Judged(self._stillness(name), stillness[:, at], _told(still[:, at], none))


def against_usual(measure: str) -> str:
    """The name of its deviation."""
    return f"{measure} against usual"


def clock_of(stage: Stage) -> Clock | None:
    inner = stage.without_context()
    return inner.clock if isinstance(inner, Records | Windows) else None


def _observed(past: Past, values: np.ndarray, levels: int, depth: int) -> Observed:
    """Only the first `levels` of the measures are followed."""
    previous, recent, still = np.full(values.shape, np.nan), np.full(values.shape, np.nan), np.zeros(values.shape)
    if levels:
        finite = np.where(np.isfinite(values[:, :levels]), values[:, :levels], np.nan)
        before = past.before("values", finite, depth)
        for earlier in before.transpose(1, 0, 2):  # so that a missing reading leaves the last one in place
            previous[:, :levels] = np.where(np.isnan(earlier), previous[:, :levels], earlier)
        known = np.count_nonzero(~np.isnan(before), axis=1)
        recent[:, :levels] = np.where(known, np.nansum(before, axis=1) / known.clip(1), np.nan)
        # A mean of equal values can differ from them in the last bit.
        still[:, :levels] = past.streaks("still", np.isclose(finite, previous[:, :levels], rtol=1e-13, atol=0))
    return Observed(values, previous, recent, still)


def _course(past: Past, distances: np.ndarray, usual_steps: np.ndarray, depth: int) -> Course:
    """Of the distances from the usual. Rows that an entity has not had yet, and missing readings, count as usual."""
    known = np.where(np.isfinite(distances), distances.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS), np.nan)
    recent = np.concatenate([past.before("distances", known, depth), known[:, None]], axis=1)
    steps = np.diff(recent, axis=1) / usual_steps[:, None]
    level = np.nansum(recent[:, 1:].clip(-_ONE_ROW, _ONE_ROW), axis=1) / depth
    spread = np.sqrt(np.nan_to_num(steps.clip(-_ONE_ROW, _ONE_ROW) ** 2, nan=1).mean(axis=1))
    return Course(level.round(9), np.nan_to_num(steps[:, -1]).round(9), spread.round(9))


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


def _told(value: np.ndarray, usual: np.ndarray, name: pa.Array | None = None, band: Band | None = None) -> Told:
    told = Told(pa.array(value, pa.float64()), pa.array(usual, pa.float64()), name)
    return replace(told, low=pa.array(band[0]), high=pa.array(band[1])) if band else told


def _names(prefix: str, level: str, is_total: np.ndarray) -> pa.Array:
    names = pa.array([prefix + level, f"{prefix}rise in {level}"])
    return pa.DictionaryArray.from_arrays(is_total.astype(np.int8), names)
