"""What a column of numbers is, by its values: a flag, an amount, a running total or a counter."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from ocad.tables import Chunk, Role, Rows

_SAMPLE_ROWS = 3000
_JUDGED_VALUES = 200  # so few that a log's slight disorder does not show
_FEWEST_STEPS, _MOST_RESETS = 8, 10
_LEAST_NEW = 0.2  # of the late rows. The others may be of processes that still run
_JUDGED_ENTITIES, _MOST_OWNER_COLUMNS = 3, 10
_TIP, _TAIL, _THINNING = 0.01, 0.1, 3
_OF_OWNERS = (Role.CATEGORY, Role.IDENTIFIER, Role.ADDRESS)


def is_flag(numbers: np.ndarray) -> bool:
    numbers = numbers[np.isfinite(numbers)]
    return bool(np.isin(numbers, (0, 1)).all() and numbers.any())


def adds_up(numbers: np.ndarray) -> bool:
    """Whether they look like amounts: never negative, and widely spread."""
    return bool(len(numbers) and numbers.min() >= 0 and numbers.std() >= numbers.mean() / 2)


def only_rises(steps: np.ndarray) -> bool:
    """As a meter's total does, but for the rare time when it is reset."""
    rises = np.count_nonzero(steps > 0)
    return bool(rises >= 20 and np.count_nonzero(steps < 0) <= 0.02 * rises)


def counters_among(normal: Rows, names: Sequence[str], roles: Mapping[str, Role]) -> list[str]:
    """Those that count on, as a meter's total, a monotonic clock or the IDs that a system hands out do.

    They may do so over the whole table, or for each of the entities whose rows take turns in it.
    """
    sample = normal.spread(_SAMPLE_ROWS).whole()
    owners = [name for name, role in roles.items() if role in _OF_OWNERS]
    partitions = [[np.arange(len(sample))], *islice(_entities(sample, owners), _MOST_OWNER_COLUMNS)]
    columns = {name: sample.numbers(name) for name in names}
    return [
        name
        for name, numbers in columns.items()
        if any(all(counts_on(numbers[rows]) for rows in partition) for partition in partitions)
    ]


def _entities(sample: Chunk, owners: Sequence[str]) -> Iterator[list[np.ndarray]]:
    """For each column that could name them, the rows of its commonest values."""
    for name in owners:
        codes = sample.categories(name)[0]
        commonest = np.argsort(-np.bincount(codes), kind="stable")[:_JUDGED_ENTITIES]
        entities = [np.flatnonzero(codes == code) for code in commonest]
        if len(entities) > 1 and len(entities[-1]) > _FEWEST_STEPS:
            yield entities


def counts_on(numbers: np.ndarray) -> bool:
    """Whether later rows have left the first values behind, and each new value lies beyond the last."""
    numbers = numbers[np.isfinite(numbers)]
    if len(numbers) <= _FEWEST_STEPS or not _leaves_its_start(numbers):
        return False
    firsts = np.sort(np.unique(numbers, return_index=True)[1])
    steps = np.diff(numbers[firsts[:: -(-len(firsts) // _JUDGED_VALUES)]])
    back, onward = sorted([np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)])
    moves_on = bool(onward >= _FEWEST_STEPS and back <= min(onward / 4, _MOST_RESETS))
    return moves_on and not _is_sorted_measurement(numbers)


def _leaves_its_start(numbers: np.ndarray) -> bool:
    """A small count or a cycle comes back to its first values, and a tank that fills and empties stays among them."""
    early, middle, late = np.array_split(numbers, 3)
    later = np.r_[middle, late]
    beyond, new = (later < early.min()) | (later > early.max()), np.isin(late, early, invert=True)
    return bool(min(beyond.mean(), new.mean()) >= _LEAST_NEW)


def is_in_order(numbers: np.ndarray) -> bool:
    steps = np.diff(numbers[np.isfinite(numbers)])
    return len(steps) > 0 and not steps.min() < 0 < steps.max()


def _is_sorted_measurement(numbers: np.ndarray) -> bool:
    """A sorted measurement's steps keep widening toward an end. A total's busy time is as busy throughout."""
    if not is_in_order(numbers):
        return False
    for values in (numbers, -numbers):
        middle, tail, tip, end = np.quantile(values, [0.5, 1 - _TAIL, 1 - _TIP, 1])
        inner_step = max((tail - middle) / (0.5 - _TAIL), (tip - tail) / (_TAIL - _TIP))
        if 0 < _THINNING * inner_step < (end - tip) / _TIP:
            return True
    return False
