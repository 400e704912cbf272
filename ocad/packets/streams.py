"""All that is remembered of a capture's streams, from packet to packet."""

from collections import OrderedDict
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Slots:
    """Gives each key a row of a state array. When they run out, the key that has been silent longest loses its row."""

    capacity: int
    evicted: int = 0
    rows: OrderedDict[bytes, int] = field(default_factory=OrderedDict)

    def find(self, key: bytes) -> int:
        """The key's slot, or its complement if the key is new."""
        rows = self.rows
        if (slot := rows.get(key)) is not None:
            rows.move_to_end(key)
            return slot
        if (slot := len(rows)) == self.capacity:
            slot, self.evicted = rows.popitem(last=False)[1], self.evicted + 1
        rows[key] = slot
        return ~slot


@dataclass
class Streams:
    """It is empty until the first frame comes."""

    slots: list[Slots] = field(default_factory=list)
    statistics: list[np.ndarray] = field(default_factory=list)
    start: float = -np.inf
    """When the statistics were last empty."""
    latest: float = -np.inf
