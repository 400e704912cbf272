"""Row after row: expect each value, put its errors on the scale of surprise, and learn from it unless it is loud.

A row's values are, in this order: the levels that are followed, the other levels, the counts, the slow counts, the
signs, and the novelties. Each has an error against what is usual. A followed level has two more: against its forecast,
and against the other followed levels.
"""

from typing import Any, NamedTuple

import numpy as np

from ocad.compiled import compiled
from ocad.features.context import forecast as forecasts
from ocad.features.context import scale as scales
from ocad.features.feature import NORM_ORDER
from ocad.features.incidents import add_alert, has_lasted, is_open

_ODD, LOUD = 1.0, 2.5  # an odd value is kept out of the calendar, and a loud one out of all that is learnt
_OF_A_LEVEL = 0.7  # it strays from the usual further than training shows, more often than a forecast fails
_FAR = 0.4  # for a level two spreads from training's, however long it has been there. That alone is no alert
_PEAK = 3  # spreads. A peak that is taller than this varies more in proportion, up to as many times
_BAND = 4  # mean errors of the forecast, within which nearly all single values lie

_VERDICT = np.dtype([(name, "f8") for name in ("usual", "leeway", "powers", "loudest", "expected", "by_others")])
"""On one value, while it is worked out. `expected` goes with the `loudest` of its surprises, and `powers` sums all."""


class Readings(NamedTuple):
    values: np.ndarray
    """(rows, values), in units of their entity's spread from its median. One that is NaN is passed over."""
    entities: np.ndarray
    """Positions in the first four arrays of `Running`."""
    calendars: np.ndarray
    """Positions in the last two, or -1."""
    steps: np.ndarray
    days: np.ndarray
    places: np.ndarray
    cycles: np.ndarray


class Running(NamedTuple):
    """All that runs along."""

    scales: np.ndarray
    """(entities, errors): each value's against the usual, then those against the forecast, then against the others."""
    incidents: np.ndarray
    """(entities, values)."""
    origins: np.ndarray
    """(entities, levels)."""
    forecasts: np.ndarray
    """(entities, followed levels)."""
    calendars: np.ndarray
    """(calendars, levels and counts, places, cycles)."""
    track_records: np.ndarray


class Judged(NamedTuple):
    surprises: np.ndarray
    """(rows, values), with the sign of the loudest error."""
    expected: np.ndarray
    """By whatever that error is against."""
    usual: np.ndarray
    bands: np.ndarray
    """How far from the usual a value may be."""
    errors: np.ndarray
    """(rows, errors), before they are scaled."""
    are_held: np.ndarray
    """Whether some value of the row is loud, and so has not been learnt."""


def judged(rows: Readings, known: Running, relations: np.ndarray, slow_counts: int, adapts: bool) -> Judged:
    """`relations` is (followed, followed): each level's weights for the others."""
    if not relations.any():  # as in a wide series, where looking through them would take most of the time
        relations = relations[:0]
    surprises, expected, usual, bands = np.zeros((4, *rows.values.shape))
    errors = np.full((len(rows.values), known.scales.shape[1]), np.nan)
    found = Judged(surprises, expected, usual, bands, errors, np.zeros(len(errors), bool))
    _judge(rows, known, relations, slow_counts, adapts, np.zeros(1, forecasts.GUESS), np.zeros(1, _VERDICT), found)
    return found


