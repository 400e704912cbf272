"""The stage that gives each measure of a row its surprise, and tells what was expected in the measure's own units."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ocad.errors import listing
from ocad.features.context.context import GAP, HOUR_OF_DAY, ContextStage, Histories, against_usual
from ocad.features.context.habits import Habits
from ocad.features.context.judging import LOUD, Judged, Readings, Running, judged
from ocad.features.context.novelty import novelties, steps_of
from ocad.features.context.scale import ORIGIN
from ocad.features.context.seasons import hour_of_week
from ocad.features.context.waits import missed_at_the_end, never_heard, with_missed
from ocad.features.digests import is_digest
from ocad.features.feature import Feature, Kind, Tail
from ocad.features.history import Past, owners_of
from ocad.features.incidents import INCIDENT
from ocad.features.times.clock import DAY, SECOND
from ocad.features.windows.silence import SILENCE
from ocad.features.windows.slow import weighed
from ocad.tables import Chunk
from ocad.tables.facts import Told

SUSPECT = 7.5
"""A slow count this many deviations above other entities' is no habit. Among fewer than 58, none can be so far out."""
_OF_ONE_INCIDENT = 1 / 400  # of the training rows, is the most that count toward the threshold
_FAINT = 1.5  # what is left of a surprise just after it is over stays below this
_USUAL_NOVELTY = 1.1  # an entity's firsts lie around 1 if it often has some
_LOUDEST = 1e6
_FURTHEST = 1e9  # spreads. It keeps the sums of an infinite value finite

log = logging.getLogger(__name__)


class Observed(NamedTuple):
    """Of some rows."""

    measures: np.ndarray
    """(rows, measures): the levels, with a total's rise in a second, and the logarithms of counts and slow counts."""
    still: np.ndarray
    """(rows, followed levels): how many rows on end have had the value of the one before them."""
    steps: np.ndarray
    local_times: np.ndarray


