"""A stream's entities in the order in which to look at them, each with its episodes and its timeline."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.features.times import time_text
from ocad.scoring.output import URGENCY
from ocad.scoring.scored import Scored
from ocad.triage.priority import priorities
from ocad.triage.urgency import highest_of

_FURTHEST_STEP = 2  # in windows, so that one quiet window does not end an episode


@dataclass(frozen=True)
class Timeline:
    """Every scored row that is not silenced."""

    entities: np.ndarray
    times: np.ndarray
    """In microseconds, or else the rows' numbers."""
    has_clock: bool
    surprises: np.ndarray
    flags: np.ndarray


@dataclass(frozen=True)
class Cases:
    timeline: Timeline
    episodes: Scored
    """The worst alert of each. An entity's stand together, worst first, and the entities in their rank."""
    owners: np.ndarray
    """Each episode's entity, as in the timeline."""

    def leaders(self) -> np.ndarray:
        """The position of each entity's worst episode."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))


class Watch:
    """Keeps the alerts that pass it, and a few numbers about every other row."""

    def __init__(self) -> None:
        self._alerts: list[Scored] = []
        self._rows: list[pa.RecordBatch] = []

    def __call__(self, stream: Iterable[Scored]) -> Iterator[Scored]:
        for scored in stream:
            rows = scored.batch.select(["entity", "time", "row", "surprise", "anomaly"])
            self._rows.append(rows.filter(pc.equal(scored.batch["silenced"], 0)) if "silenced" in scored else rows)
            self._alerts.append(scored.alerts())
            yield scored

    @cached_property
    def cases(self) -> Cases:
        """Once the stream has ended. Single rows' entities are ranked by their worst alert."""
        timeline, alerts = self._timeline(), Scored.joined(self._alerts)
        keys, entities, scores = alerts.keys, timeline.entities[timeline.flags], alerts["score"]
        episodes = _episodes(timeline, keys.length)
        sizes = np.bincount(episodes)
        worst = np.lexsort((-scores, episodes))[np.cumsum(sizes) - sizes]
        owners, counts = entities[worst], np.bincount(timeline.entities)
        highest = np.full(len(counts), -np.inf)
        np.maximum.at(highest, entities, scores)
        priority = priorities(timeline.entities, timeline.surprises) if keys.count else highest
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
        if timeline.has_clock and (keys.length or not keys.count):
            columns |= _spans(timeline.times[timeline.flags], episodes, keys.length or 0)
        order = np.lexsort((-scores[worst], owners, -highest[owners], -priority[owners]))
        return Cases(timeline, alerts.take(worst).with_columns(columns).take(order), owners[order])

    def _timeline(self) -> Timeline:
        rows = pa.concat_batches(self._rows)
        has_clock = not rows["time"].null_count
        return Timeline(
            rows["entity"].dictionary_encode().indices.to_numpy(),
            rows["time" if has_clock else "row"].to_numpy(),
            has_clock,
            rows["surprise"].to_numpy(),
            rows["anomaly"].to_numpy() == 1,
        )


def _episodes(timeline: Timeline, length: int | None) -> np.ndarray:
    """The number of each alert's episode. Without windows of time, the entity's own rows are the steps."""
    steps = timeline.times // length if length else np.argsort(np.lexsort((timeline.times, timeline.entities)))
    entities, steps = timeline.entities[timeline.flags], steps[timeline.flags]
    order = np.lexsort((steps, entities))
    is_new = (np.diff(entities[order], prepend=-1) != 0) | (np.diff(steps[order], prepend=0) > _FURTHEST_STEP)
    return (np.cumsum(is_new) - 1)[np.argsort(order)]


def _spans(times: np.ndarray, episodes: np.ndarray, length: int) -> dict[str, pa.Array]:
    times, sizes = times[np.lexsort((times, episodes))], np.bincount(episodes)
    starts, ends = times[np.cumsum(sizes) - sizes], times[np.cumsum(sizes) - 1] + length
    return {"episode_start": time_text(starts, length), "episode_end": time_text(ends, length)}


def _joined_lists(lists: pa.Array, groups: np.ndarray) -> pa.Array:
    ordered = lists.take(np.argsort(groups, kind="stable"))
    return pa.ListArray.from_arrays(ordered.offsets.take(np.r_[0, np.cumsum(np.bincount(groups))]), ordered.values)
