"""Counting records by the window that they are in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

_FEWEST_FOR_SHARES = 5


@dataclass(frozen=True)
class Groups:
    """Which window each record is in."""

    of_record: np.ndarray
    sizes: np.ndarray

    def aggregate(self, records: pa.Table, wanted: Sequence[tuple[str, str]]) -> dict[tuple[str, str], np.ndarray]:
        """For each column and function of Arrow's, its value in each window. That is NaN where all are gaps."""
        table = records.append_column("window", pa.array(self.of_record))
        found = table.group_by("window", use_threads=False).aggregate(list(wanted)).sort_by("window")
        return {pair: found["_".join(pair)].to_numpy().astype(float) for pair in wanted}

    def count(self, is_counted: np.ndarray) -> np.ndarray:
        return np.bincount(self.of_record[is_counted], minlength=len(self.sizes))

    def share(self, counts: np.ndarray) -> np.ndarray:
        """A gap where the records are so few that one of them would swing it, and make every quiet window odd."""
        return np.where(self.sizes >= _FEWEST_FOR_SHARES, counts / self.sizes, np.nan)

    def frequencies(self, codes: np.ndarray, kinds: int) -> "Frequencies":
        keys = self.of_record * kinds + codes
        if len(self.sizes) * kinds <= 2 * len(keys):  # counting is then faster than sorting
            counts = np.bincount(keys)
            pairs = np.flatnonzero(counts)
            counts = counts[pairs]
        else:
            pairs, counts = np.unique(keys, return_counts=True)
        return Frequencies(len(self.sizes), pairs // kinds, pairs % kinds, counts)


@dataclass(frozen=True)
class Frequencies:
    """For each code that a window has, how many of its records have it."""

    size: int
    windows: np.ndarray
    codes: np.ndarray
    counts: np.ndarray

    def of(self, is_wanted: np.ndarray) -> "Frequencies":
        """Only of the codes that are wanted."""
        kept = is_wanted[self.codes]
        return Frequencies(self.size, self.windows[kept], self.codes[kept], self.counts[kept])

    def distinct(self) -> np.ndarray:
        return np.bincount(self.windows, minlength=self.size)

    def records(self) -> np.ndarray:
        return np.bincount(self.windows, self.counts, self.size)

    def most(self) -> np.ndarray:
        most = np.zeros(self.size, int)
        np.maximum.at(most, self.windows, self.counts)
        return most

    def majority(self) -> pa.Array:
        """Each window's code that over half of these records have, if there is one."""
        has_most, found = 2 * self.counts > self.records()[self.windows], np.full(self.size, -1)
        found[self.windows[has_most]] = self.codes[has_most]
        return pa.array(found, mask=found < 0)
