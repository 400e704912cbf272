"""Learn each entity's habits from its normal rows. Its scales come from a trial run in which nothing is loud."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ocad.features.context.context import HOUR_OF_DAY, Histories
from ocad.features.context.forecast import FORECAST, TRACK_RECORD
from ocad.features.context.habits import Habits, Own, Shared
from ocad.features.context.scale import MEMORY, SCALE, SHORT_HISTORY
from ocad.features.context.seasons import CYCLES, Seasons
from ocad.features.context.statistics import BULK, TrainingRows
from ocad.features.context.surprises import Observed, Surprises
from ocad.features.feature import Kind
from ocad.features.history import Past, owners_of
from ocad.features.records import Records
from ocad.features.stage import RECORDS, Stage
from ocad.features.windows import Windows
from ocad.features.windows.silence import SILENCE
from ocad.features.windows.summaries import MEAN
from ocad.tables import Chunk

MOST_HABITS = 100_000
_TAIL = 0.995
_MOST_GROWTH = 8
_LEAST_OF_A_LEVEL, _LEAST_OF_A_RELATION = 0.01, 0.15  # of the spread
_FEW_FOR_A_RANGE = 200  # rows. They show about half of how far a level strays
_OF_WANDERING = 25
_LEAST_OF_A_COUNT, _OF_UNKNOWN_AMOUNTS, _OF_SLOW_COUNTS = np.log(1.5), np.log(100), 2.25
_LEAST_OF_A_NOVELTY = np.log(20)  # a first that comes once in so many rows is no news
_SIGN, _SILENT = 3, 10  # how loud they are
_ROWS_FOR_EACH_RELATION, _RIDGE = 10, 0.01
_NEVER_LOUD = 1e30


class FittedContext(NamedTuple):
    stage: Surprises
    for_training: Surprises
    """It judges each training row by the other days alone, and starts with the first of those."""


def fit_context(inner: Records | Windows, normal: Chunk, like: Stage | None = None) -> FittedContext:
    """`normal` are rows of the inner stage. The entities with the most get habits of their own.

    `like` is the stage of a network that is trained further, whose features are settled.
    """
    stage, owners = _without_habits(inner), owners_of(normal, inner.grain.entity)
    sizes = owners.to_pandas().value_counts()
    names = sizes.index[(sizes >= SHORT_HISTORY) | (not inner.grain.entity)][
        : MOST_HABITS // (len(stage.measures) or 1)
    ]
    with np.errstate(all="ignore"):
        return _fitted(
            TrainingRows(replace(stage, habits=replace(stage.habits, entities=tuple(names))), normal, owners), like
        )


def _without_habits(inner: Records | Windows) -> Surprises:
    none = Habits((), Seasons(), False, "")
    levels = tuple(name for name, feature in inner.features.items() if feature.kind is Kind.LEVEL)
    if isinstance(inner, Records):
        return Surprises(inner, levels, (), levels, none)
    counts = [name for name, feature in inner.features.items() if feature.is_count]
    if inner.is_steady:
        counts.remove(RECORDS)
    means = tuple(MEAN.name(summary.column) for summary in inner.summaries if summary.kind == "level")
    return Surprises(inner, tuple(dict.fromkeys([*means, *levels])), tuple(counts), means, none)


def _fitted(training: TrainingRows, like: Stage | None) -> FittedContext:
    who, count, followed = training.who, training.known + 1, slice(training.followed)
    is_total = training.totals()
    seen = training.stage.observed(training.rows, Past({}, training.owners), is_total, who)
    seen = seen._replace(measures=training.tamed(seen.measures))
    median, spread = training.medians_and_spreads(seen.measures)
    standard = ((seen.measures - median[who]) / spread[who])[:, : training.measures]
    wanders = training.wandering(standard[:, : training.levels])
    seasons, calendars = training.seasons(seen.local_times)
    absences, held_out_absences = training.absences(seen.local_times)
    knows_hours = HOUR_OF_DAY in like.features if like else bool(absences.any())
    stage = replace(training.stage, habits=replace(training.stage.habits, seasons=seasons, knows_hours=knows_hours))

    width = len(stage.measures) + len(stage.signs) + len(stage.novelties)
    scales = np.zeros((count, width + 2 * training.followed), SCALE)
    scales["floor"] = scales["least"] = _NEVER_LOUD
    own = Own(
        is_total,
        median,
        spread,
        *training.stillness(seen, median),
        *training.waits(),
        held_out_absences,
        scales,
        np.zeros((count, training.followed), FORECAST),
        training.seen(seen.measures[:, followed], median[:, followed], spread[:, followed]),
        np.where(np.arange(count) < calendars, np.arange(count), -1),
    )
    first_cycles = _first_cycles(seasons, calendars, who, seen.local_times, standard)
    relations = _relations(standard[:, followed], ~wanders[-1, followed])
    shared = Shared(first_cycles, np.zeros((calendars, training.measures), TRACK_RECORD), relations)
    for _ in range(2 if calendars else 1):  # the first run has to find out which season to trust
        own, shared, errors = _tried(training, _with(stage, own, shared._replace(calendars=first_cycles)), seen)

    of_strangers = _errors_as_strangers(training, _with(stage, own, shared), seen)
    own = own._replace(scales=_scales(training, stage, own, errors, of_strangers, wanders))
    return FittedContext(
        _with(stage, own._replace(absences=absences), shared),
        _with(stage, own, shared._replace(calendars=first_cycles)),
    )


def _with(stage: Surprises, own: Own, shared: Shared) -> Surprises:
    return replace(stage, habits=stage.habits.holding(own, shared))


def _first_cycles(
    seasons: Seasons, count: int, who: np.ndarray, local_times: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Calendars for the first `count` entities, with the earliest days, weeks and months that they have room for."""
    calendars, rows = np.full((count, values.shape[1], seasons.places, CYCLES), np.nan, np.float32), who < count
    for places, cycles in zip(*(each.T for each in seasons.locate(local_times[rows])), strict=True):
        means = pd.DataFrame(values[rows]).groupby([cycles, who[rows], places]).mean()
        cycle, entity, place = (means.index.get_level_values(level).to_numpy() for level in range(3))
        firsts = np.unique((entity * seasons.places + place) * CYCLES + cycle % CYCLES, return_index=True)[1]
        calendars[entity[firsts], :, place[firsts], cycle[firsts] % CYCLES] = means.to_numpy()[firsts]
    return calendars


