"""Counts over all scored rows, in constant memory."""

import math
from typing import Any

import numpy as np

from ocad.detector import Detector
from ocad.encoding import UNSEEN
from ocad.errors import listing

_ODDITIES = {"missing": "Gaps", "infinite": "Infinities", "unseen": "Unseen categories"}


class Tally:
    def __init__(self, detector: Detector) -> None:
        self.calibration, self.columns = detector.calibration, detector.encoder.columns
        self.rows = self.alerts = self.ties = 0
        self.counts = {oddity: np.zeros(len(self.columns), int) for oddity in _ODDITIES}

    def add(self, values: np.ndarray, scores: np.ndarray) -> None:
        """`values` is (columns, rows), as `Encoder.read` returns it."""
        self.rows += len(scores)
        self.alerts += int(np.count_nonzero(self.calibration.flags(scores)))
        self.ties += int(np.count_nonzero(scores == self.calibration.threshold))
        if not np.isfinite(values).all():
            self.counts["missing"] += np.isnan(values).sum(axis=1)
            self.counts["infinite"] += np.isinf(values).sum(axis=1)
        for index, column in enumerate(self.columns):
            if not column.is_scalar:
                self.counts["unseen"][index] += np.count_nonzero(values[index] == UNSEEN)

    @property
    def drifts(self) -> bool:
        return exceeds(self.alerts, self.rows, self.calibration.fpr, len(self.calibration.scores))

    def by_column(self, oddity: str) -> dict[str, int]:
        counts = zip(self.columns, self.counts[oddity].tolist(), strict=True)
        return {column.name: count for column, count in counts if count}

    def to_json(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "alerts": self.alerts,
            "alert_rate": self.alerts / self.rows if self.rows else None,
            "fpr": self.calibration.fpr,
            "expected_false_alarms": self.calibration.fpr * self.rows,
            "threshold": self.calibration.threshold,
            "ties_at_threshold": self.ties,
            "drift": self.drifts,
        } | {oddity: self.by_column(oddity) for oddity in _ODDITIES}

    def remarks(self) -> list[str]:
        remarks = [
            f"{label}: {listing((f'{count:,} in {name}' for name, count in counts.items()), most=4)}."
            for oddity, label in _ODDITIES.items()
            if (counts := self.by_column(oddity))
        ]
        if self.ties:
            remarks.append(f"{self.ties:,} row(s) tie at the threshold, and are not flagged.")
        return remarks


def exceeds(alerts: int, rows: int, fpr: float, calibration_rows: int) -> bool:
    """Whether far more rows are flagged than `fpr` predicts: half as many again, and four deviations beyond chance.

    Chance enters twice, in these rows and in the ones that set the threshold.
    """
    if alerts < 3:
        return False
    deviation = math.sqrt(fpr * (1 - fpr) * (1 / rows + 1 / calibration_rows))
    return alerts / rows > max(1.5 * fpr, fpr + 4 * deviation)
