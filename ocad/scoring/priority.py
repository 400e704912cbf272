"""How far an entity's windows, taken together, are from what chance would give an entity with that many."""

import numpy as np

MOST_SURPRISE = 20.0
"""What one window can count for, so that no single one outweighs a long run of odd ones."""


def surprise(scores: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    """-log of the p-value, which is 1 on average for normal rows.

    A p-value cannot fall below 1 in the number of calibration rows, so their top tenth goes on as an exponential tail.
    """
    at_least_as_high = len(calibration) - np.searchsorted(calibration, scores, side="left")
    middle, high = np.quantile(calibration, [0.5, 0.9])
    tail = np.log(10) + np.log(5) * (scores - high) / max(high - middle, 1e-9)
    return np.where(scores > high, tail, np.log((len(calibration) + 1) / (1 + at_least_as_high))).clip(
        max=MOST_SURPRISE
    )


def priorities(entities: np.ndarray, surprises: np.ndarray) -> np.ndarray:
    """For the k that gives most: the mean of its k highest surprises, less what chance gives, times the cube root of k.

    Among n normal windows that mean is about 1 + log(n / k), so that mere volume earns nothing.
    """
    order = np.lexsort((-surprises, entities))
    entities, surprises, sizes = entities[order], surprises[order], np.bincount(entities)
    starts = np.cumsum(sizes) - sizes
    counts = np.arange(1, len(order) + 1) - starts[entities]
    sums = np.cumsum(surprises)
    means = (sums - np.r_[0, sums][starts][entities]) / counts
    found = (means - 1 - np.log(sizes[entities] / counts)) * np.cbrt(counts)
    return np.maximum.reduceat(found, starts).round(3) if len(order) else np.empty(0)