def _relations(levels: np.ndarray, are_steady: np.ndarray) -> np.ndarray:
    """The ridge regression of each steady level on the others. All of them follow from one inverse."""
    relations, steady = np.zeros((levels.shape[1], levels.shape[1])), np.flatnonzero(are_steady)
    whole = levels[:, steady][~np.isnan(levels[:, steady]).any(axis=1)]
    if len(steady) > 1 and len(whole) >= _ROWS_FOR_EACH_RELATION * len(steady):
        precision = np.linalg.inv(np.cov(whole.T) + _RIDGE * np.eye(len(steady)))
        relations[np.ix_(steady, steady)] = np.eye(len(steady)) - precision / np.diag(precision)[:, None]
    return relations.round(9)


def _tried(training: TrainingRows, stage: Surprises, seen: Observed) -> tuple[Own, Shared, np.ndarray]:
    """All that a run over the rows has learnt by its end, and the sizes of its errors."""
    who, own, state, past = training.who, stage.habits.own, Histories(None), Past({}, training.owners)
    errors = stage.judge(state, past, who, seen, stage.values(training.rows, who, seen)).errors
    ends = state.roster.find(past.rows)[np.unique(who, return_index=True)[1][: training.known]]
    scales, forecasts = own.scales.copy(), own.forecasts.copy()
    scales["centre"][:-1] = state.roster.arrays["scales"]["centre"][ends]
    for field in ("errors", "rows"):
        forecasts[field][:-1] = state.roster.arrays["forecasts"][field][ends]
    state.calendars["track_records"]["filled"] = 0
    return (
        own._replace(scales=scales, forecasts=forecasts),
        stage.habits.shared._replace(**state.calendars),
        np.abs(errors),
    )


