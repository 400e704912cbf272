"""Conformal p-values, and the threshold that goes with a false-alarm rate."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ocad.errors import InputError

DEFAULT_FPR = 0.05
MOST_SURPRISE = 20.0
"""What one row can count for, so that no single one outweighs a long run of odd ones."""


@dataclass(frozen=True)
class Calibration:
    scores: np.ndarray
    """Of normal rows that neither fitting nor early stopping saw, in ascending order."""
    target_fpr: float
    is_held_out: bool = True
    """False if training did see those rows, as under the published protocol."""

    def __post_init__(self) -> None:
        if not 0 < self.target_fpr < 1:
            raise InputError(f"fpr={self.target_fpr} is not between 0 and 1. For 5% of normal rows, pass 0.05.")

    @cached_property
    def bounds(self) -> np.ndarray:
        """What a score must exceed to be higher than each calibration score.

        Scores that tie stand for many equal rows to come. Those must not all pass them because another device rounds
        otherwise, so there the bound is a little higher.
        """
        is_tied = np.r_[False, self.scores[1:] == self.scores[:-1]] | np.r_[self.scores[1:] == self.scores[:-1], False]
        rounding = 1e-4 * np.ptp(np.quantile(self.scores, [0.1, 0.9])) + 1e-5 * np.abs(self.scores) + 1e-7
        return np.maximum.accumulate(np.where(is_tied, self.scores + rounding, self.scores))

    def at_least(self, earlier: np.ndarray) -> "Calibration":
        """With no quantile below that of the rows that trained. The end of a series may be a quiet time of the day."""
        shares = np.arange(1, len(self.scores) + 1) / (len(self.scores) + 1)
        return Calibration(np.maximum(self.scores, np.quantile(earlier, shares, method="lower")), self.target_fpr)

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        at_least_as_high = len(self.scores) - np.searchsorted(self.bounds, scores, side="left")
        return (1 + at_least_as_high) / (len(self.scores) + 1)

    def surprises(self, scores: np.ndarray) -> np.ndarray:
        """-log of the p-value, which is 1 on average for normal rows.

        A p-value cannot fall below 1 in the number of calibration rows, so their top tenth goes on exponentially.
        """
        middle, high = self._median_and_top_tenth
        tail = np.log(10) + np.log(5) * (scores - high) / max(high - middle, 1e-9)
        return np.where(scores > high, tail, -np.log(self.p_values(scores))).clip(max=MOST_SURPRISE)

    @cached_property
    def _median_and_top_tenth(self) -> np.ndarray:
        return np.asarray(np.quantile(self.scores, [0.5, 0.9]))

    @property
    def fpr(self) -> float:
        """The rate in use: the one asked for, or the lowest that this many rows support."""
        return max(self.target_fpr, 1 / (len(self.scores) + 1))

    @cached_property
    def threshold(self) -> float:
        """A score is above this exactly when its p-value is at most `fpr`."""
        possible = np.arange(1, len(self.scores) + 1) / (len(self.scores) + 1)
        return float(self.bounds[-np.count_nonzero(possible <= self.fpr)])

    def loudness(self, score: float) -> float:
        """How many times as far above the median as the threshold it is."""
        return float(1 + (score - self.threshold) / self._reach)

    def scores_as_loud(self, loudness: np.ndarray) -> np.ndarray:
        return self.threshold + (loudness - 1) * self._reach

    @cached_property
    def _reach(self) -> float:
        return max(self.threshold - float(self.bounds[len(self.bounds) // 2]), 1e-9)

    def flags(self, scores: np.ndarray) -> np.ndarray:
        return scores > self.threshold

    def caveats(self) -> list[str]:
        """Why the rate that rows get may differ from the one asked for."""
        caveats = []
        if not self.is_held_out:
            caveats.append(
                "Under protocol=published, the threshold was set on rows that training used, so it does not hold fpr. "
                "ocad-calibrate sets one that does."
            )
        if self.fpr > self.target_fpr:
            caveats.append(
                f"fpr={self.target_fpr:g} needs {math.ceil(1 / self.target_fpr - 1):,} calibration rows and there are "
                f"{len(self.scores):,}, so the rate in use is {self.fpr:.3g}."
            )
        if (tied := np.count_nonzero(self.bounds == self.threshold)) > 1:
            caveats.append(
                f"{tied:,} calibration rows tie at the threshold. Ties are not flagged, which leaves "
                f"{self.flags(self.scores).mean():.2%} of those rows above it."
            )
        return caveats
