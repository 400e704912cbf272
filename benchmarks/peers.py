"""What a user could run instead. Each peer fits on all training rows, since it sets none aside to calibrate."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy.special import ndtri
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from benchmarks.trees import trees
from ocad.encoding import Encoder

Transform = Callable[[np.ndarray], np.ndarray]
_LUNAR_ROWS = 20_000


def ranks(train: np.ndarray) -> Transform:
    """The normal quantile of a value's mid-rank, plus a signed log(1 + ranges beyond the training rows)."""
    columns, low, high = np.sort(train, axis=0).T, train.min(axis=0), train.max(axis=0)

    def transform(rows: np.ndarray) -> np.ndarray:
        pairs = zip(columns, rows.T, strict=True)
        doubled = np.array([known.searchsorted(new) + known.searchsorted(new, "right") for known, new in pairs]).T
        beyond = (rows - rows.clip(low, high)) / np.where(high > low, high - low, 1)
        return np.asarray(ndtri((doubled + 1) / (2 * len(train) + 2)) + np.sign(beyond) * np.log1p(np.abs(beyond)))

    return transform


def neighbours(count: int, view: Callable[[np.ndarray], Transform], train: np.ndarray, seed: int) -> Transform:
    transform = view(train)
    index = NearestNeighbors(n_neighbors=count).fit(transform(train))
    return lambda rows: index.kneighbors(transform(rows))[0].mean(axis=1)


def isolation_forest(train: np.ndarray, seed: int) -> Transform:
    forest = IsolationForest(random_state=seed).fit(train)
    return lambda rows: -forest.score_samples(rows)


def ecod(train: np.ndarray, seed: int) -> Transform:
    from pyod.models.ecod import ECOD

    score: Transform = ECOD().fit(train).decision_function
    return score


def lunar(train: np.ndarray, seed: int) -> Transform:
    """With PyOD's defaults, on a subsample of a table too large to train it on in a few minutes."""
    from pyod.models.lunar import LUNAR

    np.random.seed(seed)  # noqa: NPY002 - LUNAR draws from the global generator
    torch.manual_seed(seed)
    score: Transform = LUNAR().fit(np.random.default_rng(seed).permutation(train)[:_LUNAR_ROWS]).decision_function
    return score


_ON_MATRICES: dict[str, Callable[[np.ndarray, int], Transform]] = {
    "5nn_ranks": partial(neighbours, 5, ranks),
    "1nn_min_max": partial(neighbours, 1, lambda train: MinMaxScaler().fit(train).transform),
    "5nn_standardised": partial(neighbours, 5, lambda train: StandardScaler().fit(train).transform),
    "lunar": lunar,
    "isolation_forest": isolation_forest,
    "ecod": ecod,
}
PEERS = (*_ON_MATRICES, "trees")


def fit_peer(name: str, encoder: Encoder, train: np.ndarray, seed: int) -> Transform:
    """Only the trees need to know which features are one column."""
    return trees(encoder, train, seed) if name == "trees" else _ON_MATRICES[name](train, seed)