def _errors_as_strangers(training: TrainingRows, stage: Surprises, seen: Observed) -> np.ndarray:
    """Had no entity any habits of its own."""
    strangers = np.full(len(training.who), training.known)
    values, past = stage.values(training.rows, strangers, seen), Past({}, training.owners)
    return np.abs(stage.as_trained().judge(Histories(None), past, strangers, seen, values).errors)


def _scales(
    training: TrainingRows,
    stage: Surprises,
    own: Own,
    errors: np.ndarray,
    of_strangers: np.ndarray,
    wanders: np.ndarray,
) -> np.ndarray:
    """A unit is the mean error and a far one together, so that a heavy tail raises no more alerts than another."""
    tails = training.each(errors, "quantile", _TAIL)
    pooled_tails, tails[-1] = tails[-1].copy(), training.each(of_strangers, "quantile", _TAIL)[-1]
    sizes = training.each(np.minimum(errors, tails[training.who]), "mean")
    sizes[-1] = training.each(np.minimum(of_strangers, tails[-1]), "mean")[-1]
    units, least, scales = sizes + tails, np.full(sizes.shape, _LEAST_OF_A_LEVEL), own.scales.copy()
    levels, counts = slice(training.levels), slice(training.levels, training.measures)
    slow = slice(counts.stop, len(stage.measures))
    signs = slice(slow.stop, slow.stop + len(stage.signs))
    novelties = slice(signs.stop, signs.stop + len(stage.novelties))
    relations = slice(novelties.stop + training.followed, None)

    margins = 1 + _FEW_FOR_A_RANGE / np.append(training.sizes[:-1], len(errors))[:, None]
    is_adrift = wanders & (own.calendar < 0)[:, None]  # nothing says where such a level will be
    units[:, levels] *= margins * np.where(is_adrift, _OF_WANDERING, 1)
    units[:, relations] *= margins
    least[:, relations] = _LEAST_OF_A_RELATION

    if training.known:  # a short history shows few bursts, so a count's unit leans on that of all entities
        shares = (training.sizes / (training.sizes + 1 / (1 - BULK)))[:-1, None]
        pooled = pooled_tails[counts] + sizes[:-1, counts].mean(axis=0)
        units[:-1, counts] = shares * units[:-1, counts] + (1 - shares) * pooled
    units[-1, counts] += 3 * np.sqrt(training.unknown_variance)
    least[:, counts] = _least_of_counts(stage, own.median[:, counts], tails[:, counts])

    units[:, slow], sizes[:, slow], scales["centre"][:, slow] = 0, 0, 0  # training's own attackers have no say
    least[:, slow] = _OF_SLOW_COUNTS
    least[:, signs] = [1 / (_SILENT if sign.name == SILENCE else _SIGN) for sign in stage.signs]
    least[:, novelties] = _LEAST_OF_A_NOVELTY

    scales["floor"] = scales["least"] = np.maximum(units, least)
    scales["size"], scales["growth"] = sizes, np.fmin(scales["floor"] / sizes, _MOST_GROWTH)
    scales["rows"] = training.sizes.clip(SHORT_HISTORY, MEMORY)[:, None]
    scales["rows"][-1], scales["least"][-1] = SHORT_HISTORY, least[-1]
    scales["rows"][:, slow.start : novelties.stop] = MEMORY  # or a new entity would teach them at once, as it creeps up
    return scales


def _least_of_counts(stage: Surprises, medians: np.ndarray, tails: np.ndarray) -> np.ndarray:
    """Three deviations of a Poisson count. Of an amount that was nearly always 0, nothing shows how much is much."""
    least = np.log1p(3 * np.exp(-medians / 2)).clip(min=_LEAST_OF_A_COUNT)
    are_amounts = np.array([stage.inner.feature(name).kind is Kind.AMOUNT for name in stage.counts], bool)
    return np.where(are_amounts & (medians + tails == 0), _OF_UNKNOWN_AMOUNTS, least)
