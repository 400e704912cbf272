"""The context of detector formats 4 to 6, frozen: fixed habits, and five features for each level. It only scores."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ocad.features.context import context
from ocad.features.context.context import GAP, HOUR_OF_DAY, Histories, against_usual
from ocad.features.context.habits import Entities
from ocad.features.context.seasons import hour_of_week
from ocad.features.feature import Feature, Kind, Tail
from ocad.features.history import Past, owners_of
from ocad.features.stage import RowKind
from ocad.features.windows.silence import SILENCE
from ocad.features.windows.slow import weighed
from ocad.tables import Chunk
from ocad.tables.facts import Told

_RECENT = {RowKind.READING: 12, RowKind.WINDOW: 4}
_WANDERING = 20.0  # how many times its deviation in training such a measure is taken to have
_LATE = 10  # times the usual gap
_ONE_ROW = 4  # the most deviations that it adds to a level or a spread, so that a spike does not linger in them
_MOST_DEVIATIONS = 1e9
_BAND, _SUSPECT, _OUTAGE, _WILD = 3, 7.5, 4, 50  # deviations
_STEP = "step of "
_COURSES = {
    _STEP: Tail(3, has_low_side=True),
    "recent level of ": Tail(1, has_low_side=True),
    "recent spread of ": Tail(2),
}
_HOURS = np.arange(168)
_SLOTS = {24: _HOURS % 24, 48: _HOURS % 24 + 24 * (_HOURS >= 5 * 24), 168: _HOURS}
"""By the length of a profile, each hour's place in it: every day alike, weekends apart, or each day its own."""

Band = tuple[np.ndarray, np.ndarray]
"""The lowest and the highest values that are normal."""


class Habit(NamedTuple):
    """Of one entity in one measure. A count's is of its logarithm, and a running total's of its steps."""

    centre: float
    deviation: float
    is_total: bool = False
    local_deviation: float = 0.0
    """From its recent level, if it wanders so slowly that training has not shown its range. Else 0."""
    step: float = 1.0
    """The usual size of a step, in deviations."""
    longest_still: float = 0.0
    """The most rows on end for which it may stay unchanged, or 0 for any number."""
    profile: tuple[float, ...] = ()
    """What each of the `_SLOTS` adds to the centre."""


@dataclass(frozen=True)
class FormerHabits(Entities):
    """Each tuple has an item for each of the `entities`, and a last one for everyone else."""

    habits: tuple[tuple[Habit, ...], ...]
    """One for each measure."""
    activity: tuple[tuple[float, ...], ...]
    """A profile of how rare it is for it to have a row at all."""
    peaks: tuple[tuple[float, ...], ...]
    """The logarithm that each slow count reaches."""
    peak_deviations: tuple[float, ...]
    """These are the same for all."""

    def _in_order(self, order: list[int]) -> Self:
        activity, peaks = (tuple(each[at] for at in order) for each in (self.activity, self.peaks))
        return replace(self, habits=tuple(self.habits[at] for at in order), activity=activity, peaks=peaks)

    def of(self, field: str, positions: np.ndarray) -> np.ndarray:
        """(rows, measures)."""
        return np.asarray(self._numbers[Habit._fields.index(field)][positions])

    def centres(self, positions: np.ndarray, hours: np.ndarray) -> np.ndarray:
        numbers, profiles = self._profiles
        return np.asarray(self.of("centre", positions) + profiles[numbers[positions], hours[:, None]])

    @cached_property
    def rarities(self) -> np.ndarray:
        """(entities, hours of the week)."""
        return np.stack([_for_each_hour(profile) for profile in self.activity])

    @cached_property
    def peak_table(self) -> np.ndarray:
        """(entities, slow counts)."""
        return np.array(self.peaks)

    @cached_property
    def _numbers(self) -> np.ndarray:
        numbers = np.array([[habit[:-1] for habit in own] for own in self.habits], float)
        return numbers.reshape(len(self.habits), -1, len(Habit._fields) - 1).transpose(2, 0, 1)

    @cached_property
    def _profiles(self) -> tuple[np.ndarray, np.ndarray]:
        """Each habit's number among the distinct profiles, and those as (profiles, hours of the week)."""
        distinct: dict[tuple[float, ...], int] = {(): 0}
        numbers = [[distinct.setdefault(habit.profile, len(distinct)) for habit in own] for own in self.habits]
        return np.array(numbers, int), np.stack([_for_each_hour(profile) for profile in distinct])


