"""The figures of the two papers that a run gives only on request, with `measure=`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ocad.detector import Detector
from ocad.encoding import Encoded
from ocad.errors import InputError
from ocad.evaluation.metrics import Metrics
from ocad.evaluation.results import Results
from ocad.sampling import support
from ocad.settings import choose

SIDES = (1, 4, 16, 64, 256)
_UNIFORM_ROWS = 10_000
_BOX_CELLS = 1 << 22


def uncalibrated(detector: Detector, results: Results) -> Metrics:
    """Accuracy by the rule f > 0 (Zhou et al., Section 5.2.2): on the test rows, and against uniform anomalies."""
    if not detector.scorer.network.decides_at_zero:
        return {}
    is_anomaly = results.test.is_anomaly
    is_right = (results.scores >= 0) == is_anomaly
    uniform = support(detector.encoder, _UNIFORM_ROWS, torch.Generator().manual_seed(0))
    rejected = np.mean(detector.scorer(Encoded(uniform, np.zeros((1, _UNIFORM_ROWS)))) >= 0)
    return {
        "accuracy_uncalibrated": float(is_right.mean()) if len(is_right) else None,
        "accuracy_uniform": None if is_anomaly.all() else float(rejected + is_right[~is_anomaly].mean()) / 2,
        "groups": {name: {"accuracy_uncalibrated": float(is_right[rows].mean())} for name, rows in results.groups()},
    }


def open_space(detector: Detector, results: Results) -> Metrics:
    """Open space risk (Lau et al., Appendix A), as the share that is accepted of ever larger boxes around the unit box.

    A closed region's share falls as side^-d.
    """
    width = detector.encoder.width
    unit = torch.rand(min(_BOX_CELLS // width, 400_000), width, generator=torch.Generator().manual_seed(0)) - 0.5
    shares = {}
    for side in SIDES:
        points = 0.5 + side * unit
        scores = detector.scorer(Encoded(points, (points - points.clamp(0, 1)).abs().T.numpy()))
        shares[f"open_space_{side}"] = float(np.mean(~detector.calibration.flags(scores)))
    return shares


MEASURES = {"uncalibrated": uncalibrated, "open_space": open_space}


def chosen_measures(names: Any) -> list[Callable[[Detector, Results], Metrics]]:
    names = [names] if isinstance(names, str) else names or []
    if not isinstance(names, list):
        raise InputError(f"measure={names} is not a list of names, such as [open_space].")
    return [choose("measure", str(name), MEASURES) for name in names]
