"""One LightningModule for each method, and the baselines. Each is imported when it is first used."""

from typing import TYPE_CHECKING

from ocad.lazy import on_demand

if TYPE_CHECKING:
    from ocad.models.base import Model, NetworkModel
    from ocad.models.baseline import Baseline
    from ocad.models.cells import CellClassifier
    from ocad.models.graded import GradedClassifier
    from ocad.models.ns_nn import NegativeSampling
    from ocad.models.schedules import Schedule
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
__getattr__ = on_demand(
    __name__,
    Baseline="baseline",
    CellClassifier="cells",
    GeometricSeparator="separators",
    GradedClassifier="graded",
    Model="base",
    NegativeSampling="ns_nn",
    NetworkModel="base",
    Schedule="schedules",
    TheoryClassifier="theory",
)
