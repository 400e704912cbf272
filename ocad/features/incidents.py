"""The one tracker of incidents. Episodes, urgency, a column's scale and the threshold all go by it.

A step is one of an entity's rows, or the length of a window. An alert's loudness is about 1 where alerts begin.
"""

from typing import Any

import numpy as np

from ocad.compiled import compiled

QUIET = 8
"""An incident is over after this many steps without an alert."""
_PATIENCE, _FEWEST_ALERTS, _MOST_ALERTS, _MOST_DAYS = 4, 24, 500, 3
_FADING = 0.25  # alerts for each step between two incidents

INCIDENT = np.dtype([("last", "i8"), ("began", "f4"), ("alerts", "f4"), ("loudness", "f4")])
"""The step of its latest alert, the day of its first, how many it has had, and their mean loudness. One that comes soon
after another takes over the alerts that have not faded."""


@compiled
def is_open(incident: Any, step: int) -> bool:
    """An alert far ahead of this step had a wrong time, and counts as little as one long before it."""
    return bool(incident["alerts"] > 0 and abs(step - incident["last"]) <= QUIET + 1)


@compiled
def add_alert(incident: Any, step: int, day: float, loudness: float) -> None:
    if is_open(incident, step):
        step = max(step, incident["last"])  # a late window's
    else:
        incident["alerts"] = max(incident["alerts"] - _FADING * abs(step - incident["last"]), 0)
        # It has a day to go at least, or its first rows would be taken for the level that it has moved to.
        incident["began"] = max(incident["began"], day - (_MOST_DAYS - 1)) if incident["alerts"] else day
    incident["last"] = step
    incident["alerts"] += 1
    incident["loudness"] += (min(loudness, _MOST_ALERTS) - incident["loudness"]) / incident["alerts"]


@compiled
def has_lasted(incident: Any, day: float) -> bool:
    """So long that it is a change for good, which may be learnt. Twice as loud takes four times as long."""
    needed = min(_PATIENCE * incident["loudness"] ** 2, _MOST_ALERTS)
    is_long = incident["alerts"] >= needed or day - incident["began"] >= _MOST_DAYS
    return bool(is_long and incident["alerts"] >= _FEWEST_ALERTS)
