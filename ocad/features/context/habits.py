"""What is usual for each entity, and at each hour of its day and week."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from ocad.features.digests import Digests, digest
from ocad.features.times.clock import HOUR
from ocad.tables.cells import category_name

WEEK_HOURS = 168
_HOURS = np.arange(WEEK_HOURS)
SLOTS = {24: _HOURS % 24, 48: _HOURS % 24 + 24 * (_HOURS >= 5 * 24), WEEK_HOURS: _HOURS}
"""By the length of a profile, each hour's place in it: every day alike, weekends apart, or each day its own."""


def hour_of_week(local_times: np.ndarray) -> np.ndarray:
    """From Monday's midnight. 1970 began on a Thursday."""
    return np.asarray((local_times // HOUR + 3 * 24) % WEEK_HOURS)


class Habit(NamedTuple):
    """Of one entity in one measure. A count's is of its logarithm, and a running total's of its steps."""

    centre: float
    deviation: float
    is_total: bool = False
    local_deviation: float = 0.0
    """From its recent level, if it wanders so slowly that training has not shown its range. Else 0."""
    step: float = 1.0
    """The usual size of a step, in deviations."""
    longest_still: float = 0.0
    """The most rows on end for which it may stay unchanged, or 0 for any number."""
    profile: tuple[float, ...] = ()
    """What each of the `SLOTS` adds to the centre."""


@dataclass(frozen=True)
class Habits:
    """Each tuple has an item for each of the `entities`, and a last one for everyone else."""

    entities: tuple[str, ...]
    habits: tuple[tuple[Habit, ...], ...]
    """One for each measure."""
    activity: tuple[tuple[float, ...], ...]
    """A profile of how rare it is for it to have a row at all."""
    peaks: tuple[tuple[float, ...], ...]
    """The logarithm that each slow count reaches."""
    peak_deviations: tuple[float, ...]
    """These are the same for all."""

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
        return replace(
            self,
            entities=tuple(sorted(digests)),
            habits=tuple(self.habits[position] for position in order),
            activity=tuple(self.activity[position] for position in order),
            peaks=tuple(self.peaks[position] for position in order),
        )

    def of(self, field: str, positions: np.ndarray) -> np.ndarray:
        """(rows, measures)."""
        return np.asarray(self._numbers[Habit._fields.index(field)][positions])

    def centres(self, positions: np.ndarray, hours: np.ndarray) -> np.ndarray:
        numbers, profiles = self._profiles
        return np.asarray(self.of("centre", positions) + profiles[numbers[positions], hours[:, None]])

    @cached_property
    def rarities(self) -> np.ndarray:
        """(entities, hours of the week)."""
        return np.stack([for_each_hour(profile) for profile in self.activity])

    @cached_property
    def peak_table(self) -> np.ndarray:
        """(entities, slow counts)."""
        return np.array(self.peaks)

    @cached_property
    def _digests(self) -> Digests:
        return Digests(self.entities)

    @cached_property
    def _positions(self) -> dict[str, int]:
        exact = {name: position for position, name in enumerate(self.entities)}
        return {_plain(name): position for name, position in exact.items()} | exact

    @cached_property
    def _numbers(self) -> np.ndarray:
        numbers = np.array([[habit[:-1] for habit in own] for own in self.habits], float)
        return numbers.reshape(len(self.habits), -1, len(Habit._fields) - 1).transpose(2, 0, 1)

    @cached_property
    def _profiles(self) -> tuple[np.ndarray, np.ndarray]:
        """Each habit's number among the distinct profiles, and those as (profiles, hours of the week)."""
        distinct: dict[tuple[float, ...], int] = {(): 0}
        numbers = [[distinct.setdefault(habit.profile, len(distinct)) for habit in own] for own in self.habits]
        return np.array(numbers, int), np.stack([for_each_hour(profile) for profile in distinct])


def _plain(entity: str) -> str:
    return "\0".join(map(category_name, entity.split("\0")))


def for_each_hour(profile: tuple[float, ...]) -> np.ndarray:
    return np.array(profile)[SLOTS[len(profile)]] if profile else np.zeros(WEEK_HOURS)
