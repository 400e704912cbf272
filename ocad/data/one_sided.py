"""Two dimensions in which to see open space risk."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ocad.data.base.labelled import NORMAL, Labelled
from ocad.data.base.module import DataModule
from ocad.theory.densities import Density, hill

_ROWS = 1000


class OneSided(DataModule):
    """A hill of normal rows. Training has anomalies on its right only, and the test rows have them on its left too."""

    def __init__(self, *, seen: Sequence[str] = ("right",), **shared: Any) -> None:
        super().__init__(seen=seen, **shared)

    def read_train(self) -> Labelled:
        return _draw({"right": 1.4}, np.random.default_rng(0))

    def read_test(self) -> Labelled:
        return _draw({"right": 1.4, "left": -0.4}, np.random.default_rng(1))


def _draw(centres: dict[str, float], generator: np.random.Generator) -> Labelled:
    normal = Density(hill, 2).sample(2 * _ROWS, generator)
    anomalies = [generator.normal([x, 0.5], [0.15, 0.3], (_ROWS, 2)) for x in centres.values()]
    return Labelled.of(np.vstack([normal, *anomalies]), np.repeat([NORMAL, NORMAL, *centres], _ROWS))
