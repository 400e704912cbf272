"""Learn each entity's habits from its normal rows, and find those among them that are far from normal."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ocad.features.context.context import GAP, STEP, Context, Observed, against_usual
from ocad.features.context.habits import SLOTS, WEEK_HOURS, Habit, Habits, for_each_hour, hour_of_week
from ocad.features.feature import Kind
from ocad.features.history import Memory, Past, owners_of
from ocad.features.quantities import only_rises
from ocad.features.records import Records
from ocad.features.stage import RECORDS
from ocad.features.times.clock import DAY
from ocad.features.windows import Windows
from ocad.features.windows.summaries import HIGHEST, LOWEST, MEAN
from ocad.tables import Chunk

ENOUGH_ROWS = 30
MOST_HABITS = 100_000
_SUSPECT = 7.5
"""A slow count this many deviations above other entities' is no habit. Among fewer than 58, none can be so far out."""
_MOST_PROFILED = 500_000  # numbers in all profiles
_LEAST_DAYS = {24: 1.5, 48: 9, 168: 14}
_WORTHWHILE = 0.8  # a finer profile must leave at most this share of the error, on days that it has not seen
_LEAST_LOG_DEVIATION = 0.15
_OF_UNKNOWN_AMOUNTS = 1.5
_LEAST_PEAK_DEVIATION = 0.5
_BETWEEN_ENTITIES = 0.8  # how far the logarithms of two entities' counts may differ, where training had too few to tell
_STRETCHES = 8
_WANDERING_SHARE = 0.35
_WANDERING_OVER_DAYS = 0.8  # training has then shown the range of all but a steady trend
_LATE, _WILD = 4, 50  # deviations
_NO_HABITS = Habits((), (), (), (), ())


class Observations(NamedTuple):
    """One entity's rows, or everyone's, in the order of time."""

    seen: Observed
    times: np.ndarray
    """Local ones."""
    widths: np.ndarray
    """(rows, measures): for a window's level, how far apart its lowest and its highest record are."""
    slots: Sequence[int]
    """The lengths of profile for which training covers enough days."""

    def of(self, rows: np.ndarray) -> "Observations":
        return Observations(
            Observed(*(part[rows] for part in self.seen)), self.times[rows], self.widths[rows], self.slots
        )