@compiled
def _judge(
    rows: Readings,
    known: Running,
    relations: np.ndarray,
    slow_counts: int,
    adapts: bool,
    guesses: np.ndarray,
    verdicts: np.ndarray,
    found: Judged,
) -> None:
    followed, levels, measures = known.forecasts.shape[1], known.origins.shape[1], known.calendars.shape[1]
    width, guess, verdict = rows.values.shape[1], guesses[0], verdicts[0]
    for row in range(len(rows.values)):
        entity, calendar, step, day = rows.entities[row], rows.calendars[row], rows.steps[row], rows.days[row]
        values, own, places, cycles = rows.values[row], known.scales[entity], rows.places[row], rows.cycles[row]
        for at in range(width):
            value, scale, incident = values[at], own[at], known.incidents[entity, at]
            if np.isnan(value):
                continue
            guess["count"], verdict["usual"], has_calendar = 1, 0.0, calendar >= 0 and at < measures
            if has_calendar:
                forecasts.consult(known.calendars[calendar, at], places, cycles, guess)
                verdict["usual"] = forecasts.usual(known.track_records[calendar, at], guess)
            if at < levels:
                value = scales.from_origin(known.origins[entity, at], value, verdict["usual"])
            origin = values[at] - value

            _against_usual(verdict, scale, value, origin, at < levels)
            found.usual[row, at], found.errors[row, at] = verdict["expected"], scale["shown"]
            band = scales.unit(scale)
            if at < followed:
                of_forecast, of_others = own[width + at], own[width + followed + at]
                _against_forecast(verdict, of_forecast, known.forecasts[entity, at], guess, value, origin)
                found.errors[row, width + at], band = of_forecast["shown"], max(band, _BAND * of_forecast["size"])
                if _against_others(verdict, of_others, values, relations, at):
                    found.errors[row, width + followed + at] = of_others["shown"]
            loudness = verdict["powers"] ** (1 / NORM_ORDER) if at < followed else abs(verdict["loudest"])
            found.surprises[row, at] = np.copysign(loudness, verdict["loudest"])
            found.expected[row, at], found.bands[row, at] = verdict["expected"], verdict["leeway"] * band

            was_calm = not is_open(incident, step)
            is_held = _holds(scale, incident, step, day, loudness, measures <= at < measures + slow_counts)
            found.are_held[row] |= is_held
            learns = adapts and not is_held and not _is_onset(scale)
            if at < followed:
                forecasts.follow(known.forecasts[entity, at], guess, value, was_calm, loudness > _ODD, learns)
            if learns:
                scales.learn(scale, (value - verdict["usual"]) / verdict["leeway"])
                if at < followed:
                    scales.learn(own[width + at], 0.0)
                    if not np.isnan(verdict["by_others"]):
                        scales.learn(own[width + followed + at], values[at] - verdict["by_others"])
                if has_calendar and (loudness < _ODD or scales.is_settling(scale)):
                    record = known.track_records[calendar, at]
                    forecasts.remember(known.calendars[calendar, at], record, places, cycles, guess, value)
            elif adapts and is_held and has_lasted(incident, day):
                incident["alerts"] = 0
                scales.start_anew(scale)
                if at < levels:  # so that the calendar and the forecast hold at the new level
                    scales.move(known.origins[entity, at], verdict["leeway"] * scale["centre"])
                    scale["centre"] = 0
                if at < followed:
                    known.forecasts[entity, at]["turns"] = 0
                    scales.start_anew(own[width + at])
                    scales.start_anew(own[width + followed + at])


@compiled
def _against_usual(verdict: Any, scale: Any, value: float, origin: float, is_level: bool) -> None:
    verdict["leeway"] = min(max(abs(verdict["usual"]) / _PEAK, 1.0), _PEAK) if is_level else 1.0
    error = (value - verdict["usual"]) / verdict["leeway"]
    verdict["loudest"] = _OF_A_LEVEL * scales.shift(scale, error) if is_level else scales.excess(scale, error)
    verdict["powers"] = verdict["loudest"] ** NORM_ORDER
    verdict["expected"] = origin + verdict["usual"] + verdict["leeway"] * scale["centre"]


@compiled
def _against_forecast(verdict: Any, scale: Any, state: Any, guess: Any, value: float, origin: float) -> None:
    ahead = forecasts.forecast(state, guess, value, scale["size"])
    _add(verdict, np.copysign(scales.swing(scale, (value - ahead) / verdict["leeway"]), value - ahead), origin + ahead)
    verdict["powers"] += (_FAR * min(abs(origin + value) / 2, 1.0)) ** NORM_ORDER


@compiled
def _against_others(verdict: Any, scale: Any, values: np.ndarray, relations: np.ndarray, at: int) -> bool:
    """False if the level goes with no other, or if one that it needs is missing."""
    by_others, is_related = 0.0, False
    for other in range(len(relations)):
        if relations[at, other]:
            by_others, is_related = by_others + relations[at, other] * values[other], True
    verdict["by_others"] = by_others if is_related else np.nan
    if np.isnan(verdict["by_others"]):
        return False
    _add(verdict, scales.shift(scale, values[at] - by_others), by_others + scale["centre"])
    return True


@compiled
def _add(verdict: Any, surprise: float, expected: float) -> None:
    verdict["powers"] += surprise**NORM_ORDER
    if abs(surprise) > abs(verdict["loudest"]):
        verdict["loudest"], verdict["expected"] = surprise, expected


@compiled
def _holds(scale: Any, incident: Any, step: int, day: float, loudness: float, is_slow: bool) -> bool:
    """Whether the value is part of an incident. While a change settles, it must be much louder than that change was.

    A slow count creeps up by its nature, so it is held early, and for as long as the loudest.
    """
    least = (_ODD if is_slow else LOUD) * (max(incident["loudness"], 1.0) if scales.is_settling(scale) else 1.0)
    if loudness > least:
        add_alert(incident, step, day, np.inf if is_slow else loudness)
    return bool(loudness > least)


@compiled
def _is_onset(scale: Any) -> bool:
    """Whether the latest error would be loud if it lasted. Its mean takes some rows to show that."""
    return bool(_OF_A_LEVEL * abs(scale["last"]) > LOUD * scales.unit(scale) and not scales.is_settling(scale))
