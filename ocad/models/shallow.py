"""The baselines from scikit-learn, on the same rows, calibration and scoring path as the networks."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from sklearn import ensemble, neighbors, svm
from torch import Tensor

from ocad.data.base import DataModule
from ocad.data.prepared import encode_rows
from ocad.models.base import Model, require_anomalies
from ocad.networks.base import Network, Standardise
from ocad.seeding import Purpose, derive_seed
from ocad.settings import Count, Fraction, Positive, checked

Score = Callable[[np.ndarray], np.ndarray]  # never a lambda, which would keep `AnomalyClassifier` from being pickled

log = logging.getLogger(__name__)


class Wrapped(Network):
    """A fitted estimator. It has no kind, so it cannot be saved: scikit-learn stores only pickles."""

    is_differentiable = False
    needs_padding = False

    def __init__(self, standardise: Standardise, score: Score) -> None:
        super().__init__()
        self.standardise, self.score = standardise, score

    def anomaly_score(self, features: Tensor) -> Tensor:
        return torch.from_numpy(self.score(self.standardise(features).numpy()))


class Shallow(Model):
    """A subclass gives `estimate`.

    Args:
        fit_on: `all` mixes the seen anomalies in without their labels, as Lau et al. do. Where none are named as
            seen, it takes every labelled anomaly of the training rows.
        max_rows: The most rows to fit on, of which a random sample is taken.
    """

    recipe: ClassVar[Mapping[str, Any]] = {"data.anomaly_ratio": 0.0}

    @checked
    def __init__(
        self,
        *,
        fit_on: Literal["normal", "all"] = "normal",
        standardise: bool = False,
        max_rows: Count | None = None,
        guard: bool = False,
    ) -> None:
        self.fit_on, self.standardise, self.max_rows, self.guard = fit_on, standardise, max_rows, guard

    def estimate(self, rows: np.ndarray, is_anomaly: np.ndarray, seed: int) -> Score:
        raise NotImplementedError

    def anomalies(self, data: DataModule) -> tuple[Tensor, int]:
        """The real anomalies to fit on, and how many synthetic ones."""
        if self.fit_on == "normal":
            return torch.empty(0, data.encoder.width), 0
        if data.seen:
            return data.fitting[1], 0
        self.trains_on_all_anomalies = True
        return encode_rows(data.encoder, data.train.rows[data.train.is_anomaly]), 0

    def prepare(self, data: DataModule) -> None:
        normal, (real, synthetic) = data.fitting[0], self.anomalies(data)
        if data.prepared_set.known and not len(real):
            log.warning("%s learns from normal rows alone, so the known anomalies are not used.", type(self).__name__)
        total = len(normal) + len(real) + synthetic
        if self.max_rows and total > self.max_rows:
            share = self.max_rows / total
            normal = normal[torch.randperm(len(normal))[: max(1, round(share * len(normal)))]]
            real = real[torch.randperm(len(real))[: max(1, round(share * len(real)))]]
            synthetic = max(1, round(share * synthetic)) if synthetic else 0
            self.remarks = [f"{type(self).__name__} was fitted on a subsample of {self.max_rows:,} of {total:,} rows."]
        generator = torch.Generator().manual_seed(derive_seed(data.seed, Purpose.SYNTHETIC))
        rows = torch.cat([normal, real, data.draw(synthetic, generator)])
        standardise = Standardise(rows.shape[1])
        if self.standardise:
            standardise.fit(rows[: len(normal) + len(real)])
        is_anomaly, seed = np.arange(len(rows)) >= len(normal), derive_seed(data.seed, Purpose.WEIGHTS)
        self.network = Wrapped(standardise, self.estimate(standardise(rows).numpy(), is_anomaly, seed))


def _negated(normality: Score, rows: np.ndarray) -> np.ndarray:
    return -normality(rows)


class Svm(Shallow):
    """An RBF classifier against seen anomalies or else synthetic ones, as in Steinwart et al. (2005)."""

    recipe: ClassVar[Mapping[str, Any]] = {"data.anomaly_ratio": None}

    @checked
    def __init__(self, *, c: Positive = 1.0, max_rows: Count | None = 20_000, **shared: Any) -> None:
        super().__init__(max_rows=max_rows, **shared)
        self.c = c

    def anomalies(self, data: DataModule) -> tuple[Tensor, int]:
        require_anomalies(data)
        return data.fitting[1], data.synthetic_count(len(data.fitting[0]))

    def estimate(self, rows: np.ndarray, is_anomaly: np.ndarray, seed: int) -> Score:
        score: Score = svm.SVC(C=self.c, class_weight="balanced").fit(rows, is_anomaly).decision_function
        return score


class OneClassSvm(Shallow):
    @checked
    def __init__(self, *, nu: Fraction = 0.05, max_rows: Count | None = 20_000, **shared: Any) -> None:
        super().__init__(max_rows=max_rows, **shared)
        self.nu = nu

    def estimate(self, rows: np.ndarray, is_anomaly: np.ndarray, seed: int) -> Score:
        return partial(_negated, svm.OneClassSVM(nu=self.nu).fit(rows).score_samples)


class IsolationForest(Shallow):
    @checked
    def __init__(self, *, trees: Count = 100, **shared: Any) -> None:
        super().__init__(**shared)
        self.trees = trees

    def estimate(self, rows: np.ndarray, is_anomaly: np.ndarray, seed: int) -> Score:
        forest = ensemble.IsolationForest(n_estimators=self.trees, random_state=seed)
        return partial(_negated, forest.fit(rows).score_samples)


class LocalOutlierFactor(Shallow):
    @checked
    def __init__(self, *, neighbours: Count = 20, max_rows: Count | None = 100_000, **shared: Any) -> None:
        super().__init__(max_rows=max_rows, **shared)
        self.neighbours = neighbours

    def estimate(self, rows: np.ndarray, is_anomaly: np.ndarray, seed: int) -> Score:
        """Copies that fill a neighbourhood have no bound on their density, which makes every row near them odd."""
        distinct, counts = np.unique(rows, axis=0, return_counts=True)
        if counts.max() > (most := max(1, self.neighbours // 4)):
            rows = distinct.repeat(counts.clip(max=most), axis=0)
        rows = rows if len(rows) > 1 else rows.repeat(2, axis=0)
        factor = neighbors.LocalOutlierFactor(min(self.neighbours, len(rows) - 1), novelty=True)
        return partial(_negated, factor.fit(rows).score_samples)


class NearestNeighbours(Shallow):
    """The mean distance to the nearest rows."""

    @checked
    def __init__(
        self, *, neighbours: Count = 5, standardise: bool = True, max_rows: Count | None = 100_000, **shared: Any
    ) -> None:
        super().__init__(standardise=standardise, max_rows=max_rows, **shared)
        self.neighbours = neighbours

    def estimate(self, rows: np.ndarray, is_anomaly: np.ndarray, seed: int) -> Score:
        index = neighbors.NearestNeighbors(n_neighbors=min(self.neighbours, len(rows)))
        return partial(_mean_distance, index.fit(rows))


def _mean_distance(index: neighbors.NearestNeighbors, rows: np.ndarray) -> np.ndarray:
    return np.asarray(index.kneighbors(rows)[0].mean(axis=1))
