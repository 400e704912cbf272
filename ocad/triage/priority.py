"""How far an entity's windows, taken together, are from what chance would give an entity with that many."""

import numpy as np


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
