"""Counts over all scored rows, in constant memory."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from ocad.encoding import UNSEEN
from ocad.errors import listing
from ocad.features.context import AGAINST_USUAL
from ocad.features.silence import SILENCE
from ocad.scoring.trained import Trained
from ocad.triage.drift import Move, Sample, moves

_SHIFTED = 0.25  # of the rows
_ODDITIES = {"missing": "Gaps", "infinite": "Infinities", "unseen": "Unseen categories"}


class Tally:
    def __init__(self, detector: Trained) -> None:
        self.calibration, self.columns = detector.calibration, detector.encoder.columns
        self.rows = self.alerts = self.ties = self.silenced_rows = self.silenced_alerts = 0
        self.expects_values = detector.expects_values
        self._sample, self._training = Sample(len(self.columns)), detector.references
        self._of_windows = bool(detector.stage.keys.count)
        self._has_time = detector.time_column is not None
        self.counts = {oddity: np.zeros(len(self.columns), int) for oddity in _ODDITIES}

    def add(self, values: np.ndarray, scores: np.ndarray, is_silenced: np.ndarray | None = None) -> None:
        """`values` is (columns, rows), as `Encoder.read` returns it."""
        self.rows += len(scores)
        if is_silenced is not None:
            self.silenced_rows += int(is_silenced.sum())
            self.silenced_alerts += int(self.calibration.flags(scores[is_silenced]).sum())
            values, scores = values[:, ~is_silenced], scores[~is_silenced]
        self._sample.add(values)
        self.alerts += int(np.count_nonzero(self.calibration.flags(scores)))
        self.ties += int(np.count_nonzero(scores == self.calibration.threshold))
        if not np.isfinite(values).all():
            has_records = ~values[[column.name == SILENCE for column in self.columns]].any(axis=0)
            self.counts["missing"] += (np.isnan(values) & has_records).sum(axis=1)
            self.counts["infinite"] += np.isinf(values).sum(axis=1)
        for index, column in enumerate(self.columns):
            if not column.is_scalar:
                self.counts["unseen"][index] += np.count_nonzero(values[index] == UNSEEN)

    @property
    def drifts(self) -> bool:
        return exceeds(self.alerts, self.rows - self.silenced_rows, self.calibration.fpr, len(self.calibration.scores))

    def moves(self) -> list[Move]:
        return moves(self.columns, self._sample.values, self._training)

    def advice(self) -> str:
        """What to do if normal rows have drifted."""
        largest = max((abs(move.share - move.training_share) for move in self.moves()), default=0)
        if largest < _SHIFTED and self.alerts < _SHIFTED * self.rows:
            return "If the new rows are normal, train again, or reset the threshold on them with ocad-calibrate."
        adapting = ", or score with adapt=true" if self._has_time else ""
        return (
            f"If the new rows are normal, train again on them{adapting}. Do not only recalibrate: that would raise the "
            "threshold above the new level, and hide anomalies that lie nearer to the old one."
        )

    def by_column(self, oddity: str) -> dict[str, int]:
        counts = zip(self.columns, self.counts[oddity].tolist(), strict=True)
        return {column.name.removesuffix(AGAINST_USUAL): count for column, count in counts if count}

    def _remarkable(self, oddity: str) -> dict[str, int]:
        """A window of few records has no shares, which is no news."""
        counts = self.by_column(oddity)
        return {
            name: count for name, count in counts.items() if not (self._of_windows and name.startswith("share of "))
        }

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
            "moved": [asdict(move) for move in self.moves()],
            "silenced_alerts": self.silenced_alerts,
        } | {oddity: self.by_column(oddity) for oddity in _ODDITIES}

    def remarks(self) -> list[str]:
        remarks = [
            f"{label}: {listing((f'{count:,} in {name}' for name, count in counts.items()), most=4)}."
            for oddity, label in _ODDITIES.items()
            if (counts := self._remarkable(oddity))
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
