"""Which columns have moved from the training rows, and how."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ocad.encoding import UNSEEN, Column
from ocad.errors import quoted
from ocad.features.feature import Feature, Kind
from ocad.features.stage import Stage
from ocad.tables.cells import is_gap
from ocad.triage.wording import rounded_apart

_SAMPLE_ROWS = 4096
_SAMPLE_CELLS = 1 << 21
_LEAST_DEVIATIONS = 4.5  # many values of many columns are tried, so chance reaches far
_LEAST_CHANGE = 0.02
_UNUSUAL = 0.1  # of the training rows, on each side


@dataclass(frozen=True)
class Move:
    """The share of rows that meet a condition has changed."""

    column: str
    change: Literal["higher", "lower", "more often", "less often"]
    condition: str
    share: float
    training_share: float
    noun: str = "rows"

    def __str__(self) -> str:
        shares = f"{self.share:.0%} of {self.noun}", f"against {self.training_share:.0%} in training"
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
    told: np.ndarray | None = None
    """(2, columns, rows): for a surprise, its measure's value and what was expected."""

    @classmethod
    def empty(cls, columns: int) -> "Sample":
        return cls(np.empty((columns, 0)), np.empty(0))

    @property
    def _size(self) -> int:
        return min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(self.values))

    def add(self, values: np.ndarray, told: np.ndarray | None = None) -> None:
        draws = np.random.Generator(np.random.PCG64(0).advance(self.seen)).random(values.shape[1:])
        self.seen += len(draws)
        new = np.flatnonzero(draws < (self.draws[-1] if len(self.draws) == self._size else 1))
        if len(new):
            draws = np.r_[self.draws, draws[new]]
            kept = np.argsort(draws)[: self._size]
            if told is not None or self.told is not None:
                earlier = np.full((2, *self.values.shape), np.nan) if self.told is None else self.told
                added = np.full((2, len(values), len(new)), np.nan) if told is None else told[:, :, new]
                self.told = np.concatenate([earlier, added], axis=2)[:, :, kept]
            self.draws, self.values = draws[kept], np.hstack([self.values, values[:, new]])[:, kept]


def moves(stage: Stage, columns: Sequence[Column], sample: Sample, training: np.ndarray) -> list[Move]:
    """The largest change in each column that has one beyond chance, largest first. `training` is (columns, rows)."""
    if not sample.values.shape[1] or not training.shape[1]:
        return []
    found = []
    for at, column in enumerate(columns):
        if (feature := stage.feature(column.name)).tail:
            told = None if sample.told is None else sample.told[:, at]
            found.append(_of_surprises(feature, sample.values[at], training[at], told))
        else:
            found.append(_largest(column, sample.values[at], training[at]))
    named = (replace(move, noun=stage.grain.noun) for move in found if move)
    return sorted(named, key=lambda move: -abs(move.share - move.training_share))


def _of_surprises(feature: Feature, now: np.ndarray, training: np.ndarray, told: np.ndarray | None) -> Move | None:
    """A surprise's own size means nothing to anyone. It is told by how many are unusual, and by their measure."""
    low, high = np.quantile(np.nan_to_num(training), [_UNUSUAL, 1 - _UNUSUAL])
    sides = [np.array([each > max(high, 0), each < min(low, 0), np.isnan(each)]) for each in (now, training)]
    new, old = (each.mean(axis=1) for each in sides)
    changes = _beyond_chance(new, old, len(now), len(training)) * (new > old)
    if not changes.any():
        return None
    side = int(changes.argmax())
    figures = round(float(new[side]), 4), round(float(old[side]), 4)
    if side == 2:
        return Move(feature.title, "more often", "a gap", *figures)
    if feature.kind is Kind.NOVELTY:
        return Move(feature.column, "more often", "new or rare", *figures)
    if feature.kind is Kind.HOUR:
        return Move(feature.title, "more often", "unusual", *figures)
    condition = "unusually low" if side else "unusually high"
    if told is not None and (are_told := sides[0][side] & np.isfinite(told).all(axis=0)).any():
        value, expected = (each.replace(",", "") for each in rounded_apart(*np.median(told[:, are_told], axis=1)))
        condition += f" (typically {value}, where {expected} was expected)"
    return Move(feature.title, "lower" if side else "higher", condition, *figures)


def _beyond_chance(new: np.ndarray, old: np.ndarray, rows: int, training_rows: int) -> np.ndarray:
    """By how much each share has changed, or 0."""
    pooled = (new * rows + old * training_rows) / (rows + training_rows)
    chance = _LEAST_DEVIATIONS * np.sqrt(pooled * (1 - pooled) * (1 / rows + 1 / training_rows))
    return np.where(np.abs(new - old) > np.maximum(chance, _LEAST_CHANGE), np.abs(new - old), 0)


def _largest(column: Column, now: np.ndarray, training: np.ndarray) -> Move | None:
    def shares(values: np.ndarray) -> np.ndarray:
        """Of rows above each cut, below it, and with a gap; or else in each category, and with a gap."""
        if not column.is_scalar:
            codes = np.nan_to_num(values, nan=len(column.categories)).astype(int).clip(min=UNSEEN)
            return np.bincount(codes - UNSEEN, minlength=len(column.categories) + 2) / len(values)
        known = np.sort(values[~np.isnan(values)])
        above, below = len(known) - np.searchsorted(known, cuts, "right"), np.searchsorted(known, cuts)
        return np.r_[above, below, len(values) - len(known)] / len(values)

    cuts = np.unique(training[np.isfinite(training)])
    new, old = shares(now), shares(training)
    changes = _beyond_chance(new, old, len(now), len(training))
    if column.is_scalar:  # what has left one side of a cut is better told by where it went
        changes[:-1] *= new[:-1] > old[:-1]
    if not changes.any():
        return None
    at = int((changes + 1e-9 * (new > old)).argmax())
    figures = round(float(new[at]), 4), round(float(old[at]), 4)
    if column.is_scalar and at < len(cuts):
        return Move(column.name, "higher", f"above {_short(cuts[at], column)}", *figures)
    if column.is_scalar and at < 2 * len(cuts):
        return Move(column.name, "lower", f"below {_short(cuts[at - len(cuts)], column)}", *figures)
    value = "a gap" if column.is_scalar else _category(column, at + UNSEEN)
    return Move(column.name, "more often" if new[at] > old[at] else "less often", value, *figures)


def _category(column: Column, code: int) -> str:
    if code == UNSEEN:
        return "a new category"
    name = (*column.categories, "")[code]
    return "a gap" if is_gap(name) else quoted(name)


def _short(number: float, column: Column) -> str:
    """With the digits that count within the column's range."""
    return rounded_apart(number, number + (column.high - column.low) / 10)[0].replace(",", "")
