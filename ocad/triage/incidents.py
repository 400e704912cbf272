"""One notice for each incident: which alerts are worth waking someone for, and how much."""

import math
from collections import OrderedDict
from dataclasses import dataclass, field

import numpy as np

from ocad.scoring.adaptation import MOST_ENTITIES
from ocad.scoring.output import URGENCY
from ocad.scoring.scored import Scored

QUIET = 12
"""An incident is over after this many of an entity's rows, or lengths of a window, without an alert."""
_LEAP = 2  # times the heaviest recent alert
_CREEP = 12  # times the last notice, for an incident that gets worse by small steps
_LOOKING_BACK = 100  # steps, for which an alert takes the edge off those after it
_PER_SURPRISE = 0.002  # so that an alert has some weight even if each of its values is known


@dataclass
class Incident:
    last: int
    next_notice: float = 0.0
    """The weight past which it is much worse, however slowly it gets there."""
    worst: list[tuple[int, float]] = field(default_factory=list)
    """The step and weight of each recent alert that no later one outweighs, so the heaviest is first."""


@dataclass
class Notices:
    """Of one stream. It adds the column `urgency`."""

    incidents: OrderedDict[str, Incident] = field(default_factory=OrderedDict)

    def __call__(self, scored: Scored) -> Scored:
        urgencies, rows = np.zeros(len(scored)), np.flatnonzero(scored["anomaly"])
        length, has_times = scored.grain.length, not scored.batch["time"].null_count
        steps = scored["time"] // length if length and has_times else scored["turn"]
        figures = (each[rows].tolist() for each in (steps, scored["novelty"], scored["surprise"]))
        entities = scored.batch["entity"].take(rows).to_pylist()
        if scored.input is not None and scored.input.facts.are_early:  # these must not end an incident of the present
            entities = [f"{entity}\0early" for entity in entities]
        alerts = zip(entities, *figures, strict=True)
        urgencies[rows] = [self._urgency(*alert) for alert in alerts]
        return scored.with_columns({URGENCY: urgencies})

    def _urgency(self, entity: str, step: int, novelty: float, surprise: float) -> float:
        """An alert far ahead of this one had a wrong time, and counts as little as one long before it."""
        incident = self.incidents.pop(entity, None) or Incident(step - QUIET - 1)
        least = _PER_SURPRISE * max(surprise, 1)
        weight, recent = least + novelty, [each for each in incident.worst if abs(step - each[0]) <= _LOOKING_BACK]
        is_new, heaviest = abs(step - incident.last) > QUIET, recent[0][1] if recent else 0.0
        next_notice = min(_CREEP * weight, _LEAP * heaviest) if is_new else incident.next_notice
        has_crept = not is_new and weight > max(heaviest, next_notice)
        is_much_worse = weight > _LEAP * heaviest or has_crept
        if is_much_worse:
            next_notice = _CREEP * weight
        worst = [each for each in recent if each[1] > weight] + [(step, weight)]
        self.incidents[entity] = Incident(step if is_new else max(step, incident.last), next_notice, worst)
        if len(self.incidents) > MOST_ENTITIES:
            self.incidents.popitem(last=False)
        if is_much_worse:
            return round(math.log2(1 + weight), 4)
        return round(math.log2(1 + least), 4) if is_new else 0.0


def highest_of(groups: np.ndarray, urgencies: np.ndarray) -> np.ndarray:
    """A row that stands for a group of alerts is as urgent as the most urgent of them."""
    highest = np.zeros(groups.max(initial=-1) + 1)
    np.maximum.at(highest, groups, urgencies)
    return highest
