"""How the normal training rows divide between fitting, early stopping and calibration.

Copies of a row stay together. A fitting row's copy would calibrate as if every new row had been seen before.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from pandas.util import hash_array

from ocad.errors import InputError
from ocad.tables import Chunk, Rows
from ocad.tables.roles import SAMPLE_ROWS

Split = Literal["random", "ordered"]
FEWEST_ROWS = 3
_WANTED_CALIBRATION_ROWS = 100
_FALSE_ALERT_SHARE = 0.25  # of the other rows. A few among many would hardly move a network
_BY_CHANCE = 0.01  # the expected number of twins, below which a repeat is taken for a copy
_COMMON_SHARE, _COMMON_COUNT = 0.01, 12
_FEW_REPEATS = 0.1  # as copies, this share of the rows would raise the false alarms by a ninth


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
    rows: Rows, split: Split, seed: int, max_rows: int | None = None, copied: np.ndarray | None = None
) -> Parts:
    """80%, 10% and 10%, with calibration growing toward 100 rows in a small table, up to 30% of it.

    `max_rows` limits the fitting part, the n of the theory. The other parts keep their size. A row goes where the one
    that `copied` names for it goes.
    """
    _require_enough(rows)
    if copied is None or len(np.unique(copied)) < FEWEST_ROWS:
        fit, early, late = _three_parts(arrange(len(rows), split, seed))
    else:
        distinct, counts = np.unique(copied, return_counts=True)
        fit, early, late = _three_parts(distinct[arrange(len(distinct), split, seed)])
        fit = np.r_[fit, np.setdiff1d(np.flatnonzero(np.isin(copied, fit)), fit)]
        if np.median(counts) == 1:  # else the table is all copies, which would only pass for more calibration rows
            early, late = (np.flatnonzero(np.isin(copied, part)) for part in (early, late))
    return Parts(rows[fit[:max_rows]], rows[early], rows[late])


def _three_parts(order: np.ndarray) -> list[np.ndarray]:
    validation, calibration = max(1, len(order) // 10), calibration_size(len(order))
    return np.split(order, [len(order) - validation - calibration, len(order) - calibration])


def split_as_published(rows: Rows, split: Split, seed: int, max_rows: int | None, fits_all: bool) -> Parts:
    """The literature sets no threshold, so no row is kept for one. A tenth validates, and sets it for want of better.

    With `fits_all` that tenth is fitted on too.
    """
    _require_enough(rows)
    order = arrange(len(rows), split, seed)
    others, tenth = np.split(order, [len(rows) - max(1, len(rows) // 10)])
    return Parts(rows[(order if fits_all else others)[:max_rows]], rows[tenth], rows[tenth])


def _require_enough(rows: Rows) -> None:
    if len(rows) < FEWEST_ROWS:
        raise InputError(f"{rows.table.source} has {len(rows)} normal row(s) to train on, and needs {FEWEST_ROWS}.")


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


def split_seen(rows: Rows, split: Split, seed: int) -> tuple[Rows, Rows]:
    """The seen anomalies for fitting, and a ninth as many for early stopping."""
    kept, held = hold_out(len(rows), 0.1, split, seed)
    return rows[kept], rows[held]


def _column_hashes(chunk: Chunk, name: str, is_numeric: bool) -> np.ndarray:
    if is_numeric:
        return np.asarray(hash_array(chunk.numbers(name) + 0.0))
    positions, names = chunk.categories(name)
    return np.asarray(hash_array(np.array(names, object))[positions])


def row_hashes(rows: Rows, names: Sequence[str]) -> np.ndarray:
    """Equal for rows that are equal in these columns."""
    hashes = [np.empty(0, np.uint64)]
    for chunk in rows.chunks():
        hashes.append(np.zeros(len(chunk), np.uint64))
        for name in names:
            hashes[-1] = hash_array(hashes[-1] ^ _column_hashes(chunk, name, rows.table.is_numeric(name)))
    return np.concatenate(hashes)


def is_common(counts: np.ndarray) -> np.ndarray:
    """Of distinct rows, by how often each occurs. No export makes so many copies."""
    return np.asarray(counts >= max(_COMMON_SHARE * counts.sum(), _COMMON_COUNT))


def originals(rows: Rows, names: Sequence[str]) -> np.ndarray:
    """For each row, the position of the earlier row that it is a copy of, or else its own.

    A repeat is no copy if new rows will repeat it too: if it is common, or its values are so usual that they meet by
    chance. Copying takes no heed of values, so a table has copies only if its more unusual half has many repeats too.
    """
    _, firsts, kinds, counts = np.unique(row_hashes(rows, names), True, True, True)
    own = np.arange(len(rows))
    if len(firsts) >= (1 - _FEW_REPEATS / 2) * len(rows):
        return own
    order = np.argsort(firsts)
    twins = np.empty(len(firsts))
    twins[order] = len(firsts) * _chances(rows[firsts[order]], rows[firsts].spread(SAMPLE_ROWS).whole(), names)
    is_suspect = (twins < _BY_CHANCE) & ~is_common(counts)
    unusual = counts[is_suspect & (twins <= np.median(twins))]
    if len(unusual) >= (1 - _FEW_REPEATS) * unusual.sum():
        return own
    return np.where(is_suspect[kinds], firsts[kinds], own)


def _chances(rows: Rows, sample: Chunk, names: Sequence[str]) -> np.ndarray:
    """Of drawing each row, if the columns were drawn from `sample` one by one. A value alone there has none."""
    is_numeric, chances = {name: rows.table.is_numeric(name) for name in names}, []
    counts = {name: pd.Series(_column_hashes(sample, name, is_numeric[name])).value_counts() for name in names}
    for chunk in rows.chunks():
        chances.append(np.ones(len(chunk)))
        for name in names:
            others = counts[name].reindex(_column_hashes(chunk, name, is_numeric[name]), fill_value=1).to_numpy() - 1
            chances[-1] *= (others + _BY_CHANCE) / len(sample)
    return np.concatenate(chances)
