"""A stream's entities in the order in which to look at them, each with its episodes and its timeline."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ocad.errors import InputError
from ocad.features.times import Clock, time_text
from ocad.features.windows import PLACES, START
from ocad.scoring.alerts import Scored, output_name
from ocad.scoring.priority import priorities, surprise
from ocad.scoring.shortlist import group_keys
from ocad.tables import Chunk, Role

if TYPE_CHECKING:
    from ocad.detector import Detector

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
    columns: Sequence[str]
    """Those that name an entity."""

    def leaders(self) -> np.ndarray:
        """The position of each entity's worst episode."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))


class Watch:
    """Keeps the alerts that pass it, and a few numbers about every other row."""

    def __init__(self, detector: "Detector", by: Sequence[str]) -> None:
        self._detector, self._windows = detector, detector.stage.windows
        self._columns = [output_name(name, bool(self._windows)) for name in by]
        self._alerts: list[Scored] = []
        self._rows: list[pa.RecordBatch] = []
        self._clock: Clock | None = None

    def __call__(self, stream: Iterable[Scored]) -> Iterator[Scored]:
        for scored in stream:
            heard = (
                scored.take(np.flatnonzero(scored["silenced"] == 0))
                if "silenced" in scored.batch.schema.names
                else scored
            )
            columns = {"entity": group_keys(heard.batch, self._columns), "time": self._times(heard)}
            self._rows.append(
                pa.record_batch(columns | {name: heard.batch[name] for name in ("row", "score", "anomaly")})
            )
            self._alerts.append(heard.take(np.flatnonzero(heard["anomaly"])))
            yield scored

    def _times(self, scored: Scored) -> pa.Array:
        """Single rows were never promised to have times that can be read. They only serve the page."""
        if self._windows and self._windows.length:
            return scored.batch[START]
        names = [output_name(name) for name, role in self._detector.encoder.roles.items() if role is Role.TIME]
        if names and names[0] in scored.batch.schema.names and len(scored):
            chunk = Chunk(scored.batch, "", scored["row"])
            with suppress(InputError):
                self._clock = self._clock or Clock.of(chunk, names[0])
                return pa.array(self._clock.read(chunk))
        return pa.nulls(len(scored), pa.int64())

    @cached_property
    def cases(self) -> Cases:
        """Once the stream has ended."""
        timeline, alerts = self._timeline(), Scored.joined(self._alerts)
        entities, scores = timeline.entities[timeline.flags], alerts["score"]
        episodes = self._episodes(timeline)
        by_episode = np.lexsort((-scores, episodes))
        sizes = np.bincount(episodes)
        worst = by_episode[np.cumsum(sizes) - sizes]
        owners, counts = entities[worst], np.bincount(timeline.entities)
        highest = np.full(len(counts), -np.inf)
        np.maximum.at(highest, entities, scores)
        priority = priorities(timeline.entities, timeline.surprises) if self._windows else highest
        columns = {
            "priority": priority[owners],
            "windows": counts[owners],
            "alerts": np.bincount(entities)[owners],
            "episodes": np.bincount(owners)[owners],
            **self._spans(timeline, episodes),
            "episode_alerts": sizes,
        }
        if self._windows:
            columns[PLACES] = _joined_lists(alerts.batch[PLACES], episodes)
        order = np.lexsort((-scores[worst], owners, -highest[owners], -priority[owners]))
        return Cases(timeline, alerts.take(worst).with_columns(columns).take(order), owners[order], self._columns)

    def _timeline(self) -> Timeline:
        rows = pa.concat_batches(self._rows)
        has_clock = not rows["time"].null_count
        return Timeline(
            rows["entity"].dictionary_encode().indices.to_numpy(),
            rows["time" if has_clock else "row"].to_numpy(),
            has_clock,
            surprise(rows["score"].to_numpy(), self._detector.calibration.scores),
            rows["anomaly"].to_numpy() == 1,
        )

    def _episodes(self, timeline: Timeline) -> np.ndarray:
        """The number of each alert's episode. Without windows of time, the entity's own rows are the steps."""
        if self._windows and self._windows.length:
            steps = timeline.times // self._windows.length
        else:
            steps = np.argsort(np.lexsort((timeline.times, timeline.entities)))
        entities, steps = timeline.entities[timeline.flags], steps[timeline.flags]
        order = np.lexsort((steps, entities))
        is_new = (np.diff(entities[order], prepend=-1) != 0) | (np.diff(steps[order], prepend=0) > _FURTHEST_STEP)
        return (np.cumsum(is_new) - 1)[np.argsort(order)]

    def _spans(self, timeline: Timeline, episodes: np.ndarray) -> dict[str, pa.Array]:
        if not timeline.has_clock or (self._windows and not self._windows.length):
            return {}
        times, sizes = timeline.times[timeline.flags], np.bincount(episodes)
        times, length = times[np.lexsort((times, episodes))], (self._windows and self._windows.length) or 0
        starts, ends = times[np.cumsum(sizes) - sizes], times[np.cumsum(sizes) - 1] + length
        return {"episode_start": time_text(starts, length), "episode_end": time_text(ends, length)}


def _joined_lists(lists: pa.Array, groups: np.ndarray) -> pa.Array:
    ordered = lists.take(np.argsort(groups, kind="stable"))
    return pa.ListArray.from_arrays(ordered.offsets.take(np.r_[0, np.cumsum(np.bincount(groups))]), ordered.values)
