"""Which columns have moved from the training rows, and how."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ocad.encoding import UNSEEN, Column
from ocad.errors import quoted
from ocad.tables.cells import is_gap

_SAMPLE_ROWS = 4096
_SAMPLE_CELLS = 1 << 21
_LEAST_DEVIATIONS = 4.5  # many values of many columns are tried, so chance reaches far
_LEAST_CHANGE = 0.02


@dataclass(frozen=True)
class Move:
    """The share of rows that meet a condition has changed."""

    column: str
    change: Literal["higher", "lower", "more often", "less often"]
    condition: str
    share: float
    training_share: float

    def __str__(self) -> str:
        shares = f"{self.share:.0%} of rows", f"against {self.training_share:.0%} in training"
        if self.change in ("higher", "lower"):
            return f"{self.column} is {self.change}: {shares[0]} are {self.condition}, {shares[1]}"
        return f"{self.column} is {self.change} {self.condition}: in {shares[0]}, {shares[1]}"


@dataclass
class Sample:
    """Rows drawn evenly from a stream of any length: those with the lowest of seeded random numbers."""

    values: np.ndarray
    """(columns, rows)."""
    draws: np.ndarray
    seen: int = 0

    @classmethod
    def empty(cls, columns: int) -> "Sample":
        return cls(np.empty((columns, 0)), np.empty(0))

    @property
    def _size(self) -> int:
        return min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(self.values))

    def add(self, values: np.ndarray) -> None:
        draws = np.random.Generator(np.random.PCG64(0).advance(self.seen)).random(values.shape[1:])
        self.seen += len(draws)
        new = np.flatnonzero(draws < (self.draws[-1] if len(self.draws) == self._size else 1))
        if len(new):
            draws = np.r_[self.draws, draws[new]]
            kept = np.argsort(draws)[: self._size]
            self.draws, self.values = draws[kept], np.hstack([self.values, values[:, new]])[:, kept]


def moves(columns: Sequence[Column], now: np.ndarray, training: np.ndarray) -> list[Move]:
    """The largest change in each column that has one beyond chance, largest first. Both arrays are (columns, rows)."""
    if not now.shape[1] or not training.shape[1]:
        return []
    found = filter(None, (_largest(*each) for each in zip(columns, now, training, strict=True)))
    return sorted(found, key=lambda move: -abs(move.share - move.training_share))


def _largest(column: Column, now: np.ndarray, training: np.ndarray) -> Move | None:
    def shares(values: np.ndarray) -> np.ndarray:
        """Of rows above each cut, below it, and with a gap; or else in each category, and with a gap."""
        if not column.is_scalar:
            codes = np.nan_to_num(values, nan=len(column.categories)).astype(int)
            return np.bincount(codes - UNSEEN, minlength=len(column.categories) + 2) / len(values)
        known = np.sort(values[~np.isnan(values)])
        above, below = len(known) - np.searchsorted(known, cuts, "right"), np.searchsorted(known, cuts)
        return np.r_[above, below, len(values) - len(known)] / len(values)

    cuts = np.unique(training[np.isfinite(training)])
    new, old = shares(now), shares(training)
    pooled = (new * len(now) + old * len(training)) / (len(now) + len(training))
    chance = _LEAST_DEVIATIONS * np.sqrt(pooled * (1 - pooled) * (1 / len(now) + 1 / len(training)))
    changes = np.where(np.abs(new - old) > np.maximum(chance, _LEAST_CHANGE), np.abs(new - old), 0)
    if column.is_scalar:  # what has left one side of a cut is better told by where it went
        changes[:-1] *= new[:-1] > old[:-1]
    if not changes.any():
        return None
    at = int((changes + 1e-9 * (new > old)).argmax())
    figures = round(float(new[at]), 4), round(float(old[at]), 4)
    if column.is_scalar and at < len(cuts):
        return Move(column.name, "higher", f"above {_short(cuts[at])}", *figures)
    if column.is_scalar and at < 2 * len(cuts):
        return Move(column.name, "lower", f"below {_short(cuts[at - len(cuts)])}", *figures)
    value = "a gap" if column.is_scalar else _category(column, at + UNSEEN)
    return Move(column.name, "more often" if new[at] > old[at] else "less often", value, *figures)


def _category(column: Column, code: int) -> str:
    if code == UNSEEN:
        return "a new category"
    name = (*column.categories, "")[code]
    return "a gap" if is_gap(name) else quoted(name)


def _short(number: float) -> str:
    return f"{number:,.0f}" if 1e3 <= abs(number) < 1e15 else f"{number:.{3 if abs(number) < 1 else 4}g}"