def _for_each_hour(profile: tuple[float, ...]) -> np.ndarray:
    return np.array(profile)[_SLOTS[len(profile)]] if profile else np.zeros(len(_HOURS))


class FormerObserved(NamedTuple):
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


class FormerJudged(NamedTuple):
    """One feature of some rows."""

    name: str
    values: np.ndarray
    told: Told


@dataclass(frozen=True)
class Context(context.ContextStage):
    """A run folder knows its rows by this class's name too."""

    habits: FormerHabits
    kind: Literal["context"] = "context"

    def _own_features(self) -> Iterator[Feature]:
        def made_of(measure: str, name: str, kind: Kind, tail: Tail) -> Feature:
            return Feature(name, self.inner.feature(measure).column, kind, measure=measure, tail=tail)

        for name in self.levels:
            yield made_of(name, against_usual(name), Kind.DEVIATION, Tail(3, has_low_side=True))
        for name in self.counts:
            yield made_of(name, against_usual(name), Kind.DEVIATION, Tail(3))
        for name in self.watched:
            for prefix, tail in _COURSES.items():
                yield made_of(name, prefix + name, Kind.COURSE, tail)
            yield made_of(name, self.stillness(name), Kind.COURSE, Tail())
        if any(self.habits.activity):
            yield Feature(HOUR_OF_DAY, HOUR_OF_DAY, Kind.HOUR, tail=Tail())
        for name in self.slow_counts:
            yield made_of(name, against_usual(name), Kind.DEVIATION, Tail(2))
        if silence := self.inner.features.get(SILENCE):
            yield replace(silence, tail=Tail(0.1))

    def suspects(self, rows: Chunk) -> np.ndarray:
        habits, is_suspect = self.habits, np.zeros(len(rows), bool)
        for name, peak, deviation in zip(self.slow_counts, habits.peaks[-1], habits.peak_deviations, strict=True):
            is_suspect |= np.log1p(rows.numbers(name)) > peak + _SUSPECT * deviation
        return is_suspect

    def accidents(self, rows: Chunk) -> np.ndarray:
        limits = {against_usual(name): _WILD for name in self.levels} | {_STEP + name: _WILD for name in self.watched}
        if GAP in self.counts:
            limits[against_usual(GAP)] = _OUTAGE
        is_accident = np.zeros(len(rows), bool)
        for name, limit in limits.items():
            is_beyond = np.abs(rows.numbers(name)) > limit
            is_accident |= is_beyond & (is_beyond.sum() <= max(2, len(rows) // 1000))
        return is_accident

    def _in_context(self, state: Histories[Any], rows: Chunk) -> Chunk:
        judged = list(self._judged(state, rows))
        told = {self.features[each.name].title: each.told for each in judged}
        return rows.with_columns({each.name: each.values for each in judged}).with_facts(told=told)

    def _observe(self, rows: Chunk, past: Past) -> FormerObserved:
        """The levels, and then the logarithms of the counts."""
        columns = [rows.numbers(name, unit=self.inner.feature(name).unit) for name in self.levels]
        for name in self.counts:
            counts = np.asarray(rows.facts.gap) if name == GAP else rows.numbers(name)
            columns.append(np.log1p(counts.clip(min=0)))
        values = np.array(columns).reshape(len(columns), len(rows)).T
        return _observed(past, values, len(self.levels), _RECENT[self.grain.kind])

    def _judged(self, state: Histories[Any], rows: Chunk) -> Iterator[FormerJudged]:
        owners, habits = owners_of(rows, self.grain.entity), self.habits
        past = Past({} if rows.facts.are_early else state.memories, owners)
        who, hours = habits.positions(owners), hour_of_week(self.local_times(rows))
        seen = self._observe(rows, past)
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
            yield FormerJudged(against_usual(name), distances[:, at], told)
        for position, name in enumerate(self.counts, len(self.levels)):
            logs, usual_logs, distance = seen.values[:, position], usual[:, position], distances[:, position]
            distance = np.trunc(2 * distance) / 2  # or the same small count would be a new value for each entity
            if name == GAP:  # a reading or two that are missing or repeated are no news
                distance = np.where(logs - usual_logs > np.log(_LATE), distance, 0)
            counts, usual_counts = np.expm1(logs).round(6), np.expm1(usual_logs).clip(min=0).round(1)
            band = self._band(usual_logs, deviation[:, position], is_count=True)
            yield FormerJudged(against_usual(name), distance, _told(counts, usual_counts, band=band))
        for name, peak, spread in zip(self.slow_counts, habits.peak_table[who].T, habits.peak_deviations, strict=True):
            counts, before = rows.numbers(name), rows.facts.before[name].fill_null(0).to_numpy()
            distance = weighed(((np.log1p(counts) - peak) / spread).clip(min=0).round(9), counts, before)
            band = self._band(peak, spread, is_count=True)
            yield FormerJudged(against_usual(name), distance, _told(counts, np.expm1(peak).round(1), band=band))
        if self.watched:
            watched = [self.levels.index(name) for name in self.watched]
            parts = (each[:, watched] for each in (distances, usual, deviation, seen.still))
            yield from self._of_courses(past, who, watched, *parts)
        if any(habits.activity):
            first_usual_hours = habits.rarities.argmin(axis=1) % 24
            yield FormerJudged(HOUR_OF_DAY, habits.rarities[who, hours], _told(hours % 24, first_usual_hours[who]))

    def _band(self, usual: np.ndarray, deviation: Any, is_count: bool = False) -> Band | None:
        """A count is given as its logarithm, and is never too low."""
        if not self.describes:
            return None
        low, high = usual - _BAND * deviation, usual + _BAND * deviation
        return (np.zeros(len(usual)), np.expm1(high)) if is_count else (low, high)

    def _habitual(self, seen: FormerObserved, who: np.ndarray, hours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
    ) -> Iterator[FormerJudged]:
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
                yield FormerJudged(prefix + name, values, _told(shown, normal, _names(prefix, name, is_total[:, at])))
            yield FormerJudged(self.stillness(name), stillness[:, at], _told(still[:, at], none))


def _observed(past: Past, values: np.ndarray, levels: int, depth: int) -> FormerObserved:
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
    return FormerObserved(values, previous, recent, still)


def _course(past: Past, distances: np.ndarray, usual_steps: np.ndarray, depth: int) -> Course:
    """Of the distances from the usual. Rows that an entity has not had yet, and missing readings, count as usual."""
    known = np.where(np.isfinite(distances), distances.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS), np.nan)
    recent = np.concatenate([past.before("distances", known, depth), known[:, None]], axis=1)
    steps = np.diff(recent, axis=1) / usual_steps[:, None]
    level = np.nansum(recent[:, 1:].clip(-_ONE_ROW, _ONE_ROW), axis=1) / depth
    spread = np.sqrt(np.nan_to_num(steps.clip(-_ONE_ROW, _ONE_ROW) ** 2, nan=1).mean(axis=1))
    return Course(level.round(9), np.nan_to_num(steps[:, -1]).round(9), spread.round(9))


def _expected(
    seen: FormerObserved, usual: np.ndarray, deviation: np.ndarray, local: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A measure that wanders is judged by its recent level and its `local` deviation, unless it has gone very far."""
    is_local = (local > 0) & (np.abs(seen.values - seen.recent) * deviation > np.abs(seen.values - usual) * local)
    return np.where(is_local, seen.recent, usual), np.where(is_local, local, deviation)


def _around_recent(band: Band, recent: np.ndarray, local: np.ndarray) -> Band:
    """The part of the band that a measure which wanders can reach from its recent level."""
    low, high = (np.where(local > 0, recent + side * _BAND * local, side * np.inf).clip(*band) for side in (-1, 1))
    return low, high


def _told(value: np.ndarray, usual: np.ndarray, name: pa.Array | None = None, band: Band | None = None) -> Told:
    told = Told(pa.array(value, pa.float64()), pa.array(usual, pa.float64()), name)
    return replace(told, low=pa.array(band[0]), high=pa.array(band[1])) if band else told


def _names(prefix: str, level: str, is_total: np.ndarray) -> pa.Array:
    names = pa.array([prefix + level, f"{prefix}rise in {level}"])
    return pa.DictionaryArray.from_arrays(is_total.astype(np.int8), names)
