"""A loss and a data set of one's own. The YAML files beside this one give them their names."""

from typing import Any

import numpy as np
import torch
from sklearn.datasets import make_moons

from ocad.data import DataModule, Labelled


def powered_hinge(margin: torch.Tensor, power: float) -> torch.Tensor:
    return torch.relu(1 - margin) ** power


def precision_at(scores: np.ndarray, is_anomaly: np.ndarray, k: int) -> float:
    return float(is_anomaly[np.argsort(-scores, kind="stable")[:k]].mean())


class Moons(DataModule):
    """One moon is normal, and the other is the anomaly."""

    def __init__(self, noise: float, **shared: Any) -> None:
        super().__init__(**shared)
        self.noise = noise

    def read_train(self) -> Labelled:
        return self._moons(seed=0)

    def read_test(self) -> Labelled:
        return self._moons(seed=1)

    def _moons(self, seed: int) -> Labelled:
        rows, moons = make_moons(2000, noise=self.noise, random_state=seed)
        return Labelled.of(rows, ["other moon" if moon else "normal" for moon in moons])
