"""Anomaly detection as classification. Importing this package loads nothing heavy."""

from typing import TYPE_CHECKING

from ocad.errors import InputError
from ocad.lazy import on_demand
from ocad.version import __version__

if TYPE_CHECKING:
    from ocad.detector import Detector
    from ocad.estimator import AnomalyClassifier

__all__ = ["AnomalyClassifier", "Detector", "InputError", "__version__"]
__getattr__ = on_demand(__name__, AnomalyClassifier="estimator", Detector="detector")
