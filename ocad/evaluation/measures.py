"""The figures that a run gives only on request, with `measure=`: two of the papers', and a user's own."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import torch

from ocad.detector import Detector
from ocad.encoding import Encoded
from ocad.errors import InputError
from ocad.evaluation.metrics import Metrics
from ocad.evaluation.results import Results
from ocad.sampling import support
from ocad.settings import check_own_keys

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


Measure = Callable[[Detector, Results], Metrics]
MEASURES: dict[str, Measure] = {"uncalibrated": uncalibrated, "open_space": open_space}


def own_measure(name: str, function: Callable[[np.ndarray, np.ndarray], Any]) -> Measure:
    """A user's function of the scores and the labels, on all test rows and on each group beside the normal ones."""
    bound = partial(function)
    check_own_keys(name, "its function", bound.func, bound.keywords, positional=2)

    def figure(scores: np.ndarray, is_anomaly: np.ndarray) -> Metrics:
        value = function(scores.copy(), is_anomaly.copy())
        if value is not None and not isinstance(value, Real):
            raise InputError(f"The measure {name} returned a {type(value).__name__}, not a number.")
        return {name: float(value) if value is not None and math.isfinite(value) else None}

    def measure(detector: Detector, results: Results) -> Metrics:
        if name in results.metrics:
            raise InputError(f"The measure {name} would replace ocad's figure of that name. Rename its file.")
        scores, is_anomaly = results.scores, results.test.is_anomaly
        groups = {group: figure(scores[rows], is_anomaly[rows]) for group, rows in results.groups()}
        return figure(scores, is_anomaly) | {"groups": groups}

    return measure
