"""`Detector`: raw rows in; scores, p-values, alerts and reasons out."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import torch

from ocad.detector import storage
from ocad.detector.calibration import Calibration
from ocad.detector.explanation import REFERENCE_ROWS, Blame, blame
from ocad.detector.scorer import Scorer
from ocad.encoding import Encoder
from ocad.errors import InputError, quoted
from ocad.features.stage import Stage
from ocad.networks import Network
from ocad.scoring.job import Job
from ocad.tables import Chunk, Rows, find_files
from ocad.tables.memory import from_memory, in_chunks
from ocad.tables.options import read_options

if TYPE_CHECKING:
    import pandas as pd

Files = str | Path | Sequence[str | Path]

log = logging.getLogger(__name__)


class UnknownNetworkError(InputError):
    """A detector file names a network whose module has not been imported."""


@dataclass(frozen=True)
class Origin:
    """How a detector was trained, so that its test rows can be found again."""

    data: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    test_rows: str | None = None
    epochs: int | None = None
    fit_seconds: float | None = None
    dev_aupr: float | None = None
    model: str = ""
    """The name of its class."""


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """A trained and calibrated detector. A higher score is more anomalous.

    `rows` is a dict, a list of dicts, or a pandas, polars or Arrow table, with columns that are matched by name. It
    may also be a matrix in the training table's order. Any thread may use a detector, and it can be pickled.
    """

    encoder: Encoder
    scorer: Scorer
    calibration: Calibration
    references: np.ndarray
    """(columns, rows): the normal training rows that explanations compare with."""
    stage: Stage = field(default_factory=Stage)
    origin: Origin = Origin()

    @classmethod
    def build(cls, encoder: Encoder, scorer: Scorer, calibration: Rows, fitted: Rows, fpr: float) -> Self:
        """Calibrate a trained network, and keep some of its fitting rows that it finds normal."""
        scorer.network.cpu().eval()
        blank = cls(encoder, scorer, Calibration(np.zeros(1), fpr), np.empty((len(encoder.columns), 0)))
        detector = blank.calibrated_on(calibration.chunks())
        if not scorer.network.is_differentiable:
            return detector
        values = encoder.read(fitted.spread(REFERENCE_ROWS).whole())
        scores = detector.score_values(values)
        # A lower cut can take a whole kind of row, and its alerts would be blamed on being of that kind.
        return replace(detector, references=values[:, scores <= max(detector.threshold, np.quantile(scores, 0.9))])

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """From a detector file or its run folder. Loading runs no code from the file."""
        description, tensors = storage.read(Path(path))
        kind = description["network"]["kind"]
        if kind not in Network.kinds:
            raise UnknownNetworkError(
                f"{path} needs the network {quoted(kind)}, which this ocad does not have.\n"
                "If it is your own, give a command its --config-dir, or import its module in Python. Else upgrade ocad."
            )
        network = Network.rebuild(kind, description["network"]["settings"])
        scores, references = tensors.pop("calibration").numpy(), tensors.pop("references").numpy()
        network.load_state_dict({name.removeprefix("network."): tensor for name, tensor in tensors.items()})
        return cls(
            Encoder.from_json(description["encoder"]),
            Scorer(network.eval(), description["guard"], description["ceiling"], description["floor"]),
            Calibration(scores, description["fpr"]),
            references,
            Stage.from_json(description["features"]),
            Origin(**description["origin"]),
        )

    def save(self, path: str | PathLike[str]) -> None:
        network = self.scorer.network
        if not network.can_be_saved:
            raise InputError("A shallow baseline, or a network without a kind, cannot be saved as a detector file.")
        description = {
            "encoder": self.encoder.to_json(),
            "network": {"kind": network.kind, "settings": network.settings},
            "guard": self.scorer.guard,
            "ceiling": self.scorer.ceiling,
            "floor": self.scorer.floor,
            "fpr": self.calibration.target_fpr,
            "features": self.stage.to_json(),
            "origin": asdict(self.origin),
        }
        tensors = {f"network.{name}": tensor for name, tensor in network.state_dict().items()}
        tensors |= {"calibration": torch.tensor(self.calibration.scores), "references": torch.tensor(self.references)}
        storage.write(Path(path), description, tensors)

    def __repr__(self) -> str:
        return f"Detector({len(self.encoder.columns)} columns, fpr={self.fpr:g}, threshold={self.threshold:g})"

    @property
    def threshold(self) -> float:
        return self.calibration.threshold

    @property
    def fpr(self) -> float:
        return self.calibration.fpr

    def score(self, rows: Any) -> np.ndarray:
        scores = [self.score_values(values) for _, values in self.encoder.values(self._chunks(rows))]
        return np.concatenate([np.empty(0), *scores])

    def p_values(self, rows: Any) -> np.ndarray:
        """About the share of normal rows that score at least as high."""
        return self.calibration.p_values(self.score(rows))

    def predict(self, rows: Any) -> np.ndarray:
        """1 for an anomaly and 0 for a normal row."""
        return self.calibration.flags(self.score(rows)).astype(int)

    def explain(self, rows: Any, k: int = 3) -> "pd.DataFrame":
        """What `ocad-score explain=k` writes for these rows. Only flagged ones have reasons."""
        return _frame(Job(self).batches(self._chunks(rows), k))

    def score_file(
        self, path: Files, explain: int = 0, keep: Sequence[str] = (), **reading: Any
    ) -> Iterator["pd.DataFrame"]:
        """What `ocad-score` writes, in batches. `path` and the keywords are as that command's keys."""
        job, keep = Job(self, read_options(**reading)), [keep] if isinstance(keep, str) else keep
        return (_frame([batch]) for batch in job.batches(job.rows(find_files(path), keep=keep), explain, keep))

    def with_fpr(self, fpr: float | None) -> Self:
        """The same detector at another false-alarm rate."""
        return self if fpr is None else replace(self, calibration=Calibration(self.calibration.scores, fpr))

    def to(self, device: str | torch.device) -> Self:
        """The same detector, scoring on this device."""
        try:
            placed = torch.zeros(1, device=device)
        except (RuntimeError, AssertionError, ImportError) as error:  # the last two from a build of torch without it
            raise InputError(f"device={device} cannot be used: {str(error).splitlines()[0]}") from None
        if placed.device == self.scorer.device:
            return self
        return replace(self, scorer=replace(self.scorer, network=deepcopy(self.scorer.network).to(device)))

    def calibrate(self, rows: Any) -> Self:
        """A detector with its threshold from these normal rows, which training must not have seen."""
        return self.recalibrated_on(self._chunks(rows))

    def recalibrated_on(self, chunks: Iterable[Chunk]) -> Self:
        new = self.calibrated_on(chunks)
        if (flagged := self.calibration.flags(new.calibration.scores).mean()) > max(0.5, 2 * self.fpr):
            log.warning(
                "These rows look like alerts, not like a sample of normal rows: the detector flags %.0f%% of them. "
                "With a threshold from them, it will miss anomalies that it finds now.\n"
                "If they are false alerts, keep the old detector, and train again with data.feedback.",
                100 * flagged,
            )
        return new

    def calibrated_on(self, chunks: Iterable[Chunk]) -> Self:
        measured = [self.scorer.measure(self.encoder.encode(values)) for _, values in self.encoder.values(chunks)]
        if not measured:
            raise InputError("There are no rows to calibrate on.")
        scorer, scores = self.scorer.calibrated(measured)
        return replace(self, scorer=scorer, calibration=Calibration(np.sort(scores), self.calibration.target_fpr))

    def _chunks(self, rows: Any) -> Iterable[Chunk]:
        """A detector on windows takes their rows, or the records to make them of."""
        chunk = from_memory(rows)
        if self.stage.windows and chunk.has_header and self.encoder.names[-1] not in chunk.names:
            return self.stage(in_chunks(chunk))
        return in_chunks(self.encoder.with_usual_gaps(chunk) if chunk.sparse else chunk)

    def score_values(self, values: np.ndarray) -> np.ndarray:
        return self.scorer(self.encoder.encode(values))

    def blame(self, values: np.ndarray) -> Blame:
        return blame(values, self.references, self.encoder, self.scorer)


def _frame(batches: Iterable[pa.RecordBatch]) -> "pd.DataFrame":
    """Its index is `row`, so that batches join up."""
    frame = pa.Table.from_batches(batches).to_pandas()
    return frame.set_axis(frame["row"].to_numpy())
