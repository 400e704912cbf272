"""How the normal training rows divide between fitting, early stopping and calibration."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ocad.data.base.labelled import Labelled
from ocad.errors import InputError, suggestion
from ocad.tables import Rows

Split = Literal["random", "ordered"]
FEWEST_ROWS = 3
_WANTED_CALIBRATION_ROWS = 100
_FALSE_ALERT_SHARE = 0.25  # of the other rows. A few among many would hardly move a network


@dataclass(frozen=True)
class Parts:
    fit: Rows
    validation: Rows
    calibration: Rows


def arrange(count: int, split: Split, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(count) if split == "random" else np.arange(count)


def calibration_size(rows: int) -> int:
    return max(1, rows // 10, min(_WANTED_CALIBRATION_ROWS, rows * 3 // 10))


def split_normal(
    rows: Rows, split: Split, seed: int, max_rows: int | None = None, originals: np.ndarray | None = None
) -> Parts:
    """80%, 10% and 10%, with calibration growing toward 100 rows in a small table, up to 30% of it.

    `max_rows` limits the fitting part, the n of the theory. The other parts keep their size. A row goes where the one
    that `originals` names for it goes.
    """
    if len(rows) < FEWEST_ROWS:
        raise InputError(f"{rows.table.source} has {len(rows)} normal row(s) to train on, and needs {FEWEST_ROWS}.")
    if originals is None or len(np.unique(originals)) < FEWEST_ROWS:
        originals = np.arange(len(rows))
    distinct, counts = np.unique(originals, return_counts=True)
    order = distinct[arrange(len(distinct), split, seed)]
    validation = max(1, len(order) // 10)
    calibration = calibration_size(len(order))
    fit, early, late = np.split(order, [len(order) - validation - calibration, len(order) - calibration])
    fit = np.r_[fit, np.setdiff1d(np.flatnonzero(np.isin(originals, fit)), fit)]
    if np.median(counts) == 1:  # else the table is all copies, which would only pass for more calibration rows
        early, late = (np.flatnonzero(np.isin(originals, part)) for part in (early, late))
    return Parts(rows[fit[:max_rows]], rows[early], rows[late])


def with_false_alerts(parts: Parts, alerts: Rows) -> Parts:
    """They fit and stop early. Among the calibration rows they would raise the threshold for all."""

    def joined(rows: Rows) -> Rows:
        repeats = max(round(_FALSE_ALERT_SHARE * len(rows) / len(alerts)), 1)
        table = rows.table.extended(alerts.whole().batch.take(np.tile(np.arange(len(alerts)), repeats)))
        return table.rows(np.r_[rows.index, len(rows.table) : len(table)])

    return Parts(joined(parts.fit), joined(parts.validation), parts.calibration)


def hold_out(count: int, share: float, split: Split, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions that stay, and the `share` of them that is held out: the last ones, if ordered."""
    kept, held = np.split(arrange(count, split, seed), [count - round(count * share)])
    return kept, held


def split_seen(train: Labelled, seen: Sequence[str], split: Split, seed: int) -> tuple[Rows, Rows]:
    """The seen anomalies for fitting, and a ninth as many for early stopping."""
    for group in seen:
        if group not in train.anomaly_groups:
            known = train.anomaly_groups
            advice = suggestion(group, known) if known else "They have no labelled anomalies."
            raise InputError(f"data.seen: the training rows have no group {group}. {advice}")
    rows = train.rows[train.is_in(seen)]
    kept, held = hold_out(len(rows), 0.1, split, seed)
    return rows[kept], rows[held]
