"""The usual way to look for a wrong cell: predict each column from the others, and see which is furthest off."""

from collections.abc import Callable

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from ocad.encoding import Encoder

_MOST_CLASSES = 8
_MOST_CATEGORIES = 64
_CHECKED_SHARE = 0.2

Misfit = Callable[[np.ndarray], np.ndarray]


def trees(encoder: Encoder, train: np.ndarray, seed: int) -> Misfit:
    """Gradient-boosted trees. A row's score is its worst column's misfit, standardised on held-out rows."""
    columns = _columns(encoder, train)
    rows = columns(np.random.default_rng(seed).permutation(train))
    checked, fitting = np.split(rows, [round(_CHECKED_SHARE * len(rows))])
    is_category = np.arange(rows.shape[1]) >= len(encoder.scalars)
    varying = np.flatnonzero(np.ptp(fitting, axis=0)).tolist()
    misfits = [_misfit(fitting, each, is_category, seed) for each in varying]
    usual = np.array([misfit(checked) for misfit in misfits]).T
    mean, deviation = usual.mean(axis=0), np.maximum(usual.std(axis=0), 0.01)

    def score(features: np.ndarray) -> np.ndarray:
        new = columns(features)
        found = np.array([misfit(new) for misfit in misfits]).T
        return np.asarray(((found - mean) / deviation).max(axis=1))

    return score


def _columns(encoder: Encoder, train: np.ndarray) -> Misfit:
    """Numbers as their ranks, and categories as their places in the order of frequency."""
    scalars = np.sort(train[:, : len(encoder.scalars)], axis=0).T
    places = [rankdata(-train[:, block].sum(axis=0), "ordinal") - 1 for block in encoder.blocks.values()]

    def transform(rows: np.ndarray) -> np.ndarray:
        columns = []
        for known, new in zip(scalars, rows.T, strict=False):
            columns.append((known.searchsorted(new) + known.searchsorted(new, "right")) / (2 * len(known)))
        for place, block in zip(places, encoder.blocks.values(), strict=True):
            is_known = rows[:, block].max(axis=1) == 1
            columns.append(np.where(is_known, place[rows[:, block].argmax(axis=1)], np.inf).clip(max=_MOST_CATEGORIES))
        return np.array(columns).T

    return transform


def _misfit(rows: np.ndarray, column: int, is_category: np.ndarray, seed: int) -> Misfit:
    """The error in a number's rank, or -log of a category's chance. Rare categories count as one."""
    others = np.arange(rows.shape[1]) != column
    settings = {"categorical_features": is_category[others], "random_state": seed, "early_stopping": False}
    if not is_category[column]:
        regressor = HistGradientBoostingRegressor(**settings).fit(rows[:, others], rows[:, column])
        return lambda new: np.abs(new[:, column] - regressor.predict(new[:, others]))
    classifier = HistGradientBoostingClassifier(max_iter=40, l2_regularization=1.0, **settings)
    classifier.fit(rows[:, others], rows[:, column].clip(max=_MOST_CLASSES))

    def surprise(new: np.ndarray) -> np.ndarray:
        is_its_class = classifier.classes_ == new[:, [column]].clip(max=_MOST_CLASSES)
        return np.asarray(-np.log((classifier.predict_proba(new[:, others]) * is_its_class).sum(axis=1) + 1e-4))

    return surprise
