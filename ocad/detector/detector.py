"""`Detector`: raw rows in; scores, p-values, alerts and reasons out."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from ocad.detector import storage
from ocad.detector.calibration import Calibration
from ocad.detector.explanation import REFERENCE_ROWS, Blame, blame
from ocad.detector.scorer import Scorer
from ocad.encoding import Encoder
from ocad.errors import InputError, quoted
from ocad.features.packets import PacketFeatures
from ocad.networks import Network
from ocad.tables import Chunk, Rows
from ocad.tables.binary import from_memory, in_chunks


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


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """A trained and calibrated detector. A higher score is more anomalous.

    `rows` is a DataFrame, whose columns are matched by name, or a matrix with the training table's column order.
    """

    encoder: Encoder
    scorer: Scorer
    calibration: Calibration
    references: np.ndarray
    """(columns, rows): the normal training rows that explanations compare with."""
    stage: PacketFeatures = field(default_factory=PacketFeatures)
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
            PacketFeatures(**description["features"]["packets"]),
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
            "features": {"packets": asdict(self.stage)},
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
        scores = [self.score_values(values) for _, values in self.encoder.values(in_chunks(from_memory(rows)))]
        return np.concatenate([np.empty(0), *scores])

    def p_values(self, rows: Any) -> np.ndarray:
        """About the share of normal rows that score at least as high."""
        return self.calibration.p_values(self.score(rows))

    def predict(self, rows: Any) -> np.ndarray:
        """1 for an anomaly and 0 for a normal row."""
        return self.calibration.flags(self.score(rows)).astype(int)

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
        return self.calibrated_on(in_chunks(from_memory(rows)))

    def calibrated_on(self, chunks: Iterable[Chunk]) -> Self:
        measured = [self.scorer.measure(self.encoder.encode(values)) for _, values in self.encoder.values(chunks)]
        if not measured:
            raise InputError("There are no rows to calibrate on.")
        scorer, scores = self.scorer.calibrated(measured)
        return replace(self, scorer=scorer, calibration=Calibration(np.sort(scores), self.calibration.target_fpr))

    def score_values(self, values: np.ndarray) -> np.ndarray:
        return self.scorer(self.encoder.encode(values))

    def blame(self, values: np.ndarray) -> Blame:
        return blame(values, self.references, self.encoder, self.scorer)
