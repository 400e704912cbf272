"""Which labelled anomalies a model trains on: the groups in `data.seen`, and with `data.known` only so many."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ocad.data.base.labelled import Labelled
from ocad.data.base.splits import Split, arrange
from ocad.errors import InputError, suggestion

KNOWN = "known"
"""In `data.seen`, it stands for the `data.known` anomalies, whatever their groups are."""


@dataclass(frozen=True)
class Anomalies:
    """The labelled ones that training has."""

    seen: Labelled
    unseen: Labelled
    """They measure `dev_aupr`."""
    from_test: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """The positions of the test rows that are among these, and so no longer test."""


def named_groups(seen: Sequence[str], known: int | None) -> list[str]:
    """Those of `seen` that the data set itself has."""
    return [group for group in seen if known is None or group != KNOWN]


def all_of_groups(train: Labelled, seen: Sequence[str]) -> Anomalies:
    _require_groups(seen, train.anomaly_groups, "the training rows have")
    is_seen = train.is_in(seen)
    return Anomalies(train[is_seen], train[train.is_anomaly & ~is_seen])


def only_some(
    count: int, train: Labelled, read_test: Callable[[], Labelled], seen: Sequence[str], split: Split, seed: int
) -> Anomalies:
    """`count` anomalies of the seen groups, or of any group. They are the first ones if the rows are in order.

    The training rows give them if they can. Otherwise they leave the test rows, of whose like they take at most half.
    """
    groups = named_groups(seen, count)

    def candidates(rows: Labelled) -> np.ndarray:
        return np.flatnonzero(rows.is_in(groups) if groups else rows.is_anomaly)

    has_own = len(candidates(train)) > 0
    source = train if has_own else read_test()
    _require_groups(groups, source.anomaly_groups, "the training rows have" if has_own else "the data set has")
    offered = candidates(source)
    if not len(offered):
        raise InputError(f"data.known={count} needs labelled anomalies, and {source.rows.table.source} has none.")
    chosen = offered[arrange(len(offered), split, seed)[: count if has_own else min(count, len(offered) // 2)]]
    known, nothing = source[chosen], train[:0]
    from_test = chosen[:0] if has_own else chosen
    if not seen:
        return Anomalies(nothing, known, from_test)
    return Anomalies(known, train[train.is_anomaly & ~train.is_in(groups)] if groups else nothing, from_test)


def _require_groups(wanted: Sequence[str], present: Sequence[str], whose: str) -> None:
    for group in wanted:
        if group == KNOWN and group not in present:
            raise InputError(f"data.seen=[{KNOWN}] needs data.known, which says how many anomalies are known.")
        if group not in present:
            advice = suggestion(group, present) if present else "There are no labelled anomalies."
            raise InputError(f"data.seen: {whose} no group {group}. {advice}")
