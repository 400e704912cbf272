"""What a user could run instead. Each peer fits on all training rows, since it sets none aside to calibrate."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy.special import ndtri
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from benchmarks.trees import trees
from ocad.encoding import Encoder
from ocad.models.baseline import Baseline, seeded_globally
from ocad.models.peers import Pyod
from ocad.models.shallow import IsolationForest

Transform = Callable[[np.ndarray], np.ndarray]
_LUNAR_ROWS = 20_000  # which it trains on in a few minutes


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


def baseline(model: Baseline, train: np.ndarray, seed: int) -> Transform:
    if model.max_rows:
        train = np.random.default_rng(seed).permutation(train)[: model.max_rows]
    model.seed = seed
    torch.manual_seed(seed)
    with seeded_globally(seed):
        model.fit(train)
    return model.score


def lunar(train: np.ndarray, seed: int) -> Transform:
    return baseline(Pyod(name="LUNAR", max_rows=_LUNAR_ROWS), train, seed)


_ON_MATRICES: dict[str, Callable[[np.ndarray, int], Transform]] = {
    "5nn_ranks": partial(neighbours, 5, ranks),
    "1nn_min_max": partial(neighbours, 1, lambda train: MinMaxScaler().fit(train).transform),
    "5nn_standardised": partial(neighbours, 5, lambda train: StandardScaler().fit(train).transform),
    "lunar": lunar,
    "isolation_forest": lambda train, seed: baseline(IsolationForest(), train, seed),
    "ecod": lambda train, seed: baseline(Pyod(name="ECOD"), train, seed),
}
PEERS = (*_ON_MATRICES, "trees")


def fit_peer(name: str, encoder: Encoder, train: np.ndarray, seed: int) -> Transform:
    """Only the trees need to know which features are one column."""
    return trees(encoder, train, seed) if name == "trees" else _ON_MATRICES[name](train, seed)
