"""The one scale of surprise: an error, against the errors that its entity has had. Few get beyond 1."""

from typing import Any

import numpy as np

from ocad.compiled import compiled

MEMORY = 1000
"""The rows over which all that runs along is averaged."""
SHORT_HISTORY = 24
"""The rows that everyone's history counts for with a new entity, and that a change for good takes to settle."""
_RECENT = 5  # rows
_FALL, _AFTERMATH = 3, 1.25
_OF_ONE_ERROR = 0.5

SCALE = np.dtype(
    [(name, "f4") for name in ("centre", "last", "recent", "shown", "size", "floor", "least", "growth", "rows")]
)
"""`centre` is the mean error, and `last` the latest beside that. `recent` is the mean of the last few, `shown` what
counted of it, and `size` the mean size of that, over so many `rows`. The unit of surprise is `growth` times the size,
and at least `floor`. A new entity's floor is everyone's, and sinks toward `least` as its own history grows."""

ORIGIN = np.dtype([("present", "f4"), ("former", "f4"), ("rows_left", "f4")])
"""How far a measure has moved for good, and the same before its last move, which holds for some rows more."""


@compiled
def unit(scale: Any) -> float:
    return float(max(scale["floor"], scale["growth"] * scale["size"]))


@compiled
def excess(scale: Any, error: float) -> float:
    """The surprise of what is odd only if it is high, as a count is."""
    scale["shown"] = max(error - max(scale["centre"], 0.0), 0.0)
    return float(scale["shown"] / unit(scale))


@compiled
def shift(scale: Any, error: float) -> float:
    """That of the last errors' mean, in which a small shift adds up. An error of 0 is none, wherever the centre is."""
    beside_centre = error - scale["centre"]
    scale["shown"] = _recent(scale, beside_centre if abs(beside_centre) < abs(error) else error)
    return float(scale["shown"] / unit(scale))


@compiled
def swing(scale: Any, error: float) -> float:
    """That of the last errors' mean size, or of a single large one."""
    scale["shown"] = max(_recent(scale, abs(error)), _OF_ONE_ERROR * abs(error))
    return float(scale["shown"] / unit(scale))


@compiled
def _recent(scale: Any, error: float) -> float:
    """An error far below those before it shows that what was odd is over, and must raise no further alert.

    So the mean then counts as no more than a usual high one. It counts again if the next error is high, and so shows
    that the incident goes on. Otherwise it is dropped, as that of a single spike is at once.
    """
    side, before = np.sign(scale["recent"]), abs(scale["recent"])
    last, usual = side * scale["last"], max(_AFTERMATH * (unit(scale) - 2 * scale["size"]), scale["size"])
    was_spike, was_over = last > before * _RECENT / 2, abs(scale["shown"]) < 0.999 * before
    going_on = max(
        (last if was_spike else before) / _FALL, min(before, 2 * (unit(scale) if was_over else scale["size"]))
    )
    if before > usual and side * error < going_on:
        scale["recent"], before = side * min(before, usual if was_spike or was_over else _RECENT * usual), usual
    scale["last"] = error
    scale["recent"] += (error - scale["recent"]) / _RECENT
    return float(side * before + (error - side * before) / _RECENT)


@compiled
def learn(scale: Any, error: float) -> None:
    scale["rows"] = min(scale["rows"] + 1, MEMORY)
    if scale["rows"] < MEMORY:
        scale["floor"] = max(scale["floor"] * (1 - 0.5 / scale["rows"]), scale["least"])
    scale["centre"] += (error - scale["centre"]) / scale["rows"]
    scale["size"] += (abs(scale["shown"]) - scale["size"]) / scale["rows"]


@compiled
def start_anew(scale: Any) -> None:
    """After a change for good, the present is normal, and the rows to come set the size."""
    scale["centre"] += scale["shown"]
    scale["recent"], scale["rows"] = 0, 1


@compiled
def is_settling(scale: Any) -> bool:
    return bool(scale["rows"] < SHORT_HISTORY)


@compiled
def from_origin(origin: Any, value: float, usual: float) -> float:
    """A measure that goes back to where it was before it moved is no surprise."""
    if origin["rows_left"] > 0:
        origin["rows_left"] -= 1
        if 2 * abs(value - origin["former"] - usual) < abs(value - origin["present"] - usual):
            move(origin, origin["former"] - origin["present"])
    return float(value - origin["present"])


@compiled
def move(origin: Any, distance: float) -> None:
    origin["former"], origin["rows_left"] = origin["present"], MEMORY
    origin["present"] += distance
