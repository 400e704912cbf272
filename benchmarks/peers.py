"""PyOD's detectors as ocad baselines, so that they get the same rows. PyOD is needed for the benchmark alone."""

from typing import Any

import numpy as np
import torch

from ocad.models.shallow import Score, Shallow


class Ecod(Shallow):
    """PyOD ranks the scored rows among the training rows and each other, so it gets all test rows in one call."""

    def estimate(self, rows: np.ndarray, is_anomaly: np.ndarray, seed: int) -> Score:
        from pyod.models.ecod import ECOD

        score: Score = ECOD().fit(rows).decision_function
        return score


class Lunar(Shallow):
    """With PyOD's defaults, on a subsample of a table too large to train it on in a few minutes."""

    def __init__(self, **shared: Any) -> None:
        super().__init__(max_rows=20_000, **shared)

    def estimate(self, rows: np.ndarray, is_anomaly: np.ndarray, seed: int) -> Score:
        from pyod.models.lunar import LUNAR

        np.random.seed(seed)  # noqa: NPY002 - LUNAR draws from the global generator
        torch.manual_seed(seed)
        score: Score = LUNAR().fit(rows).decision_function
        return score
