"""Windows without records, for the entities that always had some in training."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ocad.tables import Chunk

SILENCE = "windows without records"
LONGEST = 288
"""The most empty windows on end that give a row. After that the entity counts as gone, until it is heard again."""
SETTLING = 3
"""The windows on end in which an entity must have records before it is missed. A log that is written as connections
end starts with a few stragglers from hours before."""


class Empty(NamedTuple):
    owner: str
    window: int
    streak: int
    """How many on end have been empty."""


class Silences:
    """Of one stream. An entity is missed only once it has been heard there, since the input may be about others."""

    def __init__(self) -> None:
        self._heard: dict[str, tuple[int, int]] = {}  # each one's last window with records, and how far it has settled
        self._excused: set[tuple[int, str]] = set()
        self._done = np.iinfo(np.int64).min  # the first window that has not been looked at

    @property
    def heard(self) -> pa.Array:
        return pa.array(self._heard, pa.string())

    def keep(self, names: pa.Array) -> None:
        self._heard = {name: self._heard[name] for name in names.to_pylist()}

    def excuse(self, signs: set[tuple[int, str]]) -> None:
        """These records are left out of their windows, but show that their entities are there."""
        self._excused |= signs

    def is_stray(self, window: int) -> bool:
        """Whether a last window lies so long after all others that its records' times are more likely wrong."""
        return bool(self._heard) and window > self._done + LONGEST

    def find(self, signs: set[tuple[int, str]], end: int) -> list[Empty]:
        """Given the windows and owners of the next rows, the empty windows before the one numbered `end`."""
        found: list[Empty] = []
        excused = {each for each in self._excused if each[0] < end}
        self._excused -= excused
        for window, name in sorted(excused | signs):
            last, settled = self._heard.get(name, (window - 1, 0))
            if window > last:  # else it is a late record's
                found += self._empty(name, window) if settled else []
                self._heard[name] = window, settled + 1 if window == last + 1 or settled >= SETTLING else 1
        for name in self._heard:
            found += self._empty(name, end)
        self._done = max(end, self._done)
        return found

    def _empty(self, name: str, end: int) -> list[Empty]:
        last, settled = self._heard[name]
        windows = range(max(last + 1, self._done), min(end, last + 1 + LONGEST)) if settled >= SETTLING else ()
        return [Empty(name, window, window - last) for window in windows]


def blank_like(rows: Chunk, count: int, is_count: Callable[[str], bool]) -> Chunk:
    """Rows in which every count is 0, and all else a gap."""
    columns = {}
    for column in rows.batch.schema:
        is_number, value = pa.types.is_floating(column.type), 0.0 if is_count(column.name) else np.nan
        columns[column.name] = np.full(count, value) if is_number else pa.nulls(count, column.type)
    facts = {name: pa.nulls(count, fact.type) for name, fact in rows.facts.items()}
    return replace(rows, batch=pa.record_batch(columns), lines=np.zeros(count, int), facts=facts)
