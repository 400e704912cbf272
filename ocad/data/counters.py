"""Numbers that count on, such as a meter's total, a monotonic clock or the IDs that a system hands out."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ocad.tables import Chunk, Role, Rows

_SAMPLE_ROWS = 3000
_JUDGED_VALUES = 200  # so few that a log's slight disorder does not show
_FEWEST_STEPS, _MOST_RESETS = 8, 10
_JUDGED_ENTITIES, _MOST_OWNER_COLUMNS = 3, 10
_TAIL, _SPARSE_TAIL = 0.02, 4
_OF_OWNERS = (Role.CATEGORY, Role.IDENTIFIER, Role.ADDRESS)


def counters_among(normal: Rows, names: Sequence[str], roles: Mapping[str, Role]) -> list[str]:
    """Over the whole table, or for each of the entities whose rows take turns in it."""
    sample = normal.spread(_SAMPLE_ROWS).whole()
    owners = [name for name, role in roles.items() if role in _OF_OWNERS]
    partitions = [[np.arange(len(sample))], *list(_entities(sample, owners))[:_MOST_OWNER_COLUMNS]]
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
    """Whether new values keep coming to the end, each beyond the last. A measurement's come in any order."""
    numbers = numbers[np.isfinite(numbers)]
    firsts = np.sort(np.unique(numbers, return_index=True)[1])
    if not len(firsts) or firsts[-1] < 2 * len(numbers) / 3:
        return False
    steps = np.diff(numbers[firsts[:: -(-len(firsts) // _JUDGED_VALUES)]])
    back, onward = sorted([np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)])
    moves_on = bool(onward >= _FEWEST_STEPS and back <= min(onward / 4, _MOST_RESETS))
    return moves_on and not _is_sorted_measurement(numbers)


def _is_sorted_measurement(numbers: np.ndarray) -> bool:
    """A table that is sorted by a measurement has far wider steps at an end than in the middle. A total has not."""
    steps = np.diff(numbers)
    if steps.min() < 0 < steps.max():
        return False
    lowest, low, lower_quartile, upper_quartile, high, highest = np.quantile(
        numbers, [0, _TAIL, 0.25, 0.75, 1 - _TAIL, 1]
    )
    in_a_tail, in_the_middle = max(low - lowest, highest - high) / _TAIL, (upper_quartile - lower_quartile) / 0.5
    return bool(in_a_tail > _SPARSE_TAIL * in_the_middle)
