"""A detector's scores on test rows, and the metrics and the file that come from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from ocad.data.base.labelled import NORMAL, Labelled
from ocad.detector import Detector
from ocad.evaluation.metrics import Metrics, detection_metrics, ranking
from ocad.features.history import Memory, Past, Roster, owners_of
from ocad.progress import progress_bar
from ocad.scoring.calibration import Calibration
from ocad.tables import Rows
from ocad.tables.writer import table_writer
from ocad.triage.tally import Tally


@dataclass(frozen=True)
class Results:
    scores: np.ndarray
    p_values: np.ndarray
    flags: np.ndarray
    test: Labelled
    calibration: Calibration
    tally: Tally
    seen: tuple[str, ...] = ()

    @classmethod
    def of(cls, detector: Detector, test: Labelled, seen: tuple[str, ...] = ()) -> Self:
        found, tally, verdicts = [(np.empty(0), np.empty(0), np.empty(0, bool))], Tally(detector), _verdicts(detector)
        with progress_bar("Scoring", len(test), " rows") as bar:
            for owners, values in _in_blocks(detector, test.rows):
                scores = detector.score_values(values)
                p_values, flags = verdicts(scores, owners)
                found.append((scores, p_values, flags))
                tally.add(values, scores, flags)
                bar.update(len(scores))
        scores, p_values, flags = map(np.concatenate, zip(*found, strict=True))
        return cls(scores, p_values, flags, test, detector.calibration, tally, seen)

    def groups(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each group of anomalies, with a mask of its rows and the normal ones."""
        for name in self.test.anomaly_groups:
            yield name, self.test.is_in([name, NORMAL])

    @cached_property
    def metrics(self) -> Metrics:
        """Rows that nobody labelled count as normal."""
        groups = {
            name: detection_metrics(self.scores[rows], self.flags[rows], self.test.is_anomaly[rows], self.calibration)
            | {"seen": name in self.seen}
            for name, rows in self.groups()
        }
        overall = detection_metrics(self.scores, self.flags, self.test.is_anomaly, self.calibration)
        return overall | self._seen_and_unseen() | {"rows": len(self.scores), "groups": groups}

    def _seen_and_unseen(self) -> Metrics:
        """Where the test rows have both: all seen groups together against the normal rows, and all the others."""
        is_anomaly, is_seen = self.test.is_anomaly, self.test.is_in(self.seen)
        if not is_seen.any() or not (is_anomaly & ~is_seen).any():
            return {}
        return {
            f"{kind}_{name}": ranking(name, self.scores[rows], is_anomaly[rows])
            for kind, rows in (("seen", is_seen | ~is_anomaly), ("unseen", ~is_seen))
            for name in ("aupr", "auroc")
        }

    def write_scores(self, path: Path) -> None:
        columns = {
            "row": np.arange(len(self.scores)),
            "score": self.scores,
            "p_value": self.p_values,
            "anomaly": self.flags.astype(np.int8),
        }
        if self.test.groups is not None:
            columns |= {"label": self.test.is_anomaly.astype(np.int8), "group": pa.array(self.test.groups, pa.string())}
        with table_writer(path) as write:
            write(pa.record_batch(columns))


def _verdicts(detector: Detector) -> Callable[[np.ndarray, pa.Array], tuple[np.ndarray, np.ndarray]]:
    """What gives the p-values and flags of one block after another. With a time, the threshold runs along."""
    calibration = detector.calibration
    if not detector.stage.grain.is_timed:
        return lambda scores, owners: (calibration.p_values(scores), calibration.flags(scores))
    from ocad.scoring import alerting

    running, memories, count = alerting.Alerting(calibration, True, {}, Roster()), dict[str, Memory](), 0

    def verdicts(scores: np.ndarray, owners: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        nonlocal count
        past, none, numbers = Past(memories, owners), np.zeros(len(scores)), count + np.arange(len(scores))
        count += len(scores)
        found = running(
            alerting.ScoredRows(scores, numbers, past.turns(), none, none, none > 0, none > 0, none > 0), past.rows
        )
        return found.p_values, found.flags

    return verdicts


def _in_blocks(detector: Detector, rows: Rows) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """Their entities and values, joined until there are as many as the network wants at once."""
    size, owners, pieces = detector.scorer.network.block_rows(detector.scorer.device), [], []
    for chunk, values in detector.encoder.values(rows.chunks()):
        owners.append(owners_of(chunk, detector.stage.grain.entity))
        pieces.append(values)
        if sum(map(len, owners)) >= size:
            yield pa.concat_arrays(owners), np.hstack(pieces)
            owners, pieces = [], []
    if pieces:
        yield pa.concat_arrays(owners), np.hstack(pieces)
