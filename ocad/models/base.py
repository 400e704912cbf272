"""What every model is, a network or a shallow baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from ocad.data.base.module import DataModule
from ocad.detector import Detector, Origin
from ocad.errors import InputError
from ocad.networks import Network
from ocad.scoring.scorer import Scorer


class Model:
    """The constructor checks settings and reads nothing."""

    recipe: ClassVar[Mapping[str, Any]] = {}
    """The `data.*` and `trainer.*` defaults that the method changes."""
    guard = False
    network: Network
    remarks: Sequence[str] = ()
    """What a report on this model must say."""
    sees_gaps = False
    """Whether it wants a feature that marks each gap in a number, beside the median that stands in for it."""
    trains_on_all_anomalies = False
    """Whether it learns from anomalies that are not `seen`, which leaves none to measure `dev_aupr` on."""

    def prepare(self, data: DataModule) -> None:
        """Make `network` for this data. A model that needs no training loop is done after this."""
        raise NotImplementedError


def detector_of(network: Network, guard: bool, data: DataModule, fpr: float) -> Detector:
    parts = data.normal
    detector = Detector.build(data.stage, data.encoder, Scorer(network, guard), parts.calibration, parts.fit, fpr)
    return replace(detector, origin=Origin(seed=data.seed))


def require_anomalies(data: DataModule) -> None:
    if not data.synthetic_ratio and not data.seen:
        raise InputError("A classifier needs anomalies. Raise data.anomaly_ratio above 0, or name some in data.seen.")
