"""How far a level lies from all values that its entity has had. A bit for each step of the scale remembers those."""

import numpy as np

from ocad.compiled import compiled

STEPS = 512
_STEP, _KNEE = 0.08, 4  # in spreads. Beyond the knee, steps widen with their distance from the median


def steps_of(levels: np.ndarray) -> np.ndarray:
    """For values in spreads from the median. A gap has -1."""
    steps = (np.arcsinh(levels / _KNEE) * _KNEE / _STEP + STEPS // 2).round().clip(0, STEPS - 1)
    return np.ascontiguousarray(np.nan_to_num(steps, nan=-1), np.int64)


@compiled
def novelties(steps: np.ndarray, entities: np.ndarray, seen: np.ndarray, remembers: bool) -> np.ndarray:
    """For each row, in spreads, of the level that is furthest. `seen` is (entities, levels, bytes)."""
    found = np.zeros(len(steps))
    for row in range(len(steps)):
        for level in range(steps.shape[1]):
            step, own, distance = steps[row, level], seen[entities[row], level], 0
            if step < 0:
                continue
            while distance < STEPS and not (_has(own, step - distance) or _has(own, step + distance)):
                distance += 1
            found[row] = max(found[row], distance % STEPS * _STEP)  # a first value is far from none
            if remembers:
                own[step // 8] |= 1 << step % 8
    return found


@compiled
def _has(bits: np.ndarray, step: int) -> bool:
    return bool(0 <= step < STEPS and bits[step // 8] >> step % 8 & 1)
