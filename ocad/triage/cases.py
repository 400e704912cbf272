"""A stream's entities in the order in which to look at them, each with its episodes and its timeline."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from ocad.features.times.clock import time_text
from ocad.scoring.output import URGENCY
from ocad.scoring.scored import Scored


@dataclass(frozen=True)
class Timeline:
    """Every scored row that is not silenced."""

    entities: np.ndarray
    times: np.ndarray
    """In microseconds, or else the rows' numbers."""
    has_clock: bool
    surprises: np.ndarray
    flags: np.ndarray
    records: np.ndarray
    """How many each row sums up."""
    names: pa.Array
    """Of the entities."""


@dataclass(frozen=True)
class Cases:
    timeline: Timeline
    episodes: Scored
    """The worst alert of each. An entity's stand together, worst first, and the entities in their rank."""
    owners: np.ndarray
    """Each episode's entity, as in the timeline."""
    alerts: Scored
    members: np.ndarray
    """The position of each alert's episode."""

    @classmethod
    def of(cls, timeline: Timeline, alerts: Scored) -> Self:
        """Single rows' entities are ranked by their worst alert."""
        grain, entities, scores = alerts.grain, timeline.entities[timeline.flags], alerts["score"]
        episodes = _episodes(entities, alerts["incident"] if "incident" in alerts else np.arange(len(alerts)))
        sizes = np.bincount(episodes)
        worst = np.lexsort((-scores, episodes))[np.cumsum(sizes) - sizes]
        owners, counts = entities[worst], np.bincount(timeline.entities)
        highest = np.full(len(counts), -np.inf)
        np.maximum.at(highest, entities, scores)
        priority = priorities(timeline.entities, timeline.surprises) if grain.is_summary else highest
        columns = {
            "priority": priority[owners],
            "windows": counts[owners],
            "alerts": np.bincount(entities)[owners],
            "episodes": np.bincount(owners)[owners],
            "episode_alerts": sizes,
            "places": _joined_lists(alerts.batch["places"], episodes),
        }
        if URGENCY in alerts:
            columns[URGENCY] = highest_of(episodes, alerts[URGENCY])
        if timeline.has_clock and (grain.length or not grain.is_summary):
            columns |= _spans(timeline.times[timeline.flags], episodes, grain.length or 0)
        turns = np.arange(len(counts)) if grain.is_summary else _first_worst(entities, scores, highest)
        order = np.lexsort((-scores[worst], turns[owners], -highest[owners], -priority[owners]))
        ranked = alerts.take(worst).with_columns(columns).take(order)
        return cls(timeline, ranked, owners[order], alerts, np.argsort(order)[episodes])

    def leaders(self) -> np.ndarray:
        """The position of each entity's worst episode."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))


def _first_worst(entities: np.ndarray, scores: np.ndarray, highest: np.ndarray) -> np.ndarray:
    """Entities that tie are in the order of their worst alerts, as in a shortlist."""
    firsts, worst = np.full(len(highest), len(scores)), np.flatnonzero(scores == highest[entities])
    np.minimum.at(firsts, entities[worst], worst)
    return firsts


def _episodes(entities: np.ndarray, incidents: np.ndarray) -> np.ndarray:
    """The number of each alert's episode, which is its entity's part in an incident."""
    return np.unique(np.stack([entities, incidents], axis=1), axis=0, return_inverse=True)[1].ravel()


def highest_of(groups: np.ndarray, urgencies: np.ndarray) -> np.ndarray:
    """A row that stands for a group of alerts is as urgent as the most urgent of them."""
    highest = np.zeros(groups.max(initial=-1) + 1)
    np.maximum.at(highest, groups, urgencies)
    return highest


def _spans(times: np.ndarray, episodes: np.ndarray, length: int) -> dict[str, pa.Array]:
    times, sizes = times[np.lexsort((times, episodes))], np.bincount(episodes)
    starts, ends = times[np.cumsum(sizes) - sizes], times[np.cumsum(sizes) - 1] + length
    return {"episode_start": time_text(starts, length), "episode_end": time_text(ends, length)}


def _joined_lists(lists: pa.Array, groups: np.ndarray) -> pa.Array:
    ordered = lists.take(np.argsort(groups, kind="stable"))
    return pa.ListArray.from_arrays(ordered.offsets.take(np.r_[0, np.cumsum(np.bincount(groups))]), ordered.values)


def priorities(entities: np.ndarray, surprises: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
    """How far each entity's windows, taken together, are from what chance would give an entity with that many.

    For the k that gives most: the mean of its k highest surprises, less what chance gives, times the cube root of k.
    Among n normal windows that mean is about 1 + log(n / k), so that mere volume earns nothing. `among` has each
    one's n, if these surprises are not all that it has.
    """
    order = np.lexsort((-surprises, entities))
    entities, surprises, sizes = entities[order], surprises[order], np.bincount(entities)
    starts = np.cumsum(sizes) - sizes
    counts = np.arange(1, len(order) + 1) - starts[entities]
    sums = np.cumsum(surprises)
    means = (sums - np.r_[0, sums][starts][entities]) / counts
    found = (means - 1 - np.log((sizes if among is None else among)[entities] / counts)) * np.cbrt(counts)
    return np.maximum.reduceat(found, starts).round(3) if len(order) else np.empty(0)
