"""One LightningModule for each method, and the baselines."""

from ocad.models.base import Model
from ocad.models.baseline import Baseline
from ocad.models.cells import CellClassifier
from ocad.models.graded import GradedClassifier
from ocad.models.module import NetworkModel
from ocad.models.ns_nn import NegativeSampling
from ocad.models.optimising import Schedule
from ocad.models.separators import GeometricSeparator
from ocad.models.theory import TheoryClassifier

__all__ = [
    "Baseline",
    "CellClassifier",
    "GeometricSeparator",
    "GradedClassifier",
    "Model",
    "NegativeSampling",
    "NetworkModel",
    "Schedule",
    "TheoryClassifier",
]
