"""When a window of live input closes."""

import logging
import time
from collections import deque

import numpy as np

from ocad.features.times import SECOND

LONGEST_USUAL_WAIT = 120 * SECOND

log = logging.getLogger(__name__)


class Closing:
    """The log's own clock stands at its newest record, and runs on while the log is quiet.

    Only records that came recently count, so that one with a wild time does not set that clock for good.
    """

    def __init__(self, length: int | None, wait: int | None) -> None:
        self.has_seen = False
        self._length = length
        self._wait = min(length or 0, LONGEST_USUAL_WAIT) if wait is None else wait
        self._leads: deque[tuple[int, int]] = deque()  # when records came, and how far their time was ahead of ours
        self._closed_before: int | None = None

    def see(self, times: np.ndarray) -> None:
        self.has_seen = True
        if not self._length:
            return
        if self._closed_before is not None and times.min() // self._length < self._closed_before:
            log.warning("Records came after their window had closed, and make a further row for it (wait= decides).")
        now = _now()
        lead = int(times.max()) - now
        while self._leads and self._leads[-1][1] <= lead:
            self._leads.pop()
        self._leads.append((now, lead))
        while self._leads[0][0] < now - self._length - self._wait:
            self._leads.popleft()

    def first_open(self) -> int | None:
        """The number of the first window that stays open, if any can close."""
        if self._length and self._leads:
            self._closed_before = (_now() + self._leads[0][1] - self._wait) // self._length
        return self._closed_before


def _now() -> int:
    return time.monotonic_ns() // 1000
