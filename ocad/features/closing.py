"""When a window of live input closes."""

import logging
import statistics
import time
from collections import deque

import numpy as np

from ocad.features.times import SECOND

LONGEST_USUAL_WAIT = 120 * SECOND
_LATEST_RECORDS = 9

log = logging.getLogger(__name__)


class Closing:
    """The log's own clock stands at its newest record, and runs on while the log is quiet.

    A record that is far ahead of the latest ones counts only until the next comes, since its time may be wild.
    """

    def __init__(self, length: int | None, wait: int | None) -> None:
        self.has_seen = False
        self._length = length
        self._wait = min(length or 0, LONGEST_USUAL_WAIT) if wait is None else wait
        self._leads: deque[tuple[int, int]] = deque()  # when records came, and how far their time was ahead of ours
        self._latest: deque[int] = deque(maxlen=_LATEST_RECORDS)  # their leads
        self._closed_before: int | None = None

    def see(self, times: np.ndarray) -> None:
        self.has_seen = True
        if not self._length:
            return
        if self._closed_before is not None and times.min() // self._length < self._closed_before:
            log.warning("Records came after their window had closed, and make a further row for it (wait= decides).")
        now, span = _now(), self._length + self._wait
        leads = times - now
        self._latest.extend(leads[-_LATEST_RECORDS:].tolist())
        credible = max(statistics.median_low(self._latest), self._latest[-1]) + 2 * span
        lead = int(leads[leads <= credible].max())
        while self._leads and self._leads[-1][1] <= lead:
            self._leads.pop()
        self._leads.append((now, lead))
        while self._leads[0][0] < now - span or self._leads[0][1] > credible:
            self._leads.popleft()

    def first_open(self) -> int | None:
        """The number of the first window that stays open, if any can close."""
        if self._length and self._leads:
            self._closed_before = (_now() + self._leads[0][1] - self._wait) // self._length
        return self._closed_before


def _now() -> int:
    return time.monotonic_ns() // 1000
