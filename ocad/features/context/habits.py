"""What training has shown of each entity. A stream starts from there."""

import base64
import io
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from ocad.features.context.seasons import Seasons
from ocad.features.digests import Digests, digest
from ocad.tables.cells import category_name


@dataclass(frozen=True)
class Entities:
    """Those that have habits of their own. The position after theirs stands for everyone else."""

    entities: tuple[str, ...]

    def positions(self, owners: pa.Array) -> np.ndarray:
        """A name that training did not have may be another spelling of one that it had, as `7.0` is of `7`."""
        coded, known, stored = owners.dictionary_encode(), self._positions, self._digests.as_stored
        names = (stored(name if stored(name) in known else _plain(name)) for name in coded.dictionary.to_pylist())
        return np.array([known.get(name, len(self.entities)) for name in names], int)[coded.indices.to_numpy()]

    def hidden(self, salt: str) -> Self:
        """With digests for names, and in their order, since that of the names would help to guess them.

        The entity that a name's other spellings stand for is known by the plain one, as `positions` ends with that.
        """
        digests = [
            digest(_plain(name) if self._positions[_plain(name)] == position else name, salt)
            for position, name in enumerate(self.entities)
        ]
        order = [*sorted(range(len(digests)), key=digests.__getitem__), len(digests)]
        return replace(self._in_order(order), entities=tuple(sorted(digests)))

    def _in_order(self, order: list[int]) -> Self:
        raise NotImplementedError

    @cached_property
    def _digests(self) -> Digests:
        return Digests(self.entities)

    @cached_property
    def _positions(self) -> dict[str, int]:
        exact = {name: position for position, name in enumerate(self.entities)}
        return {_plain(name): position for name, position in exact.items()} | exact


def _plain(entity: str) -> str:
    return "\0".join(map(category_name, entity.split("\0")))


class Own(NamedTuple):
    """Each array has a row for each entity, and a last one for everyone else."""

    is_total: np.ndarray
    """For each level, whether it is a running total, which is judged by its rise."""
    median: np.ndarray
    spread: np.ndarray
    """Of each level, and of the logarithm of each count. For a slow count, the first is the highest that it gets."""
    longest_still: np.ndarray
    """For each followed level, the most rows on end for which it may stay unchanged."""
    rests: np.ndarray
    """Whether it mostly has its median, as a rare count has 0, and so may stay there for any time."""
    usual_wait: np.ndarray
    longest_wait: np.ndarray
    """The seconds between its records, and those after which the next is overdue."""
    is_regular: np.ndarray
    """Whether its records came like clockwork until training ended, so that it is missed without them."""
    absences: np.ndarray
    """For each hour of the week: 1 if it never had a row at that hour of that day, and 2 if not on any day."""
    scales: np.ndarray
    forecasts: np.ndarray
    seen: np.ndarray
    """For each followed level, the bits that say which values it has had."""
    calendar: np.ndarray
    """Its position in `Shared.calendars`, or -1."""


class Shared(NamedTuple):
    calendars: np.ndarray
    track_records: np.ndarray
    relations: np.ndarray


@dataclass(frozen=True)
class Habits(Entities):
    seasons: Seasons
    knows_hours: bool
    """Whether some entity has hours without rows."""
    packed: str
    """All arrays, as a compressed `.npz` file in Base64."""

    def holding(self, own: Own, shared: Shared) -> Self:
        file = io.BytesIO()
        np.savez_compressed(file, **own._asdict(), **shared._asdict())
        return replace(self, packed=base64.b64encode(file.getvalue()).decode())

    @cached_property
    def own(self) -> Own:
        return Own(*(self._arrays[name] for name in Own._fields))

    @cached_property
    def shared(self) -> Shared:
        return Shared(*(self._arrays[name] for name in Shared._fields))

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return dict(np.load(io.BytesIO(base64.b64decode(self.packed)), allow_pickle=False))

    def _in_order(self, order: list[int]) -> Self:
        return self.holding(Own(*(each[order] for each in self.own)), self.shared)
