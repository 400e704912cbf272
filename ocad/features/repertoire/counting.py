"""The surprise of each value, by the counts of those before it.

By Good and Turing, the chance that an entity's next value is new is the share of its values that have come only once.
How many of its latest values were firsts corrects that: a machine has many while it boots, and then none. A first's
surprise is -log of that chance. The same estimate over all entities' firsts says how seldom one is new to everyone, and
the two surprises add up, as in Kneser and Ney's backing off.
"""

from typing import Any, NamedTuple

import numpy as np

from ocad.compiled import compiled

_PRIOR = 0.5  # firsts that always count, so that a short history rules none out
_RECENT, _OF_ALL_TIME = 60, 6  # the values that the latest count for, and those that all before them do
_TIMES, _SINGLES, _RECORDS, _LATELY = range(4)
"""A group of values has all four counts, and a value only its times."""


class KeyedValues(NamedTuple):
    """Of one column: an item for each value of each row."""

    keys: np.ndarray
    """(values, 4), as positions in the counts: the entity's value, and the group of all its values in the column. Then
    the same among all entities' firsts, where a value's times are its entities, and the records are all entities."""
    rows: np.ndarray
    records: np.ndarray
    are_learnt: np.ndarray


@compiled
def judge(values: KeyedValues, counts: np.ndarray, found: Any) -> None:
    """It fills the `Novelties` that are `found`. The values of one window are all judged before any is learnt."""
    start = 0
    for end in range(1, len(values.rows) + 1):
        if end < len(values.rows) and values.rows[end] == values.rows[start]:
            continue
        for at in range(start, end):
            own, own_group, shared, shared_group = values.keys[at]
            times, others = counts[own, _TIMES], counts[shared, _TIMES]
            found.surprises[at] = _surprise(counts, own_group, times, end - start)
            found.times[at], found.records[at] = times, counts[own_group, _RECORDS]
            if not times:
                found.surprises[at] += _surprise(counts, shared_group, others, 1)
                found.are_firsts[at] = counts[own_group, _TIMES] > 0 or 2 * others <= counts[shared_group, _RECORDS]
                found.are_new_to_all[at] = not others
        if values.are_learnt[start]:
            for at in range(start, end):
                _learn(counts, values.keys, at, values.records[at])
        start = end


@compiled
def _surprise(counts: np.ndarray, group: int, times: float, tries: int) -> float:
    """Of a first among so many `tries`. A value that has come before keeps a half after one time, then a third."""
    singles, all_values = counts[group, _SINGLES], counts[group, _TIMES] + _PRIOR
    firsts, values = min(counts[group, _LATELY], singles), min(counts[group, _TIMES], _RECENT)
    chance = tries * ((firsts + _OF_ALL_TIME * singles / all_values) / (values + _OF_ALL_TIME) + _PRIOR / all_values)
    return float(np.log(1 / min(chance, 1.0)) / (1 + times))


@compiled
def _learn(counts: np.ndarray, keys: np.ndarray, at: int, records: int) -> None:
    own, own_group, shared, shared_group = keys[at, 0], keys[at, 1], keys[at, 2], keys[at, 3]
    if not counts[own, _TIMES]:
        _count(counts, shared, shared_group, int(counts[own_group, _TIMES] == 0))
    _count(counts, own, own_group, records)


@compiled
def _count(counts: np.ndarray, value: int, group: int, records: int) -> None:
    is_first, is_second = counts[value, _TIMES] == 0, counts[value, _TIMES] == 1
    counts[group, _SINGLES] = max(counts[group, _SINGLES] + is_first - is_second, 0)  # or it has been forgotten
    counts[group, _LATELY] += is_first - counts[group, _LATELY] / _RECENT
    counts[group, _RECORDS] += records
    counts[group, _TIMES] += 1
    counts[value, _TIMES] += 1
