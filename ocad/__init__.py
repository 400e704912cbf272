"""Anomaly detection as classification. Importing this package loads nothing heavy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ocad.errors import InputError
from ocad.version import __version__

if TYPE_CHECKING:
    from ocad.detector import Detector
    from ocad.estimator import AnomalyClassifier

__all__ = ["AnomalyClassifier", "Detector", "InputError", "__version__"]

_LAZY = {"AnomalyClassifier": "ocad.estimator", "Detector": "ocad.detector"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'ocad' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
