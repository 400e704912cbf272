"""Rows of a table with what is known about each."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ocad.tables import Rows, Table

NORMAL = "normal"


@dataclass(frozen=True)
class Labelled:
    rows: Rows
    groups: np.ndarray | None = None
    """For each row, `normal` or the name of its kind of anomaly. None if nobody labelled the rows."""

    @classmethod
    def of(cls, rows: Any, groups: Any = None) -> Self:
        """From a DataFrame or a matrix."""
        return cls(Table.of(rows).rows(), None if groups is None else np.asarray(groups, object))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: np.ndarray | slice) -> "Labelled":
        """The selected rows, which keep the table's order."""
        index = which if isinstance(which, slice) or which.dtype == bool else np.sort(which)
        return Labelled(self.rows[index], None if self.groups is None else self.groups[index])

    @cached_property
    def is_anomaly(self) -> np.ndarray:
        return np.zeros(len(self), bool) if self.groups is None else self.groups != NORMAL

    @cached_property
    def anomaly_groups(self) -> list[str]:
        return [] if self.groups is None else sorted(set(self.groups) - {NORMAL})

    def is_in(self, groups: Sequence[str]) -> np.ndarray:
        return np.zeros(len(self), bool) if self.groups is None else np.isin(self.groups, groups)

    def fingerprint(self) -> str:
        """The same for the same rows and labels. It takes in a sample of them, and all their numbers' sums."""
        digest, table = hashlib.sha256(self.is_anomaly.tobytes()), self.rows.table
        if len(self):
            names = list(filter(table.is_numeric, table.names))
            with np.errstate(over="ignore", invalid="ignore"):
                sums = sum(np.array([np.nansum(chunk.numbers(name)) for name in names]) for chunk in self.rows.chunks())
            digest.update(repr([f"{total:.9g}" for total in np.atleast_1d(sums)]).encode())
            for column in self.rows.spread(200).whole().batch.columns:
                digest.update(repr(column.to_pylist()).encode())
        return digest.hexdigest()[:16]
