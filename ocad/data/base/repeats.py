"""Rows that occur more than once. A copy of a fitting row would calibrate as if every new row had been seen before."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.util import hash_array

from ocad.tables import Chunk, Rows
from ocad.tables.roles import SAMPLE_ROWS

_BY_CHANCE = 0.01  # the expected number of twins, below which a repeat is taken for a copy
_COMMON_SHARE, _COMMON_COUNT = 0.01, 12
_FEW_REPEATS = 0.1  # as copies, this share of the rows would raise the false alarms by a ninth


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
