"""Rows from a known density, for putting the theory to the test."""

from typing import Any

import numpy as np

from ocad.data.base.labelled import NORMAL, Labelled
from ocad.data.base.module import DataModule
from ocad.data.base.prepared import TrainingSet
from ocad.data.base.splits import Parts
from ocad.detector import Detector
from ocad.encoding import Column, Encoder
from ocad.networks.perceptron import Perceptron
from ocad.seeding import Purpose, derive_seed
from ocad.settings import Count, Fraction, checked, choose
from ocad.theory.densities import SHAPES, Density

_TEST_ROWS = 5_000


class Synthetic(DataModule):
    """`max_rows` is n. The test rows are new draws from the density, and as many uniform anomalies.

    Args:
        normal_weight: The model's s, which decides the level set that it should learn.
    """

    @checked
    def __init__(
        self,
        *,
        density: str = "checker",
        dimensions: Count = 2,
        normal_weight: Fraction | None = None,
        max_rows: Count = 4096,
        **shared: Any,
    ) -> None:
        super().__init__(max_rows=max_rows, **shared)
        self.density = Density(choose("density", density, SHAPES), dimensions, normal_weight or 0.5)
        self._rows = max_rows + max(max_rows // 4, max_rows // 9 + 112) + 2  # enough for the two held-out parts

    def read_train(self) -> Labelled:
        generator = np.random.default_rng(derive_seed(self.seed, Purpose.SPLIT, 2))
        return Labelled.of(self.density.sample(self._rows, generator))

    def read_test(self) -> Labelled:
        generator = np.random.default_rng(derive_seed(0, Purpose.TEST))
        rows = [self.density.sample(_TEST_ROWS, generator), generator.random((_TEST_ROWS, self.density.dimensions))]
        return Labelled.of(np.vstack(rows), np.repeat([NORMAL, "uniform"], _TEST_ROWS))

    def fit_encoder(self, read: TrainingSet, parts: Parts) -> Encoder:
        """The true cube. Scaling to the rows' range would change the density."""
        return Encoder(tuple(Column(name, "numeric", fill=0.5) for name in read.roles), read.roles)

    def measure(self, detector: Detector) -> dict[str, float]:
        """For the classifiers whose uncalibrated rule is f > 0."""
        if not isinstance(detector.scorer.network, Perceptron):
            return {}
        accepted, density = detector.score(self.density.points) < 0, self.density
        return {
            "level_set_error": density.level_set_error(accepted),
            "excess_risk": density.risk(accepted) - density.bayes_risk,
            "bayes_risk": density.bayes_risk,
        }