@dataclass(frozen=True)
class Surprises(ContextStage):
    """`levels` begin with the `watched` ones."""

    habits: Habits
    is_fixed: bool = False
    kind: Literal["surprises"] = "surprises"

    # What its rows are

    @cached_property
    def measures(self) -> list[str]:
        return [*self.levels, *self.counts, *self.slow_counts]

    @cached_property
    def signs(self) -> list[Feature]:
        """What is either so or not: a level sticks, a record is overdue, an entity is up at an hour that is not its."""
        signs = [Feature(self.stillness(name), self._column(name), Kind.COURSE, measure=name) for name in self.watched]
        if not self.grain.is_summary:
            signs.append(Feature(GAP, GAP, Kind.SILENCE))
        elif SILENCE in self.inner.features:
            signs.append(self.inner.features[SILENCE])
        if self.habits.knows_hours:
            signs.append(Feature(HOUR_OF_DAY, HOUR_OF_DAY, Kind.HOUR))
        return [replace(sign, tail=Tail()) for sign in signs]

    @cached_property
    def novelties(self) -> list[Feature]:
        """They are judged as signs are, against how far the entity's own have reached."""
        return [replace(each, tail=Tail()) for each in self.inner.features.values() if each.kind is Kind.NOVELTY]

    def _own_features(self) -> Iterator[Feature]:
        for name in self.measures:
            tail = Tail(has_low_side=name in self.levels)
            yield Feature(against_usual(name), self._column(name), Kind.DEVIATION, measure=name, tail=tail)
        yield from self.signs
        yield from self.novelties

    def _column(self, measure: str) -> str:
        return self.inner.feature(measure).column

    @property
    def adapts(self) -> bool:
        return not self.is_fixed

    def as_trained(self) -> Self:
        return replace(self, inner=self.inner.as_trained(), is_fixed=True)

    def suspects(self, rows: Chunk) -> np.ndarray:
        first, own = len(self.levels) + len(self.counts), self.habits.own
        limits = (own.median + SUSPECT * own.spread)[-1, first:]
        return np.asarray((_logarithms(rows, self.slow_counts) > limits).any(axis=1))

    def unfit_to_calibrate(self, rows: Chunk) -> np.ndarray:
        is_loud = np.any([np.abs(rows.numbers(feature.name)) > LOUD for feature in self._own_features()], axis=0)
        streaks = Past({}, owners_of(rows, self.grain.entity)).streaks("loud", is_loud[:, None]).ravel()
        is_novel = np.any([rows.numbers(feature.name) > 1 for feature in self.novelties], axis=0)
        is_early = np.arange(len(rows)) < len(rows) // 2  # a first there shows only how little had been seen
        return np.asarray((streaks > max(_OF_ONE_INCIDENT * len(rows), 1)) | (is_novel & is_early))

    # One stream

    def flush(self, state: Histories[Any]) -> Iterator[Chunk]:
        yield from super().flush(state)
        if missed := missed_at_the_end(state.deadlines, self._patience, self.grain.entity):
            yield self._with_surprises(state, missed)
        names = [self.habits.entities[position] for position in never_heard(state.deadlines, self._patience)]
        if names := ["an unnamed entity" if is_digest(name) else name.replace("\0", ", ") for name in names]:
            log.warning("The input has no record of %s, which had them regularly in training.", listing(names))

    @cached_property
    def _patience(self) -> np.ndarray:
        return np.where(self.habits.own.is_regular, self.habits.own.longest_wait, np.nan)

    def _in_context(self, state: Histories[Any], rows: Chunk) -> Chunk:
        if self.habits.own.is_regular.any():
            assert self.inner.clock
            owners = owners_of(rows, self.grain.entity)
            who, seconds = self.habits.positions(owners), (rows.facts.times - state.inner.between_files) / SECOND
            keys = self.grain.entity, self.inner.clock.columns
            rows = with_missed(state.deadlines, rows, owners, who, seconds, self._patience, keys)
        return self._with_surprises(Histories(None) if rows.facts.are_early else state, rows)

    def _with_surprises(self, state: Histories[Any], rows: Chunk) -> Chunk:
        owners = owners_of(rows, self.grain.entity)
        who, past = self.habits.positions(owners), Past(state.memories, owners)
        seen = self.observed(rows, past, self.habits.own.is_total, who)
        values = self.values(rows, who, seen)
        found, steps = self.judge(state, past, who, seen, values), steps_of(values[:, : len(self.watched)])
        novelty = novelties(steps, state.roster.find(past.rows), state.roster.arrays["seen"], self.adapts)
        surprises = found.surprises.clip(-_LOUDEST, _LOUDEST).round(6)
        surprises[np.abs(surprises) < self._faintest[who]] = 0
        surprises[:, : len(self.levels)][self._are_gaps(rows)] = np.nan
        columns = dict(zip((feature.name for feature in self._own_features()), surprises.T, strict=True))
        return rows.with_columns(columns).with_facts(
            told=self._told(rows, who, seen, found), novelty=pa.array(novelty), is_held=pa.array(found.are_held)
        )

    @cached_property
    def _faintest(self) -> np.ndarray:
        """The least surprise that counts. A model takes any for a wild value in a sign, or a level that never moved."""
        were_0 = self.habits.own.scales["size"][:, : len(self.measures) + len(self.signs)] == 0
        were_0[:, len(self.levels) : len(self.measures)], were_0[:, len(self.measures) :] = False, True
        return np.pad(_FAINT * were_0, ((0, 0), (0, len(self.novelties))), constant_values=_USUAL_NOVELTY)

    def _are_gaps(self, rows: Chunk) -> np.ndarray:
        """(rows, levels). The encoder judges those, but for a row without a record."""
        are_gaps = np.isnan(self.level_values(rows))
        return np.asarray(are_gaps & ~self._are_empty(rows)[:, None])

    def _are_empty(self, rows: Chunk) -> np.ndarray:
        if self.grain.is_summary and SILENCE in self.inner.features:
            return rows.numbers(SILENCE) > 0
        return rows.facts.are_missed(len(rows))

    def level_values(self, rows: Chunk) -> np.ndarray:
        columns = [rows.numbers(name, unit=self.inner.feature(name).unit) for name in self.levels]
        return np.array(columns).reshape(len(columns), len(rows)).T

    def observed(self, rows: Chunk, past: Past, is_total: np.ndarray, who: np.ndarray) -> Observed:
        """A total that falls has been reset, which is no fault."""
        levels, followed = self.level_values(rows), len(self.watched)
        if is_total.any():
            seconds = np.where(np.isfinite(levels), rows.facts.times[:, None] / SECOND, np.nan)
            rises, waits = levels - past.latest("totals", levels), seconds - past.latest("times", seconds)
            with np.errstate(divide="ignore"):
                levels = np.where(is_total[who], np.where((rises >= 0) & (waits > 0), rises / waits, np.nan), levels)
        still = np.zeros((len(rows), followed))
        if followed:  # a mean of equal values can differ from them in the last bit
            is_same = np.isclose(levels[:, :followed], past.latest("levels", levels[:, :followed]), rtol=1e-13, atol=0)
            still = past.streaks("still", is_same)
        steps = rows.facts.windows if self.grain.length else past.turns()
        measures = np.hstack([levels, _logarithms(rows, [*self.counts, *self.slow_counts])])
        measures[self._are_empty(rows)] = np.nan
        return Observed(measures, still, steps, self.local_times(rows))

    def values(self, rows: Chunk, who: np.ndarray, seen: Observed) -> np.ndarray:
        """(rows, features), as `judged` takes them."""
        own, followed = self.habits.own, len(self.watched)
        measures = ((seen.measures - own.median[who]) / own.spread[who]).clip(-_FURTHEST, _FURTHEST)
        for at, name in enumerate(self.slow_counts, len(self.levels) + len(self.counts)):
            before = rows.facts.before[name].fill_null(0).to_numpy()
            measures[:, at] = weighed(measures[:, at].clip(min=0), rows.numbers(name), before)
        is_at_rest = own.rests[who] & (measures[:, :followed] == 0)
        signs = [*((seen.still > own.longest_still[who]) & ~is_at_rest).T]
        if GAP in self.features:
            signs.append(np.asarray(rows.facts.gap) > own.longest_wait[who])
        elif SILENCE in self.features:
            signs.append(self._are_empty(rows))
        if self.habits.knows_hours:
            signs.append(own.absences[who, hour_of_week(seen.local_times)] * ~self._are_empty(rows))
        signs += [rows.numbers(feature.name) for feature in self.novelties]
        return np.ascontiguousarray(np.column_stack([measures, *signs]))

    def judge(self, state: Histories[Any], past: Past, who: np.ndarray, seen: Observed, values: np.ndarray) -> Judged:
        own, shared, roster = self.habits.own, self.habits.shared, state.roster

        def starting(rows: np.ndarray) -> dict[str, np.ndarray]:
            return {
                "scales": own.scales[who[rows]],
                "incidents": np.zeros((len(rows), values.shape[1]), INCIDENT),
                "origins": np.zeros((len(rows), len(self.levels)), ORIGIN),
                "forecasts": own.forecasts[who[rows]],
                "seen": own.seen[who[rows]],
            }

        if not state.calendars:
            state.calendars = {"calendars": shared.calendars.copy(), "track_records": shared.track_records.copy()}
        entities, located = roster.positions(past.rows, starting), self.habits.seasons.locate(seen.local_times)
        rows = Readings(values, entities, own.calendar[who], seen.steps, seen.local_times / DAY, *located)
        arrays = roster.arrays | state.calendars
        known = Running(*(arrays[name] for name in Running._fields))
        return judged(rows, known, shared.relations, len(self.slow_counts), self.adapts)

    # In the records' own terms

    def _told(self, rows: Chunk, who: np.ndarray, seen: Observed, found: Judged) -> dict[str, Told]:
        own, told = self.habits.own, dict(rows.facts.told)
        for at, name in enumerate(self.measures):
            median, spread, band = own.median[who, at], own.spread[who, at], found.bands[:, at]
            expected, usual = (median + spread * each[:, at] for each in (found.expected, found.usual))
            if at < len(self.levels):
                names = pa.array([name, f"rise in {name} per second"])
                names = pa.DictionaryArray.from_arrays(own.is_total[who, at].astype(np.int8), names)
                told[name] = Told(pa.array(seen.measures[:, at]), pa.array(expected), names)
                low, high = usual - spread * band, usual + spread * band
            else:
                told[name] = Told(pa.array(rows.numbers(name)), pa.array(np.expm1(expected).clip(min=0).round(1)))
                low, high = np.zeros(len(rows)), np.expm1(usual + spread * band)
            if self.describes:
                told[name] = replace(told[name], low=pa.array(low), high=pa.array(high))
        none = pa.array(np.zeros(len(rows)))
        for name, still in zip(self.watched, seen.still.T, strict=True):
            told[self.stillness(name)] = Told(pa.array(still.astype(float)), none)
        if GAP in self.features:
            told[GAP] = Told(rows.facts.gap, pa.array(own.usual_wait[who]))
        elif SILENCE in self.features:
            told[SILENCE] = Told(rows.batch[SILENCE], none)
        if self.habits.knows_hours:
            hours, usual_hours = hour_of_week(seen.local_times) % 24, self._first_usual_hours[who]
            told[HOUR_OF_DAY] = Told(pa.array(hours.astype(float)), pa.array(usual_hours))
        return told

    @cached_property
    def _first_usual_hours(self) -> np.ndarray:
        return np.asarray(self.habits.own.absences.argmin(axis=1) % 24, float)


def _logarithms(rows: Chunk, counts: list[str]) -> np.ndarray:
    return np.log1p(np.array([rows.numbers(name) for name in counts]).reshape(len(counts), len(rows)).T.clip(min=0))
