"""Each row measured against its entity's habits and its recent past."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ocad.features.calendar import to_local
from ocad.features.habits import Habits, hour_of_week
from ocad.features.memory import Memory, Past, owners_of
from ocad.features.records import Records
from ocad.features.silence import SILENCE
from ocad.features.slow import before_of, weighed
from ocad.features.stage import Keys, Reader, Stage, Tail, told
from ocad.features.times import SECOND
from ocad.features.windows import Windows
from ocad.tables import Chunk, Role
from ocad.tables.memory import in_chunks

AGAINST_USUAL = " against usual"
GAP, HOUR_OF_DAY = "seconds since the last record", "hour of the day"
_RECENT = {"rows": 12, "windows": 4}
_WANDERING = 20.0  # how many times its deviation in training such a measure is taken to have
_OF_SLOW_COUNTS = 2 / 3  # as a deviation. An entity has one chance a day to be extreme, and a window's count hundreds
_CELLS_AT_ONCE = 1 << 18
_MOST_DEVIATIONS = 1e9


@dataclass
class Histories:
    inner: Any
    memories: dict[str, Memory] = field(default_factory=dict)


class Observed(NamedTuple):
    """Each array is (rows, measures). `previous` and `recent` are NaN where there is no past, and for counts."""

    values: np.ndarray
    """Counts are logarithms."""
    previous: np.ndarray
    recent: np.ndarray
    """The mean of the last rows."""
    still: np.ndarray
    """How many rows on end have had the value of the one before them."""


class Feature(NamedTuple):
    name: str
    values: np.ndarray
    shown: np.ndarray
    usual: np.ndarray
    """These two are for reasons."""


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

    @property
    def keys(self) -> Keys:
        return self.inner.keys

    @cached_property
    def tails(self) -> dict[str, Tail]:
        tails = {name + AGAINST_USUAL: Tail(1, has_low_side=True) for name in self.levels}
        tails |= {name + AGAINST_USUAL: Tail(1, is_of_course=name == GAP) for name in self.counts}
        for name in self.watched:
            tails[f"step of {name}"] = Tail(1, has_low_side=True, is_of_course=True)
            tails[f"recent level of {name}"] = Tail(0.3, has_low_side=True, is_of_course=True)
            tails[f"recent spread of {name}"] = Tail(0.5, is_of_course=True)
            tails[self._stillness(name)] = Tail(0.3, is_of_course=True)
        if any(self.habits.activity):
            tails[HOUR_OF_DAY] = Tail(0.4)
        tails |= {name + AGAINST_USUAL: Tail(_OF_SLOW_COUNTS, is_settled=True) for name in self.slow_counts}
        if isinstance(self.inner, Windows) and self.inner.expected:
            tails[SILENCE] = Tail(0.03, is_settled=True)
        return tails

    @property
    def slow_counts(self) -> list[str]:
        return self.inner.slow.names if isinstance(self.inner, Windows) and self.inner.slow else []

    @cached_property
    def roles(self) -> dict[str, Role]:
        measures = {name: Role.MEASURE for name in (*self.levels, *self.counts, *self.slow_counts) if name != GAP}
        return {**self.inner.roles, **measures, **dict.fromkeys(self.tails, Role.NUMBER)}

    def without_context(self) -> Stage:
        return self.inner

    def is_of_the_past(self, feature: str) -> bool:
        return feature in self.tails or feature in self.slow_counts

    def before_summing(self) -> Stage:
        return self.inner.before_summing()

    def reader(self, encoder: Reader) -> Reader:
        return self.inner

    def start(self, wait: int | None = None) -> Histories:
        return Histories(self.inner.start(wait))

    def push(self, state: Histories, records: Chunk) -> Iterator[Chunk]:
        return self._in_context(state, self.inner.push(state.inner, records))

    def pause(self, state: Histories) -> Iterator[Chunk]:
        return self._in_context(state, self.inner.pause(state.inner))

    def flush(self, state: Histories) -> Iterator[Chunk]:
        return self._in_context(state, self.inner.flush(state.inner))

    def pieces(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            yield from in_chunks(chunk, max(_CELLS_AT_ONCE // (len(self.levels) + len(self.counts) + 1), 1))

    def local_times(self, rows: Chunk) -> np.ndarray:
        return to_local(rows.facts["start"].to_numpy(), self.inner.clock.zone if self.inner.clock else None)

    def _stillness(self, level: str) -> str:
        return f"{self.keys.noun} with {level} unchanged"

    def _in_context(self, state: Histories, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for rows in self.pieces(chunks):
            columns, facts = {}, {}
            with np.errstate(over="ignore", invalid="ignore"):
                for feature in self._features(state, rows):
                    columns[feature.name] = feature.values
                    facts[told(feature.name).value] = pa.array(feature.shown, pa.float64())
                    facts[told(feature.name).usual] = pa.array(feature.usual, pa.float64())
            yield rows.with_columns(columns, facts)

    def _numbers(self, rows: Chunk, past: Past) -> np.ndarray:
        units, names = {} if self.keys.count else self.inner.units, (*self.levels, *self.counts)
        numbers = np.empty((len(rows), len(names)))
        for position, name in enumerate(names):
            if name == GAP:
                times = rows.facts["start"].to_numpy()
                numbers[:, position] = (times - past.before("time", times[:, None], 1).ravel()) / SECOND
            else:
                numbers[:, position] = rows.numbers(name, unit=units.get(name, ""))
        return numbers

    def observe(self, rows: Chunk, past: Past) -> Observed:
        values, levels = self._numbers(rows, past), len(self.levels)
        values[:, levels:] = np.log1p(values[:, levels:].clip(min=0))
        previous, recent, still = np.full(values.shape, np.nan), np.full(values.shape, np.nan), np.zeros(values.shape)
        if levels:
            finite = np.where(np.isfinite(values[:, :levels]), values[:, :levels], np.nan)
            before = past.before("values", finite, _RECENT[self.keys.noun])
            for earlier in before.transpose(1, 0, 2):  # so that a missing reading leaves the last one in place
                previous[:, :levels] = np.where(np.isnan(earlier), previous[:, :levels], earlier)
            known = np.count_nonzero(~np.isnan(before), axis=1)
            recent[:, :levels] = np.where(known, np.nansum(before, axis=1) / known.clip(1), np.nan)
            # A mean of equal values can differ from them in the last bit.
            still[:, :levels] = past.streaks("still", np.isclose(finite, previous[:, :levels], rtol=1e-13, atol=0))
        return Observed(values, previous, recent, still)

    def _features(self, state: Histories, rows: Chunk) -> Iterator[Feature]:
        owners, habits = owners_of(rows, self.keys.entity), self.habits
        past, who, hours = Past(state.memories, owners), habits.positions(owners), hour_of_week(self.local_times(rows))
        seen = self.observe(rows, past)
        usual, deviation = self._expected(seen, who, hours)
        distances = ((seen.values - usual) / deviation).round(9)
        for position, name in enumerate(self.levels):
            yield Feature(name + AGAINST_USUAL, distances[:, position], seen.values[:, position], usual[:, position])
        for position, name in enumerate(self.counts, len(self.levels)):
            distance = np.nan_to_num(distances[:, position]) if name == GAP else distances[:, position]
            shown = np.expm1([seen.values[:, position], usual[:, position]])
            yield Feature(name + AGAINST_USUAL, distance, shown[0].round(6), shown[1].clip(min=0).round(1))
        for name, peak, spread in zip(self.slow_counts, habits.peak_table[who].T, habits.peak_deviations, strict=True):
            counts, before = rows.numbers(name), rows.facts[before_of(name)].fill_null(0).to_numpy()
            distance = weighed(((np.log1p(counts) - peak) / spread).clip(min=0).round(9), counts, before)
            yield Feature(name + AGAINST_USUAL, distance, counts, np.expm1(peak).round(1))
        if self.watched:
            yield from self._of_series(past, distances, usual, deviation, habits.of("step", who))
        longest = habits.of("longest_still", who)
        for name in self.watched:
            still, allowed = seen.still[:, self.levels.index(name)], longest[:, self.levels.index(name)]
            yield Feature(self._stillness(name), still / np.where(allowed, allowed, np.inf), still, np.zeros(len(rows)))
        if any(habits.activity):
            yield Feature(
                HOUR_OF_DAY, habits.rarities[who, hours], hours % 24, habits.rarities.argmin(axis=1)[who] % 24
            )

    def _expected(self, seen: Observed, who: np.ndarray, hours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The usual value of each measure, and its deviation. One that needs a past is as usual in a first row."""
        usual, deviation = self.habits.centres(who, hours), self.habits.of("deviation", who)
        after_step = np.where(np.isnan(seen.previous), seen.values, seen.previous + usual)
        usual = np.where(self.habits.of("is_total", who), after_step, usual)
        # A measure that wanders is judged by its recent level, unless it has gone very far.
        local = self.habits.of("local_deviation", who)
        deviation = np.where(local, _WANDERING * deviation, deviation)
        is_local = (local > 0) & (np.abs(seen.values - seen.recent) * deviation > np.abs(seen.values - usual) * local)
        return np.where(is_local, seen.recent, usual), np.where(is_local, local, deviation)

    def _of_series(
        self, past: Past, distances: np.ndarray, usual: np.ndarray, deviation: np.ndarray, usual_steps: np.ndarray
    ) -> Iterator[Feature]:
        """Rows that an entity has not had yet, and missing readings, count as usual."""
        levels, depth = len(self.levels), _RECENT[self.keys.noun]
        known = np.where(np.isfinite(distances), distances.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS), np.nan)[
            :, :levels
        ]
        recent = np.concatenate([past.before("distances", known, depth), known[:, None]], axis=1)
        steps = np.diff(recent, axis=1) / usual_steps[:, None, :levels]
        step, level = np.nan_to_num(steps[:, -1]), np.nansum(recent[:, 1:], axis=1) / depth
        spread = np.sqrt(np.nan_to_num(steps**2, nan=1).mean(axis=1))
        for name in self.watched:
            position = self.levels.index(name)
            centre, unit = usual[:, position], deviation[:, position]
            step_unit, none = unit * usual_steps[:, position], np.zeros(len(known))
            yield Feature(f"step of {name}", step[:, position].round(9), step[:, position] * step_unit, none)
            shown = centre + level[:, position] * unit
            yield Feature(f"recent level of {name}", level[:, position].round(9), shown, centre)
            shown = spread[:, position] * step_unit
            yield Feature(f"recent spread of {name}", spread[:, position].round(9), shown, step_unit)
