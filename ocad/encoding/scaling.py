"""Min-max scaling of all numeric columns together, and each value's distance to its range."""

from collections.abc import Sequence

import numpy as np

from ocad.encoding.column import Column, signed_log

LOG_STEPS = 2.0**30
FEATURE_LIMIT = 1e12  # keeps float32 layers finite when the guard is off
DISTANCE_LIMIT = 1e300  # keeps a sum over all columns finite
_INFINITE_DISTANCE = 1e6


class Scaling:
    """Each array is (columns, 1)."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.fill = np.array([[column.fill] for column in columns])
        self.half_low = np.array([[column.halves[0]] for column in columns])
        self.half_range = np.array([[column.halves[1]] for column in columns])
        self.is_logarithmic = np.array([[column.is_logarithmic] for column in columns])
        self.of_gap = np.array([[0.0 if column.has_gaps else 1.0] for column in columns])
        self.of_infinity = np.array([[0.0 if column.has_infinities else _INFINITE_DISTANCE] for column in columns])

    def __call__(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features and distances of (columns, rows) numbers. It works in halves, so no difference overflows."""
        is_finite, logs = np.isfinite(numbers), np.flatnonzero(self.is_logarithmic)
        scaled = numbers.copy() if is_finite.all() else np.where(is_finite, numbers, self.fill)
        scaled[logs] = signed_log(scaled[logs])
        scaled /= 2
        scaled -= self.half_low
        with np.errstate(over="ignore"):
            scaled /= self.half_range
            # Libraries differ in a logarithm's last bit, which must not make a known value new.
            scaled[logs] = np.round(scaled[logs] * LOG_STEPS) / LOG_STEPS
        outside = np.zeros(numbers.shape)
        leaving = np.flatnonzero((scaled.min(axis=1) < 0) | (scaled.max(axis=1) > 1))
        outside[leaving] = np.minimum(np.abs(scaled[leaving] - scaled[leaving].clip(0, 1)), DISTANCE_LIMIT)
        scaled[leaving] = scaled[leaving].clip(-FEATURE_LIMIT, FEATURE_LIMIT)
        if not is_finite.all():
            outside = np.where(is_finite, outside, np.where(np.isnan(numbers), self.of_gap, self.of_infinity))
        return scaled, outside
