"""A detector's scores on test rows, and the metrics and the file that come from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from ocad.data.base.labelled import NORMAL, Labelled
from ocad.detector import Detector
from ocad.evaluation.metrics import Metrics, detection_metrics
from ocad.progress import progress_bar
from ocad.scoring.calibration import Calibration
from ocad.tables import Rows
from ocad.tables.writer import table_writer
from ocad.triage.tally import Tally


@dataclass(frozen=True)
class Results:
    scores: np.ndarray
    test: Labelled
    calibration: Calibration
    tally: Tally
    seen: tuple[str, ...] = ()

    @classmethod
    def of(cls, detector: Detector, test: Labelled, seen: tuple[str, ...] = ()) -> Self:
        scores, tally = [np.empty(0)], Tally(detector)
        with progress_bar("Scoring", len(test), " rows") as bar:
            for values in _in_blocks(detector, test.rows):
                scores.append(detector.score_values(values))
                tally.add(values, scores[-1])
                bar.update(len(scores[-1]))
        return cls(np.concatenate(scores), test, detector.calibration, tally, seen)

    def groups(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each group of anomalies, with a mask of its rows and the normal ones."""
        for name in self.test.anomaly_groups:
            yield name, self.test.is_in([name, NORMAL])

    @cached_property
    def metrics(self) -> Metrics:
        """Rows that nobody labelled count as normal."""
        groups = {
            name: detection_metrics(self.scores[rows], self.test.is_anomaly[rows], self.calibration)
            | {"seen": name in self.seen}
            for name, rows in self.groups()
        }
        overall = detection_metrics(self.scores, self.test.is_anomaly, self.calibration)
        return overall | {"rows": len(self.scores), "groups": groups}

    def write_scores(self, path: Path) -> None:
        columns = {
            "row": np.arange(len(self.scores)),
            "score": self.scores,
            "p_value": self.calibration.p_values(self.scores),
            "anomaly": self.calibration.flags(self.scores).astype(np.int8),
        }
        if self.test.groups is not None:
            columns |= {"label": self.test.is_anomaly.astype(np.int8), "group": pa.array(self.test.groups, pa.string())}
        with table_writer(path) as write:
            write(pa.record_batch(columns))


def _in_blocks(detector: Detector, rows: Rows) -> Iterator[np.ndarray]:
    """Their values, joined until there are as many as the network wants at once."""
    size, pieces = detector.scorer.network.block_rows(detector.scorer.device), []
    for _, values in detector.encoder.values(rows.chunks()):
        pieces.append(values)
        if sum(piece.shape[1] for piece in pieces) >= size:
            yield np.hstack(pieces)
            pieces = []
    if pieces:
        yield np.hstack(pieces)
