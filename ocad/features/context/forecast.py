"""What a value should be: by the same time on earlier days, and by its recent past.

There is a guess from training's median and one from each season. Each is weighed by the errors that it has made on rows
that it had not seen yet, so the day, the week or the month wins by itself.
"""

from typing import Any

import numpy as np

from ocad.compiled import compiled
from ocad.features.context.scale import MEMORY
from ocad.features.context.seasons import CYCLES, SEASONS

_GUESSES = 1 + len(SEASONS)
_SPANS = (2.0, 8.0, 32.0)  # the rows over which a forecast averages how far values have been from a guess
_SHARPNESS = 8  # a guess whose errors are a tenth larger than another's counts half as much


GUESS = np.dtype([("count", "i8"), ("values", "f8", (_GUESSES,)), ("room", "f8", (CYCLES,))])
"""The guesses for one value, and room to sort a season's cycles."""

TRACK_RECORD = np.dtype([("errors", "f4", (_GUESSES,)), ("rows", "f4"), ("filled", "f4"), ("slot", "i8")])
"""The guesses' mean errors over so many `rows`, and how many rows the calendar has had in its latest slot."""

FORECAST = np.dtype(
    [
        *((name, "f8", (len(_SPANS), _GUESSES)) for name in ("offsets", "before", "errors")),
        ("rows", "f8"),
        ("turns", "f8"),
        ("was_odd", "?"),
    ]
)
"""How far values have lately been from each guess, the same before the latest row, odd stretch or incident, and the
mean errors over so many `rows`. `turns` counts the rows of this stream."""


@compiled
def consult(calendar: np.ndarray, places: np.ndarray, cycles: np.ndarray, guess: Any) -> None:
    """Each season guesses the median of its earlier cycles. A coarser guess breaks ties, and stands in for none."""
    coarser, room, guess["count"] = 0.0, guess["room"], 1 + len(places)
    for season in range(len(places)):
        count = 0
        for cycle in range(CYCLES):
            value = calendar[places[season], cycle]
            if cycle != cycles[season] % CYCLES and not np.isnan(value):
                at = count
                while at and room[at - 1] > value:
                    room[at] = room[at - 1]
                    at -= 1
                room[at] = value
                count += 1
        guess["values"][1 + season] = min(max(coarser, room[(count - 1) // 2]), room[count // 2]) if count else coarser
        coarser = guess["values"][1]


@compiled
def _weight(error: float, least: float) -> float:
    return (least / error) ** _SHARPNESS if error > least else 1.0


@compiled
def usual(record: Any, guess: Any) -> float:
    least, total, weights = np.inf, 0.0, 0.0
    for at in range(guess["count"]):
        least = min(least, record["errors"][at])
    for at in range(guess["count"]):
        weight = _weight(record["errors"][at], least)
        total, weights = total + weight * guess["values"][at], weights + weight
    return total / weights


@compiled
def remember(
    calendar: np.ndarray, record: Any, places: np.ndarray, cycles: np.ndarray, guess: Any, value: float
) -> None:
    """Hold each guess to its error, and enter the value in the calendar."""
    record["rows"] = min(record["rows"] + 1, MEMORY)
    for at in range(guess["count"]):
        record["errors"][at] += (abs(value - guess["values"][at]) - record["errors"][at]) / record["rows"]
    slot = cycles[0] * len(calendar) + places[0]
    record["filled"] = record["filled"] + 1 if slot == record["slot"] else 1
    record["slot"] = slot
    for season in range(len(places)):
        place, cycle = places[season], cycles[season] % CYCLES
        mean = value if record["filled"] == 1 else calendar[place, cycle]
        calendar[place, cycle] = mean + (value - mean) / record["filled"]


@compiled
def forecast(state: Any, guess: Any, value: float, usual_error: float) -> float:
    """A value that comes back to where it was before a spike or an incident is expected. So is a stream's first."""
    if not state["turns"]:
        return value
    ahead = back = 0.0
    for span in range(len(_SPANS)):
        least, of_now, of_before, weights = np.inf, 0.0, 0.0, 0.0
        for at in range(guess["count"]):
            least = min(least, state["errors"][span, at])
        for at in range(guess["count"]):
            weight = _weight(state["errors"][span, at], least)
            of_now += weight * (guess["values"][at] + state["offsets"][span, at])
            of_before += weight * (guess["values"][at] + state["before"][span, at])
            weights += weight
        ahead, back = ahead + of_now / weights / len(_SPANS), back + of_before / weights / len(_SPANS)
    if state["turns"] == 1 or abs(value - back) >= abs(value - ahead) or abs(ahead - back) <= usual_error:
        return ahead
    for span in range(len(_SPANS)):
        for at in range(guess["count"]):
            state["offsets"][span, at] = state["before"][span, at]
    return back


@compiled
def follow(state: Any, guess: Any, value: float, is_calm: bool, is_odd: bool, learns: bool) -> None:
    """`is_calm` if no incident was open before this row."""
    learns, is_calm = learns and state["turns"] > 0, is_calm and not state["was_odd"]
    state["was_odd"] = is_odd
    state["rows"] = min(state["rows"] + learns, MEMORY)
    state["turns"] += 1
    for span in range(len(_SPANS)):
        for at in range(guess["count"]):
            error = value - guess["values"][at] - state["offsets"][span, at]
            if learns:
                state["errors"][span, at] += (abs(error) - state["errors"][span, at]) / state["rows"]
            if is_calm:
                state["before"][span, at] = state["offsets"][span, at]
            state["offsets"][span, at] += error / min(_SPANS[span], state["turns"])
