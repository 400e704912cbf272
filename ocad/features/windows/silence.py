"""Windows without records, for the entities that always had some in training."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

SILENCE = "windows without records"
LONGEST = 288
"""The most empty windows on end that give a row. After that the entity counts as gone, until it is heard again."""
SETTLING = 3
"""The windows on end in which an entity must have records before it is missed. A log that is written as connections
end starts with a few stragglers from hours before."""
_MOST_GAPS = 1000


class Empty(NamedTuple):
    owner: str
    window: int
    streak: int
    """How many on end have been empty."""


@dataclass
class Presence:
    last: int
    """The entity's last window with records."""
    settled: int
    done: int
    """The first window for which it can have had no row yet."""


@dataclass
class Breaks:
    """The gaps between files. Nothing is known of those windows, so nobody is missed in them.

    A gap takes in the windows at its ends, which the files may cover in part, and lasts until the log has settled.
    """

    files: dict[str, tuple[int, int]] = field(default_factory=dict)
    gaps: list[tuple[int, int]] = field(default_factory=list)
    """Both have the first and the last window of each."""
    last: int | None = None
    settled: int = SETTLING

    def see_file(self, source: str, windows: np.ndarray) -> None:
        ends = (int(windows.min()), int(windows.max()), *self.files.get(source, ()))
        self.files[source] = min(ends), max(ends)

    def see_rows(self, windows: np.ndarray) -> None:
        for window in np.unique(windows).tolist():
            last = window - 1 if self.last is None else self.last
            if window > last + 1 and self.files and not any(a <= last < window <= b for a, b in self.files.values()):
                self.gaps, self.settled = [*self.gaps[-_MOST_GAPS:], (last, window)], 1
            elif window > last and self.settled < SETTLING:
                self.gaps[-1] = self.gaps[-1][0], window
                self.settled = self.settled + 1 if window == last + 1 else 1
            self.last = max(last, window)

    def covered(self, start: int, end: int) -> Iterator[range]:
        """The stretches of these windows that are in no gap."""
        for first, last in self.gaps:
            if start <= last:
                yield range(start, min(first, end))
                start = last + 1
        yield range(start, end)


@dataclass
class Silences:
    """Of one stream. An entity is missed only once it has been heard there, since the input may be about others."""

    heard: dict[str, Presence] = field(default_factory=dict)
    excused: set[tuple[int, str]] = field(default_factory=set)
    """Windows and entities whose records give no row in their turn, but show that they are there."""
    done: int = int(np.iinfo(np.int64).min)
    """The first window that has not been looked at."""
    breaks: Breaks = field(default_factory=Breaks)

    @property
    def names(self) -> pa.Array:
        return pa.array(list(self.heard), pa.string())

    def keep(self, names: pa.Array) -> None:
        self.heard = {name: self.heard[name] for name in names.to_pylist()}

    def is_stray(self, window: int, entities: int) -> bool:
        """Whether the input's last window is more likely a wrong time than the end of a silence of the whole log."""
        is_alone_after_a_gap = entities == 1 < len(self.heard) and window > self.done + 1
        return is_alone_after_a_gap or (bool(self.heard) and window > self.done + LONGEST)

    def are_done(self, owners: pa.Array, windows: np.ndarray) -> np.ndarray:
        """Which of these windows have had their turn."""
        are_done = windows < self.done
        for row in np.flatnonzero(are_done).tolist():
            if presence := self.heard.get(owners[row].as_py()):
                are_done[row] = windows[row] < presence.done
        return are_done

    def find(self, signs: set[tuple[int, str]], end: int, own_ends: Mapping[str, int]) -> list[Empty]:
        """Given the windows and owners of the next rows, the empty windows before the one numbered `end`."""
        found: list[Empty] = []
        excused = {(window, name) for window, name in self.excused if window < min(end, own_ends.get(name, end))}
        self.excused -= excused
        for window, name in sorted(excused | signs):
            presence = self.heard.setdefault(name, Presence(window - 1, 0, window))
            if window > presence.last:  # else it is a late record's
                found += self._empty(name, window)
                goes_on = window == presence.last + 1 or presence.settled >= SETTLING
                presence.last, presence.settled = window, presence.settled + 1 if goes_on else 1
        for name, presence in self.heard.items():
            own_end = min(end, own_ends.get(name, end))
            found += self._empty(name, own_end)
            presence.done = max(presence.done, own_end if presence.settled >= SETTLING else presence.last + 1)
        self.done = max(end, self.done)
        return found

    def _empty(self, name: str, end: int) -> list[Empty]:
        presence = self.heard[name]
        if presence.settled < SETTLING or end <= presence.last + 1:
            return []
        found: list[Empty] = []
        streak = 0
        for stretch in self.breaks.covered(presence.last + 1, end):
            windows = stretch[: LONGEST - streak]
            open_ones = range(max(windows.start, presence.done), windows.stop)
            found += [Empty(name, window, streak + window - windows.start + 1) for window in open_ones]
            streak += len(windows)
        return found

    def rewind(self, first_open: int) -> None:
        """After the log's clock has been wrong."""
        self.done, self.breaks = first_open, Breaks()
        for presence in self.heard.values():
            presence.last, presence.done = min(presence.last, first_open - 1), first_open
