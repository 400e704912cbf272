"""Independent random streams, all derived from a run's one seed."""

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    """What the numbers are for. Changing a value changes every seeded result."""

    SPLIT = 0
    WEIGHTS = 1
    SHUFFLE = 2
    SYNTHETIC = 3
    VALIDATION = 4
    DROPOUT = 5
    TEST = 6
    PROTOTYPES = 7
    KNOWN = 8


def derive_seed(seed: int, purpose: Purpose, epoch: int = 0, rank: int = 0) -> int:
    """A 32-bit seed, since torch's CPU generator ignores higher bits."""
    return int(np.random.SeedSequence(seed, spawn_key=(purpose, epoch, rank)).generate_state(1)[0])
