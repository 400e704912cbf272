"""The baselines from scikit-learn."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn import ensemble, neighbors, svm
from torch import Tensor

from ocad.data.base.batches import anomaly_weights
from ocad.data.base.module import DataModule
from ocad.models.base import require_anomalies
from ocad.models.baseline import Baseline
from ocad.settings import Count, Fraction, Positive, Weight, checked


class Svm(Baseline):
    """An RBF classifier against seen anomalies or else synthetic ones, as in Steinwart et al. (2005)."""

    recipe: ClassVar[Mapping[str, Any]] = {"data.anomaly_ratio": None}

    @checked
    def __init__(
        self, *, c: Positive = 1.0, known_weight: Weight | None = 0.5, max_rows: Count | None = 20_000, **shared: Any
    ) -> None:
        super().__init__(max_rows=max_rows, **shared)
        self.c, self.known_weight = c, known_weight

    def anomalies(self, data: DataModule) -> tuple[Tensor, int]:
        require_anomalies(data)
        return data.fitting[1], data.synthetic_count(len(data.fitting[0]))

    def fit_labelled(self, rows: np.ndarray, is_anomaly: np.ndarray) -> None:
        """The seen anomalies come before the synthetic ones."""
        seen, anomalies = self.real_count, np.flatnonzero(is_anomaly)
        of_seen, of_synthetic = anomaly_weights(seen, len(anomalies) - seen, self.known_weight)
        weights = np.full(len(rows), 1 / (len(rows) - len(anomalies)))
        weights[anomalies[:seen]], weights[anomalies[seen:]] = of_seen, of_synthetic
        self.machine = svm.SVC(C=self.c).fit(rows, is_anomaly, sample_weight=weights * len(rows) / 2)

    def score(self, rows: np.ndarray) -> np.ndarray:
        return self.machine.decision_function(rows)


class OneClassSvm(Baseline):
    @checked
    def __init__(self, *, nu: Fraction = 0.05, max_rows: Count | None = 20_000, **shared: Any) -> None:
        super().__init__(max_rows=max_rows, **shared)
        self.nu = nu

    def fit(self, rows: np.ndarray) -> None:
        self.machine = svm.OneClassSVM(nu=self.nu).fit(rows)

    def score(self, rows: np.ndarray) -> np.ndarray:
        return -self.machine.score_samples(rows)


class IsolationForest(Baseline):
    @checked
    def __init__(self, *, trees: Count = 100, **shared: Any) -> None:
        super().__init__(**shared)
        self.trees = trees

    def fit(self, rows: np.ndarray) -> None:
        self.forest = ensemble.IsolationForest(n_estimators=self.trees, random_state=self.seed).fit(rows)

    def score(self, rows: np.ndarray) -> np.ndarray:
        return -self.forest.score_samples(rows)


class LocalOutlierFactor(Baseline):
    @checked
    def __init__(self, *, neighbours: Count = 20, max_rows: Count | None = 100_000, **shared: Any) -> None:
        super().__init__(max_rows=max_rows, **shared)
        self.neighbours = neighbours

    def fit(self, rows: np.ndarray) -> None:
        """Copies that fill a neighbourhood have no bound on their density, which makes every row near them odd."""
        distinct, counts = np.unique(rows, axis=0, return_counts=True)
        if counts.max() > (most := max(1, self.neighbours // 4)):
            rows = distinct.repeat(counts.clip(max=most), axis=0)
        rows = rows if len(rows) > 1 else rows.repeat(2, axis=0)
        self.factor = neighbors.LocalOutlierFactor(min(self.neighbours, len(rows) - 1), novelty=True).fit(rows)

    def score(self, rows: np.ndarray) -> np.ndarray:
        return -self.factor.score_samples(rows)


class NearestNeighbours(Baseline):
    """The mean distance to the nearest rows."""

    @checked
    def __init__(
        self, *, neighbours: Count = 5, standardise: bool = True, max_rows: Count | None = 100_000, **shared: Any
    ) -> None:
        super().__init__(standardise=standardise, max_rows=max_rows, **shared)
        self.neighbours = neighbours

    def fit(self, rows: np.ndarray) -> None:
        self.index = neighbors.NearestNeighbors(n_neighbors=min(self.neighbours, len(rows))).fit(rows)

    def score(self, rows: np.ndarray) -> np.ndarray:
        return self.index.kneighbors(rows)[0].mean(axis=1)
