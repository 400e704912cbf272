"""What the normal training rows show of each entity by themselves, before any is judged."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ocad.features.context.novelty import STEPS, novelties, steps_of
from ocad.features.context.seasons import CYCLES, Seasons, hour_of_week
from ocad.features.context.surprises import SUSPECT, Observed, Surprises
from ocad.features.quantities import only_rises
from ocad.features.times.clock import DAY, HOUR, SECOND
from ocad.tables import Chunk

BULK = 0.99
_WILD = 10  # times the width of the bulk
_STRETCHES, _WANDERING_SHARE = 8, 0.3
_LEAST_PEAK_DEVIATION = 0.5
_BETWEEN_ENTITIES = 0.8  # how far the logarithms of two entities' counts may differ, where training had too few to tell
_GRACE, _LONGEST_GRACE = 10, 3 * HOUR / SECOND  # usual waits, and seconds
_LEAST_DAYS = (1.5, 6, 60)  # for each season
_SLOTS = tuple(minutes * 60 * SECOND for minutes in (1, 5, 10, 15, 30, 60, 180, 360, 1440))
_MOST_CALENDAR_CELLS = 1 << 22


class TrainingRows:
    """Its statistics have a row for each entity with habits, and a last one from all rows."""

    def __init__(self, stage: Surprises, rows: Chunk, owners: pa.Array) -> None:
        self.stage, self.rows, self.owners = stage, rows, owners
        self.who, self.known = stage.habits.positions(owners), len(stage.habits.entities)
        self.sizes = np.bincount(self.who, minlength=self.known + 1)
        self.codes = owners.dictionary_encode().indices.to_numpy()
        self.levels, self.followed = len(stage.levels), len(stage.watched)
        self.measures = self.levels + len(stage.counts)
        self._waits = pd.Series(rows.facts.times / SECOND).groupby(self.codes).diff().to_numpy()

    def each(self, values: np.ndarray, statistic: str, *arguments: Any) -> np.ndarray:
        """One of pandas', for each column. An entity with nothing but gaps gets everyone's."""
        table = pd.DataFrame(values)
        if not table.shape[1]:
            return np.empty((self.known + 1, 0))
        everyone = getattr(table, statistic)(*arguments)
        own = getattr(table.groupby(self.who), statistic)(*arguments).reindex(range(self.known))
        return np.nan_to_num(np.vstack([own.fillna(everyone), everyone]).astype(float))

    def totals(self) -> np.ndarray:
        steps = pd.DataFrame(self.stage.level_values(self.rows)).groupby(self.codes).diff()
        by_entity = [own for position, own in steps.groupby(self.who) if position < self.known]
        found = [[only_rises(column) for column in own.to_numpy().T] for own in (*by_entity, steps)]
        return np.array(found, bool).reshape(self.known + 1, self.levels)

    def tamed(self, measures: np.ndarray) -> np.ndarray:
        """A level's code for an error is a gap, and an outlier counts as no further out than the bulk is wide."""
        measures = np.where(np.isfinite(measures), measures, np.nan)
        levels = measures[:, : self.levels]
        low, high = (self.each(levels, "quantile", share)[self.who] for share in (1 - BULK, BULK))
        reach = np.where(high > low, high - low, np.inf)
        is_wild = (levels < low - _WILD * reach) | (levels > high + _WILD * reach)
        measures[:, : self.levels] = np.where(is_wild, np.nan, levels.clip(low - reach, high + reach))
        return measures

    def medians_and_spreads(self, measures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What never varied is given its own size. Logarithms need no spread."""
        median, spread = self.each(measures, "median"), np.ones((self.known + 1, measures.shape[1]))
        size, deviation = np.abs(median[:, : self.levels]), self.each(measures[:, : self.levels], "std")
        spread[:, : self.levels] = np.where(deviation > 1e-9 * size, deviation, np.where(size > 0, size, 1))
        median[:, self.measures :], spread[:, self.measures :] = self._peaks(measures[:, self.measures :])
        return median, spread

    def _peaks(self, slow_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far they get, and how much that differs between entities, each of which counts once."""
        peaks = pd.DataFrame(slow_counts).groupby(self.codes).max()
        without_top = peaks[peaks <= peaks.quantile(BULK, interpolation="higher")]
        usual = without_top.mean().to_numpy()
        deviation = np.sqrt(without_top.var(ddof=0).clip(_LEAST_PEAK_DEVIATION**2).to_numpy() + self.unknown_variance)
        own = self.each(slow_counts, "max")
        own[-1] = usual
        return np.where((usual < own) & (own <= usual + SUSPECT * deviation), own, usual), deviation

    @property
    def unknown_variance(self) -> float:
        return _BETWEEN_ENTITIES**2 / (self.codes.max() + 1) if self.stage.grain.entity else 0.0

    def wandering(self, levels: np.ndarray) -> np.ndarray:
        """Which move so slowly that training has not shown their range: much of their variance is between stretches."""
        turns = pd.Series(self.codes).groupby(self.codes).cumcount().to_numpy()
        stretches = _STRETCHES * turns // np.bincount(self.codes)[self.codes]
        means = pd.DataFrame(levels).groupby([self.codes, stretches]).transform("mean").to_numpy()
        by_chance = np.append(_STRETCHES / self.sizes[:-1], _STRETCHES * (self.codes.max() + 1) / len(levels))[:, None]
        return np.asarray(self.each(means, "var") / self.each(levels, "var") - by_chance > _WANDERING_SHARE)

    def seen(self, levels: np.ndarray, median: np.ndarray, spread: np.ndarray) -> np.ndarray:
        seen = np.zeros((self.known + 1, self.followed, STEPS // 8), np.uint8)
        for who in (self.who, np.full(len(self.who), self.known)):
            novelties(steps_of((levels - median[who]) / spread[who]), who, seen, True)
        return seen

    def stillness(self, seen: Observed, median: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_at_median = seen.measures[:, : self.followed] == median[self.who, : self.followed]
        rests = self.each(is_at_median, "mean") > 0.5
        return 2 * self.each(seen.still * ~(is_at_median & rests[self.who]), "max") + 2, rests

    def waits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The usual one, the longest, and whether they are regular. A wait that came thrice is no outage."""
        waits = self._waits[:, None]
        short, usual = (self.each(waits, "quantile", share)[:, 0] for share in (0.25, 0.5))
        is_outage = pd.Series(self._waits).groupby(self.who).rank(method="first", ascending=False).to_numpy() < 3
        recurring = self.each(np.where(is_outage[:, None], np.nan, waits), "max")[:, 0]
        longest = 2 * recurring - usual + np.minimum(_GRACE * np.where(usual > 0, usual, np.inf), _LONGEST_GRACE)
        last = self.each(self.rows.facts.times[:, None] / SECOND, "max")[:, 0]
        is_regular = (usual > 0) & (short >= 0.9 * usual) & (last[-1] - last <= longest)
        is_regular[-1] = False
        return usual, longest, is_regular & (not self.stage.grain.is_summary and self.codes.max() > 0)

    def absences(self, local_times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For new rows, and for these, each of which must not vouch for itself."""
        hours = pd.DataFrame({"who": self.who, "hour": local_times // HOUR})
        hours = pd.concat([hours[hours.who < self.known], hours.assign(who=self.known)]).drop_duplicates()
        of_week = np.zeros((self.known + 1, 7, 24), int)
        np.add.at(of_week.reshape(self.known + 1, -1), (hours.who, hour_of_week(hours.hour.to_numpy() * HOUR)), 1)
        of_day, days = of_week.sum(axis=1, keepdims=True), self._days(local_times)

        def absences(most: int) -> np.ndarray:
            found = ((of_week <= most) & (days >= 2 * 7)).astype(np.int8) + ((of_day <= most) & (days >= 3))
            return found.reshape(self.known + 1, -1)

        return absences(0), absences(1)

    def _days(self, local_times: np.ndarray) -> float:
        """Days that are far apart, as in logs from different years, cover no more than their number."""
        days = min(np.ceil(np.ptp(local_times) / HOUR) / 24, len(np.unique(local_times // DAY)))
        clock = self.stage.inner.clock
        return float(min(days, _LEAST_DAYS[1] - 1) if clock and clock.lacks_date else days)

    def seasons(self, local_times: np.ndarray) -> tuple[Seasons, int]:
        """With the finest slots that fit, and how many entities have a calendar. A count is too noisy for fine ones."""
        count = sum(self._days(local_times) >= least for least in _LEAST_DAYS)
        if not count or not self.measures:
            return Seasons(), 0
        pace = max(0.9 * np.nanmedian(self._waits) * SECOND, HOUR if self.stage.counts else 0)
        for slot in [each for each in _SLOTS if each >= pace] or [DAY]:
            seasons = Seasons(count, slot)
            room = _MOST_CALENDAR_CELLS // (self.measures * seasons.places * CYCLES)
            if room >= self.known or slot >= DAY // 4:
                break
        return seasons, min(room, self.known)
