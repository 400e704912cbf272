"""Densities on the unit cube, relative to the uniform measure, whose level sets and Bayes risks are known.

The equations are those of Zhou et al.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import qmc

Shape = Callable[[np.ndarray], np.ndarray]


def hill(x: np.ndarray) -> np.ndarray:
    """One closed region around the centre, in the first two coordinates."""
    return np.asarray(np.prod(2 * np.sin(np.pi * x[:, :2]) ** 2, axis=1))


def ramp(x: np.ndarray) -> np.ndarray:
    """A half-space. At s = 1/2 the Bayes risk is 3/8."""
    return 2 * x[:, 0]


def checker(x: np.ndarray) -> np.ndarray:
    """Alternate cells. At s = 1/2 the Bayes risk is 1/2 - (2/pi)^d / 4."""
    return np.asarray(1 + np.prod(np.sin(2 * np.pi * x), axis=1))


SHAPES: dict[str, Shape] = {"hill": hill, "ramp": ramp, "checker": checker}
_PEAK = 4.0  # of all three


@dataclass(frozen=True)
class Density:
    shape: Shape
    dimensions: int
    normal_weight: float = 0.5

    @property
    def level(self) -> float:
        """Section 2.2: rho = (1 - s)/s. The Bayes classifier calls a point normal where the density is above it."""
        return (1 - self.normal_weight) / self.normal_weight

    @cached_property
    def points(self) -> np.ndarray:
        """The Sobol points on which integrals over the cube are taken."""
        return np.asarray(qmc.Sobol(self.dimensions, seed=0).random_base2(17))

    def sample(self, count: int, generator: np.random.Generator) -> np.ndarray:
        rows = np.empty((0, self.dimensions))
        while len(rows) < count:
            proposed = generator.random((4096, self.dimensions))
            rows = np.vstack([rows, proposed[_PEAK * generator.random(len(proposed)) < self.shape(proposed)]])
        return rows[:count]

    def level_set(self, points: np.ndarray) -> np.ndarray:
        """Section 2.1: which points are normal."""
        return self.shape(points) > self.level

    def risk(self, accepted: np.ndarray) -> float:
        """Equation 5: the misclassification risk of the rule that calls these of `points` normal."""
        s = self.normal_weight
        return float(np.where(accepted, 1 - s, s * self.shape(self.points)).mean())

    @property
    def bayes_risk(self) -> float:
        """Equation 6."""
        return self.risk(self.level_set(self.points))

    def level_set_error(self, accepted: np.ndarray) -> float:
        """Equations 1 and 18: the volume on which the rule and the level set disagree."""
        return float((accepted != self.level_set(self.points)).mean())