def fit_context(inner: Records | Windows, normal: Chunk, early: int) -> Context:
    """`normal` are rows of the inner stage. The entities with the most of the `early` ones get habits of their own."""
    context = _without_habits(inner)
    all_owners = np.asarray(owners_of(normal, context.grain.entity))
    logs = pd.DataFrame({name: np.log1p(normal.numbers(name)) for name in context.slow_counts}, range(len(normal)))
    peaks = logs.groupby(all_owners).max()  # each entity counts once, however long it goes on
    unknown_variance = _BETWEEN_ENTITIES**2 / len(peaks) if context.grain.entity else 0.0
    without_top = peaks[peaks <= peaks.quantile(0.99, interpolation="higher")]
    usual_peaks = without_top.mean()
    peak_deviations = np.sqrt(without_top.var(ddof=0).clip(_LEAST_PEAK_DEVIATION**2) + unknown_variance)
    owners, history = all_owners[:early], _history(context, normal[:early])
    by_entity = pd.Series(owners).groupby(owners).indices if context.grain.entity else {}
    known = [name for name, rows in by_entity.items() if len(rows) >= ENOUGH_ROWS]
    known.sort(key=lambda name: -len(by_entity[name]))
    known = known[: MOST_HABITS // max(history.seen.values.shape[1], 1)]
    habits, activity, profiled = [], [], 0
    for name in known:
        past = history.of(by_entity[name])._replace(slots=history.slots if profiled < _MOST_PROFILED else ())
        habits.append(_habits(context, past, may_wander=True))
        activity.append(_activity(past))
        profiled += sum(len(habit.profile) for habit in habits[-1])
    everyone = _habits(context, history, may_wander=len(peaks) == 1)
    _widen_counts(habits, everyone, len(context.levels), unknown_variance)
    own_peaks = logs[:early].groupby(owners).max().loc[known]
    is_habit = (own_peaks > usual_peaks) & (peaks.loc[known] <= usual_peaks + _SUSPECT * peak_deviations)
    own_peaks = np.where(is_habit, own_peaks, usual_peaks)
    found = Habits(
        tuple(known),
        tuple(map(tuple, [*habits, everyone])),
        (*activity, _activity(history)),
        tuple(map(tuple, [*own_peaks.tolist(), usual_peaks.tolist()])),
        tuple(peak_deviations.tolist()),
    )
    return replace(context, habits=found)


def _without_habits(inner: Records | Windows) -> Context:
    levels = tuple(name for name, feature in inner.features.items() if feature.kind is Kind.LEVEL)
    if isinstance(inner, Records):
        return Context(inner, levels, (GAP,), levels, _NO_HABITS)
    counts = [name for name, feature in inner.features.items() if feature.is_count]
    if inner.is_steady:
        counts.remove(RECORDS)
    means = tuple(MEAN.name(summary.column) for summary in inner.summaries if summary.kind == "level")
    return Context(inner, levels, tuple(counts), means, _NO_HABITS)


def _widen_counts(habits: Sequence[list[Habit]], everyone: list[Habit], levels: int, unknown_variance: float) -> None:
    """A short history shows few bursts, so an entity's deviation is taken halfway to that of the others."""
    for position in range(levels, len(everyone)):
        pooled = sum(own[position].deviation ** 2 for own in habits) / max(len(habits), 1)
        for own in habits:
            own[position] = own[position]._replace(deviation=((own[position].deviation ** 2 + pooled) / 2) ** 0.5)
        deviation = (everyone[position].deviation ** 2 + unknown_variance) ** 0.5
        everyone[position] = everyone[position]._replace(deviation=deviation)


def _habits(context: Context, history: Observations, may_wander: bool) -> list[Habit]:
    amounts = {name for name in context.counts if context.inner.feature(name).kind is Kind.AMOUNT}
    levels = len(context.levels)
    with np.errstate(all="ignore"):
        habits = [_of_level(history, position, may_wander) for position in range(levels)]
        return habits + [_of_count(history, at, name in amounts) for at, name in enumerate(context.counts, levels)]


def _history(context: Context, normal: Chunk) -> Observations:
    memories: dict[str, Memory] = {}
    pieces, local = context.pieces([normal]), context.local_times(normal)
    seen = [context.observe(rows, Past(memories, owners_of(rows, context.grain.entity))) for rows in pieces]
    # Days that are far apart, as in logs from different years, cover no more than their number.
    days = min(np.ptp(local) / DAY, len(np.unique(local // DAY)))
    slots = [count for count, least in _LEAST_DAYS.items() if days >= least]
    if context.inner.clock and context.inner.clock.lacks_date:
        slots = slots[:1]  # the day of the week is unknown
    observed = Observed(*map(np.concatenate, zip(*seen, strict=True)))
    widths = np.zeros(observed.values.shape)
    if context.grain.is_summary:
        for position, name in enumerate(context.levels):
            column = context.inner.feature(name).column
            widths[:, position] = normal.numbers(HIGHEST.name(column)) - normal.numbers(LOWEST.name(column))
    return Observations(observed, local, widths, slots)


def _of_count(history: Observations, position: int, is_amount: bool) -> Habit:
    logs = history.seen.values[:, position]
    logs, times = logs[np.isfinite(logs)], history.times[np.isfinite(logs)]
    if not len(logs):
        return Habit(0.0, 1.0)
    centre = float(logs.mean())
    profile, error = _profile(logs - centre, times, history.slots)
    least = _LEAST_LOG_DEVIATION**2 + 0.15 * np.exp(-centre)  # in a small count, one record more is no news
    if is_amount and np.mean(logs == 0) > 0.95:  # nothing shows how much is much
        least = _OF_UNKNOWN_AMOUNTS**2
    return Habit(centre, float(max(error, least)) ** 0.5, profile=profile)


def _of_level(history: Observations, position: int, may_wander: bool) -> Habit:
    values, previous, recent, still = (part[:, position] for part in history.seen)
    is_total = only_rises(values - previous)
    measured = values - previous if is_total else values
    is_known = _is_tame(measured)
    if not is_known.any():
        return Habit(0.0, 1.0)
    measured, times = measured[is_known], history.times[is_known]
    centre = float(measured.mean())
    profile, error = _profile(measured - centre, times, history.slots)
    deviation = _positive(error**0.5, centre)
    left = measured - centre - for_each_hour(profile)[hour_of_week(times)]
    local, least_share = 0.0, _WANDERING_OVER_DAYS if history.slots else _WANDERING_SHARE
    if may_wander and not is_total and _between_stretches(left, history.widths[:, position]) > least_share:
        local = _positive(_size(values - recent), centre)
    step = _size(np.diff(values - recent if local else left)) / (local or deviation)
    longest_still = 0.0 if 2 * still.max() > len(still) else 2 * float(still.max()) + 2
    return Habit(centre, deviation, is_total, local, step or 1.0, longest_still, profile)


def _is_tame(values: np.ndarray) -> np.ndarray:
    """Not a gap, nor beyond ten times the width of nearly all others, as a code for an error is."""
    is_finite = np.isfinite(values)
    low, high = np.quantile(values[is_finite], [0.01, 0.99]) if is_finite.any() else (0, 0)
    reach = 10 * (high - low) or np.inf
    return np.asarray(is_finite & (low - reach < values) & (values < high + reach))


def _size(values: np.ndarray) -> float:
    """Their root mean square."""
    values = values[_is_tame(values)]
    return float(np.sqrt(np.mean(values**2))) if len(values) else 0.0


def _positive(deviation: float, centre: float) -> float:
    """What never varied is given a hundredth of its size."""
    return deviation if 1e-9 * abs(centre) < deviation < np.inf else abs(centre) / 100 or 1.0


def _between_stretches(left: np.ndarray, widths: np.ndarray) -> float:
    """The share of the records' variance that is between long stretches of them. That within windows counts too."""
    if len(left) < 2 * _STRETCHES:
        return 0.0
    between = np.var([part.mean() for part in np.array_split(left, _STRETCHES)])
    by_chance = left.var() * (_STRETCHES - 1) / len(left)
    return float((between - by_chance) / (left.var() - by_chance + (_size(widths) / 2.5) ** 2))


def _profile(values: np.ndarray, times: np.ndarray, slots: Sequence[int]) -> tuple[tuple[float, ...], float]:
    """The one that best predicts each day from the others, if any is worth having, and its mean squared error."""
    best: tuple[float, ...] = ()
    least_error = float(np.mean(values**2))
    hours, days = hour_of_week(times), np.unique(times // DAY, return_inverse=True)[1]
    coarser, coarser_guesses = np.zeros(WEEK_HOURS), np.zeros(len(values))  # for a slot that has no rows
    for count in slots:
        slot = SLOTS[count][hours]
        sums, sizes, own = np.bincount(slot, values, count), np.bincount(slot, minlength=count), days * count + slot
        others = sizes[slot] - np.bincount(own)[own]
        guesses = np.where(others, (sums[slot] - np.bincount(own, values)[own]) / others, coarser_guesses)
        means = np.zeros(count)
        means[SLOTS[count]] = coarser
        means = np.where(sizes, sums / sizes, means)
        if (error := float(np.mean((values - guesses) ** 2))) < _WORTHWHILE * least_error:
            best, least_error = tuple(float(f"{mean:.6g}") for mean in means), error
        coarser, coarser_guesses = means[SLOTS[count]], guesses
    return best, least_error


def _activity(history: Observations) -> tuple[float, ...]:
    """For each slot, -log of how many rows it has, against the average slot. Those next to it count for a little."""
    days = len(np.unique(history.times // DAY))
    if not history.slots or days < 3:
        return ()
    count, hours = min(history.slots[-1], 48), np.bincount(hour_of_week(history.times), minlength=WEEK_HOURS)
    near = hours + (np.roll(hours, 1) + np.roll(hours, -1)) / 4
    rows = np.bincount(SLOTS[count], near) / np.bincount(SLOTS[count]) * 7
    rarities = np.log((rows.mean() + 1) / (rows + 1)).clip(min=0)
    return tuple(rarities.round(3).tolist()) if rarities.max() > 2 else ()


def slow_attacks(windows: Chunk, context: Context) -> np.ndarray:
    """Which of its rows have a slow count far above those of the other entities."""
    habits, is_suspect = context.habits, np.zeros(len(windows), bool)
    for name, peak, deviation in zip(context.slow_counts, habits.peaks[-1], habits.peak_deviations, strict=True):
        is_suspect |= np.log1p(windows.numbers(name)) > peak + _SUSPECT * deviation
    return is_suspect


def accidents(rows: Chunk, context: Context) -> np.ndarray:
    """Which have a wild value or follow an outage. What keeps coming, as each night's pause does, is normal."""
    limits = {against_usual(name): _WILD for name in context.levels}
    limits |= {STEP + name: _WILD for name in context.watched}
    if GAP in context.counts:
        limits[against_usual(GAP)] = _LATE
    is_accident = np.zeros(len(rows), bool)
    for name, limit in limits.items():
        is_beyond = np.abs(rows.numbers(name)) > limit
        is_accident |= is_beyond & (is_beyond.sum() <= max(2, len(rows) // 1000))
    return is_accident
