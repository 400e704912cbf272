"""Counts over all scored rows, in constant memory."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from ocad.encoding import UNSEEN
from ocad.errors import listing
from ocad.features.feature import Kind
from ocad.scoring.trained import Trained
from ocad.tables import Chunk
from ocad.tables.cells import are_strays, is_gap
from ocad.triage.drift import Move, Sample, moves

_SHIFTED = 0.25  # of the rows
_ODDITIES = {"missing": "Gaps", "infinite": "Infinities", "unseen": "Unseen categories"}


@dataclass
class Counts:
    sample: Sample
    rows: int = 0
    alerts: int = 0
    ties: int = 0
    silenced_rows: int = 0
    silenced_alerts: int = 0
    oddities: dict[str, dict[str, int]] = field(default_factory=lambda: {oddity: {} for oddity in _ODDITIES})
    """Each kind's count in each feature."""


@dataclass(frozen=True)
class Overview:
    """What is said of a whole pass."""

    counts: str
    alerts: int
    expected_alerts: float
    remarks: list[str]
    drifts: bool
    moves: list[Move]
    advice: str


class Tally:
    def __init__(self, detector: Trained) -> None:
        self.calibration, self.columns = detector.calibration, detector.encoder.columns
        self.counts, self._training = Counts(Sample.empty(len(self.columns))), detector.references
        self._stage = detector.stage
        self._features = [detector.stage.feature(column.name) for column in self.columns]
        self._keys = detector.encoder.keys

    def add(
        self,
        values: np.ndarray,
        scores: np.ndarray,
        flags: np.ndarray,
        is_silenced: np.ndarray | None = None,
        rows: Chunk | None = None,
    ) -> None:
        """`values` is (columns, rows), as `Encoder.read` returns it. Only `rows` tell a gap from a new category."""
        counts, values = self.counts, self._with_gaps(values, rows) if rows else values
        told = self._told(rows) if rows and rows.facts.told else None
        counts.rows += len(scores)
        if is_silenced is not None:
            counts.silenced_rows += int(is_silenced.sum())
            counts.silenced_alerts += int(flags[is_silenced].sum())
            values, scores, flags = values[:, ~is_silenced], scores[~is_silenced], flags[~is_silenced]
            told = None if told is None else told[:, :, ~is_silenced]
        counts.sample.add(values, told)
        counts.alerts += int(flags.sum())
        counts.ties += int(np.count_nonzero((scores == self.calibration.threshold) & ~flags))
        if not np.isfinite(values).all():
            has_records = ~values[[feature.kind is Kind.SILENCE for feature in self._features]].any(axis=0)
            self._count("missing", (np.isnan(values) & ~are_strays(values) & has_records).sum(axis=1).tolist())
            self._count("infinite", np.isinf(values).sum(axis=1).tolist())
        pairs = zip(self.columns, values, strict=True)
        self._count("unseen", [0 if column.is_scalar else int((row <= UNSEEN).sum()) for column, row in pairs])

    def _told(self, rows: Chunk) -> np.ndarray:
        """As a `Sample` holds it."""
        found = np.full((2, len(self.columns), len(rows)), np.nan)
        for index, feature in enumerate(self._features):
            if told := rows.facts.told.get(feature.title):
                found[:, index] = [each.to_numpy(zero_copy_only=False) for each in (told.value, told.usual)]
        return found

    def _with_gaps(self, values: np.ndarray, rows: Chunk) -> np.ndarray:
        """A category's gap is NaN too, where training had none."""
        marked = values
        for index, column in enumerate(self.columns):
            if column.is_scalar or column.name in self._keys:
                continue
            if (is_unseen := values[index] <= UNSEEN).any():
                positions, names = rows.categories(column.name)
                marked = values.copy() if marked is values else marked
                marked[index, is_unseen & np.array(list(map(is_gap, names)))[positions]] = np.nan
        return marked

    def _count(self, oddity: str, found: list[int]) -> None:
        counts = self.counts.oddities[oddity]
        for column, count in zip(self.columns, found, strict=True):
            if count and column.name not in self._keys:
                counts[column.name] = counts.get(column.name, 0) + count

    @property
    def drifts(self) -> bool:
        rows = self.counts.rows - self.counts.silenced_rows
        return exceeds(self.counts.alerts, rows, self.calibration.fpr, len(self.calibration.scores))

    def moves(self) -> list[Move]:
        found = moves(self._stage, self.columns, self.counts.sample, self._training)
        return [move for move in found if move.column not in self._keys]

    def advice(self, may_adapt: bool) -> str:
        """What to do if normal rows have drifted."""
        largest = max((abs(move.share - move.training_share) for move in self.moves()), default=0)
        if largest < _SHIFTED and self.counts.alerts < _SHIFTED * self.counts.rows:
            return "If the new rows are normal, train again, or reset the threshold on them with ocad-calibrate."
        adapting = ", or score with adapt=true" if may_adapt else ""
        return (
            f"If the new rows are normal, train again on them{adapting}. Do not only recalibrate: that would raise the "
            "threshold above the new level, and hide anomalies that lie nearer to the old one."
        )

    def by_column(self, oddity: str) -> dict[str, int]:
        counts = self.counts.oddities[oddity]
        return {feature.title: counts[feature.name] for feature in self._features if feature.name in counts}

    def _remarkable(self, oddity: str) -> dict[str, int]:
        """A window of few records has no shares, which is no news."""
        shares = {feature.title for feature in self._features if feature.kind is Kind.SHARE}
        return {name: count for name, count in self.by_column(oddity).items() if name not in shares}

    def to_json(self) -> dict[str, Any]:
        return {
            "rows": self.counts.rows,
            "alerts": self.counts.alerts,
            "alert_rate": self.counts.alerts / self.counts.rows if self.counts.rows else None,
            "fpr": self.calibration.fpr,
            "expected_false_alarms": self.calibration.fpr * self.counts.rows,
            "threshold": self.calibration.threshold,
            "ties_at_threshold": self.counts.ties,
            "drift": self.drifts,
            "moved": [{key: each for key, each in asdict(move).items() if key != "noun"} for move in self.moves()],
            "silenced_alerts": self.counts.silenced_alerts,
        } | {oddity: self.by_column(oddity) for oddity in _ODDITIES}

    def remarks(self) -> list[str]:
        remarks = [
            f"{label}: {listing((f'{count:,} in {name}' for name, count in counts.items()), most=4)}."
            for oddity, label in _ODDITIES.items()
            if (counts := self._remarkable(oddity))
        ]
        if self.counts.ties > 1:  # one may be the very row that set it
            remarks.append(f"{self.counts.ties:,} row(s) tie at the threshold, and are not flagged.")
        return remarks


def exceeds(alerts: int, rows: int, fpr: float, calibration_rows: int) -> bool:
    """Whether far more rows are flagged than `fpr` predicts: half as many again, and four deviations beyond chance.

    Chance enters twice, in these rows and in the ones that set the threshold.
    """
    if alerts < 3:
        return False
    deviation = math.sqrt(fpr * (1 - fpr) * (1 / rows + 1 / calibration_rows))
    return alerts / rows > max(1.5 * fpr, fpr + 4 * deviation)
