"""When a window of live input closes: once the log's own clock has passed its end by the time to wait.

An entity's clock stands at its newest record's time, and runs on with ours while it is quiet. So it is kept as a lead:
how far a record's time was ahead of our clock when it came. The log's clock is the median of its latest entities', so
that one wrong clock closes nobody's windows. All times are in microseconds.
"""

import logging
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.features.times import SECOND

LONGEST_USUAL_WAIT = 120 * SECOND
_KEPT_RECORDS = 4096
_VOTERS = _LATEST_RECORDS = 9
_LEAP = 4  # times a window and its wait
_NOW: ContextVar[int | None] = ContextVar("now", default=None)

log = logging.getLogger(__name__)


@contextmanager
def clock_at(now: int) -> Iterator[None]:
    """Our clock stands still in here, so that the same records close the same windows when they are replayed."""
    token = _NOW.set(now)
    try:
        yield
    finally:
        _NOW.reset(token)


def _now() -> int:
    now = _NOW.get()
    return time.monotonic_ns() // 1000 if now is None else now


class Closing:
    def __init__(self, length: int, wait: int) -> None:
        self.length, self.wait = length, wait
        self.late_records = 0
        self._owners = pa.array([], pa.string())
        self._leads = self._came = np.empty(0, np.int64)  # with the owners, of the latest records
        self._first_open: int | None = None

    def see(self, times: np.ndarray, owners: pa.Array) -> None:
        if self._first_open is not None and (late := int((times // self.length < self._first_open).sum())):
            log.warning("Records came after their window had closed, and make a further row for it (wait= decides).")
            self.late_records += late
        now, latest = _now(), slice(-_KEPT_RECORDS, None)
        self._owners = pa.concat_arrays([self._owners, owners[latest]])[latest]
        self._leads = np.r_[self._leads, times[latest] - now][latest]
        self._came = np.r_[self._came, np.full(len(times[latest]), now)][latest]

    def moved_on(self) -> int | None:
        """The number of the first window that stays open, if it is another than last time."""
        if not len(self._leads):
            return None
        before, self._first_open = self._first_open, (_now() + self._lead() - self.wait) // self.length
        return None if self._first_open == before else self._first_open

    def _lead(self) -> int:
        span, owners = self.length + self.wait, self._owners.dictionary_encode().indices.to_numpy()
        is_recent = self._came >= min(_now() - span, self._came[-1])
        first = max(int(is_recent.argmax()), self._after_leap(owners, _LEAP * span))
        owners, leads = owners[first:], self._leads[first:]
        voters = pc.unique(owners[::-1])[:_VOTERS].to_pylist()
        return statistics.median_low(_highest_credible(leads[owners == voter], span) for voter in voters)

    def _after_leap(self, owners: np.ndarray, leap: int) -> int:
        """Where the last speaker's clock made a leap, as it does through a backlog. Earlier records are out of date."""
        own, is_behind = np.flatnonzero(owners == owners[-1]), self._leads < self._leads[-1] - leap
        if len(own) == 1:
            own = np.arange(len(owners))
        behind = np.flatnonzero(is_behind[own])
        return int(own[behind[-1] + 1]) if len(behind) else 0


def _highest_credible(leads: np.ndarray, span: int) -> int:
    """A record far ahead of its entity's latest ones may have a wild time, so it counts only until the next comes."""
    usual = max(statistics.median_low(leads[-_LATEST_RECORDS:].tolist()), leads[-1])
    return int(leads[leads <= usual + 2 * span].max())
