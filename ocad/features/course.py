"""The course of a measure over an entity's last rows. All arrays are (rows, measures)."""

from typing import NamedTuple

import numpy as np

from ocad.features.memory import Past

_ONE_ROW = 4  # the most deviations that it adds to a level or a spread, so that a spike does not linger in them
_MOST_DEVIATIONS = 1e9


class Observed(NamedTuple):
    values: np.ndarray
    previous: np.ndarray
    recent: np.ndarray
    """The last value and the mean of the last ones, or NaN where there are none."""
    still: np.ndarray
    """How many rows on end have had the value of the one before them."""


def observed(past: Past, values: np.ndarray, levels: int, depth: int) -> Observed:
    """Only the first `levels` of the measures are followed."""
    previous, recent, still = np.full(values.shape, np.nan), np.full(values.shape, np.nan), np.zeros(values.shape)
    if levels:
        finite = np.where(np.isfinite(values[:, :levels]), values[:, :levels], np.nan)
        before = past.before("values", finite, depth)
        for earlier in before.transpose(1, 0, 2):  # so that a missing reading leaves the last one in place
            previous[:, :levels] = np.where(np.isnan(earlier), previous[:, :levels], earlier)
        known = np.count_nonzero(~np.isnan(before), axis=1)
        recent[:, :levels] = np.where(known, np.nansum(before, axis=1) / known.clip(1), np.nan)
        # A mean of equal values can differ from them in the last bit.
        still[:, :levels] = past.streaks("still", np.isclose(finite, previous[:, :levels], rtol=1e-13, atol=0))
    return Observed(values, previous, recent, still)


class Course(NamedTuple):
    level: np.ndarray
    """The mean of the last distances."""
    step: np.ndarray
    spread: np.ndarray
    """The last step and the root mean square of the last ones, in usual steps."""


def course(past: Past, distances: np.ndarray, usual_steps: np.ndarray, depth: int) -> Course:
    """Of the distances from the usual. Rows that an entity has not had yet, and missing readings, count as usual."""
    known = np.where(np.isfinite(distances), distances.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS), np.nan)
    recent = np.concatenate([past.before("distances", known, depth), known[:, None]], axis=1)
    steps = np.diff(recent, axis=1) / usual_steps[:, None]
    level = np.nansum(recent[:, 1:].clip(-_ONE_ROW, _ONE_ROW), axis=1) / depth
    spread = np.sqrt(np.nan_to_num(steps.clip(-_ONE_ROW, _ONE_ROW) ** 2, nan=1).mean(axis=1))
    return Course(level.round(9), np.nan_to_num(steps[:, -1]).round(9), spread.round(9))
