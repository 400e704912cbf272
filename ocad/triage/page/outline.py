"""What a page lists. An entry is an entity, an episode or a row, and its alerts fall into one or more parts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from ocad.scoring.scored import Scored
from ocad.triage.cases import Cases


@dataclass(frozen=True)
class Outline:
    """Entries and parts are numbered in their rank."""

    kind: Literal["entity", "episode", "row"]
    cases: Cases
    has_time: bool
    part_of: np.ndarray
    """For each alert."""
    entry_of: np.ndarray
    """For each part."""

    @classmethod
    def of(cls, cases: Cases, has_entities: bool) -> Self:
        """Rows without a time have no order that means anything, so they make no episodes."""
        grain, episodes = cases.alerts.grain, np.arange(len(cases.owners))
        if has_entities:
            has_time = cases.timeline.has_clock and bool(grain.length or not grain.is_summary)
            ranks = np.searchsorted(cases.leaders(), episodes, "right") - 1
            if has_time:
                return cls("entity", cases, True, cases.members, ranks)
            return cls("entity", cases, False, ranks[cases.members], np.unique(ranks))
        if grain.is_timed:
            return cls("episode", cases, True, cases.members, episodes)
        places = np.argsort(np.argsort(-cases.alerts["score"], kind="stable"))
        return cls("row", cases, False, places, np.arange(len(places)))

    @property
    def plural(self) -> str:
        return {"entity": "entities", "episode": "episodes", "row": "rows"}[self.kind]

    @property
    def alerts(self) -> Scored:
        return self.cases.alerts

    @property
    def size(self) -> int:
        return int(self.entry_of.max(initial=-1)) + 1

    @cached_property
    def times(self) -> np.ndarray:
        """Of the alerts."""
        return np.asarray(self.cases.timeline.times[self.cases.timeline.flags])

    @cached_property
    def _order(self) -> np.ndarray:
        return np.lexsort((self.times, self.part_of))

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many alerts each part has."""
        return np.bincount(self.part_of)

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.r_[0, np.cumsum(self.sizes)]

    @cached_property
    def worst(self) -> np.ndarray:
        """Each part's worst alert."""
        return np.asarray(np.lexsort((-self.alerts["score"], self.part_of))[self._edges[:-1]])

    @cached_property
    def spans(self) -> np.ndarray:
        """(parts, 2): when each starts and ends."""
        ordered, length = self.times[self._order], self.alerts.grain.length or 0
        return np.stack([ordered[self._edges[:-1]], ordered[self._edges[1:] - 1] + length], axis=1)

    @cached_property
    def first_parts(self) -> np.ndarray:
        """Of each entry, and then the number of all parts."""
        return np.searchsorted(self.entry_of, np.arange(self.size + 1))

    @cached_property
    def owners(self) -> np.ndarray:
        """Each entry's entity, as in the timeline."""
        timeline = self.cases.timeline
        return np.asarray(timeline.entities[timeline.flags][self.worst[self.first_parts[:-1]]])

    def parts(self, entry: int) -> range:
        return range(self.first_parts[entry], self.first_parts[entry + 1])

    def members(self, parts: range) -> np.ndarray:
        """Their alerts, each part's in the order of time."""
        return self._order[self._edges[parts.start] : self._edges[parts.stop]]


def spread(items: np.ndarray, most: int) -> np.ndarray:
    return items if len(items) <= most else items[np.linspace(0, len(items) - 1, most).round().astype(int)]
