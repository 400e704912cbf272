"""The built-in models by the names that `model=` takes, for callers that do not go through Hydra."""

from ocad.models import shallow
from ocad.models.base import Model
from ocad.models.cells import CellClassifier
from ocad.models.deep_sad import DeepSad
from ocad.models.deep_svdd import DeepSvdd
from ocad.models.dte import Dte
from ocad.models.graded import GradedClassifier
from ocad.models.ns_nn import NegativeSampling
from ocad.models.peers import Pyod
from ocad.models.separators import EqualitySeparator, GeometricSeparator, HalfspaceSeparator
from ocad.models.theory import TheoryClassifier

MODELS: dict[str, type[Model]] = {
    "theory": TheoryClassifier,
    "ns_nn": NegativeSampling,
    "geometric": GeometricSeparator,
    "halfspace": HalfspaceSeparator,
    "equality": EqualitySeparator,
    "graded": GradedClassifier,
    "cells": CellClassifier,
    "deep_svdd": DeepSvdd,
    "deep_sad": DeepSad,
    "dte": Dte,
    "svm": shallow.Svm,
    "ocsvm": shallow.OneClassSvm,
    "isolation_forest": shallow.IsolationForest,
    "lof": shallow.LocalOutlierFactor,
    "knn": shallow.NearestNeighbours,
    "pyod": Pyod,
}
