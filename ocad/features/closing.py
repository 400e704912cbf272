"""When a window of live input closes: once the log's own clock has passed its end by the time to wait.

That clock stands at the newest record's time, and runs on with ours while the log is quiet. So it is kept as a lead:
how far a record's time was ahead of our clock when it came. All times are in microseconds.
"""

import logging
import statistics
import time
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from ocad.features.times import SECOND

LONGEST_USUAL_WAIT = 120 * SECOND
_LATEST_RECORDS = 9

log = logging.getLogger(__name__)


class _Arrival(NamedTuple):
    came: int
    lead: int


class Closing:
    def __init__(self, length: int, wait: int | None) -> None:
        self._length = length
        self._wait = min(length, LONGEST_USUAL_WAIT) if wait is None else wait
        self._arrivals: deque[_Arrival] = deque()  # recent ones that no later one outdoes, so the first leads most
        self._latest_leads: deque[int] = deque(maxlen=_LATEST_RECORDS)
        self._first_open: int | None = None

    def see(self, times: np.ndarray) -> None:
        if self._first_open is not None and times.min() // self._length < self._first_open:
            log.warning("Records came after their window had closed, and make a further row for it (wait= decides).")
        now, span = _now(), self._length + self._wait
        leads = times - now
        self._latest_leads.extend(leads[-_LATEST_RECORDS:].tolist())
        # A record far ahead of the latest ones may have a wild time, so it counts only until the next comes.
        usual = max(statistics.median_low(self._latest_leads), self._latest_leads[-1])
        most_credible = usual + 2 * span
        newest = _Arrival(now, int(leads[leads <= most_credible].max()))
        while self._arrivals and self._arrivals[-1].lead <= newest.lead:
            self._arrivals.pop()
        self._arrivals.append(newest)
        while self._arrivals[0].came < now - span or self._arrivals[0].lead > most_credible:
            self._arrivals.popleft()

    def first_open(self) -> int | None:
        """The number of the first window that stays open, if any can close."""
        if self._arrivals:
            log_time = _now() + self._arrivals[0].lead
            self._first_open = (log_time - self._wait) // self._length
        return self._first_open

    def __getstate__(self) -> dict[str, Any]:
        """Our clock means nothing to another process, where the log's stands still until the next record."""
        return vars(self) | {"_arrivals": deque(), "_latest_leads": deque(maxlen=_LATEST_RECORDS)}


def _now() -> int:
    return time.monotonic_ns() // 1000
