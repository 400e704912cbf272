"""The surprise of each value, by the counts of those before it.

By Good and Turing, the chance that an entity's next value is new is the share of its values that have come only once.
That is the prior, and how many of its latest values were firsts corrects it: a machine has many while it boots, and
then none. A first's surprise is -log of that chance. The same estimate over all entities' firsts says how seldom one is
new to everyone, and the two surprises add up, as in Kneser and Ney's backing off.
"""

from typing import Any, NamedTuple

import numpy as np

from ocad.compiled import compiled

_PRIOR = 0.5  # firsts, before any has come
_RECENT, _OF_ALL_TIME = 60, 6  # the values that the latest count for, and those that the prior does
_TIMES, _SINGLES, _RECORDS, _LATELY = range(4)
"""A group of values has all four counts, and a value only its times."""


class KeyedValues(NamedTuple):
    """An item for each value of each row, column by column."""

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
    for at in range(len(values.rows)):
        own, own_group, shared, shared_group = values.keys[at]
        times, others = counts[own, _TIMES], counts[shared, _TIMES]
        found.surprises[at] = _surprise(counts, own_group, times)
        found.times[at], found.records[at] = times, counts[own_group, _RECORDS]
        if not times:
            found.surprises[at] += _surprise(counts, shared_group, others)
            found.are_firsts[at] = counts[own_group, _TIMES] > 0 or 2 * others <= counts[shared_group, _RECORDS]
            found.are_new_to_all[at] = not others
        if at + 1 < len(values.rows) and values.rows[at + 1] == values.rows[at] and values.keys[at + 1, 1] == own_group:
            continue
        if values.are_learnt[at]:
            for each in range(start, at + 1):
                _learn(counts, values.keys, each, values.records[each])
        start = at + 1


@compiled
def _surprise(counts: np.ndarray, group: int, times: float) -> float:
    """A value that has come before keeps a part of a first's: a half after one time, a third after two."""
    good_turing = (counts[group, _SINGLES] + _PRIOR) / (counts[group, _TIMES] + _PRIOR)
    firsts, values = min(counts[group, _LATELY], counts[group, _SINGLES]), min(counts[group, _TIMES], _RECENT)
    chance = (firsts + _OF_ALL_TIME * good_turing) / (values + _OF_ALL_TIME)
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
