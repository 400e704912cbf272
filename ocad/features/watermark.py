"""When a window of live input closes: once the log's own clock has passed its end by the time to wait.

An entity's clock stands at its newest record's time, and runs on with ours while it is quiet. So it is kept as a lead:
how far a record's time was ahead of our clock when it came. The log's clock is the median of its latest entities', so
that no record and no entity can move it alone. All times are in microseconds.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ocad.features.lateness import Lateness
from ocad.features.silence import LONGEST
from ocad.features.times import SECOND

LONGEST_USUAL_WAIT = 120 * SECOND
_VOTERS = _LATEST_RECORDS = 9
_NOW: ContextVar[int | None] = ContextVar("now", default=None)


@contextmanager
def clock_at(now: int) -> Iterator[None]:
    """Our clock stands still in here, so that the same records close the same windows when they are replayed."""
    token = _NOW.set(now)
    try:
        yield
    finally:
        _NOW.reset(token)


def our_time() -> int:
    now = _NOW.get()
    return time.monotonic_ns() // 1000 if now is None else now


class Closed(NamedTuple):
    """Windows are given by their numbers."""

    first_open: int
    of_late_entities: dict[str, int]
    """The first open window of each entity whose records are known to come later than the others'."""
    early: list[int]
    """Windows in the log's future, whose records have waited for as long as any others do."""


@dataclass
class Voter:
    leads: list[int]
    """Of the entity's latest records."""
    heard_at: int
    trail: int
    """The lead that the records after its last one have reached from there, without a leap."""


@dataclass
class Watermark:
    length: int
    wait: int
    lead: int | None = None
    first_open: int | None = None
    voters: dict[str, Voter] = field(default_factory=dict)
    """The latest last."""
    early: dict[int, int] = field(default_factory=dict)
    """For each window far ahead of the log's clock, when its last record came."""
    lateness: Lateness = field(default_factory=Lateness)

    @property
    def _leap(self) -> int:
        """A longer step of a clock needs the others' consent."""
        return 2 * (self.length + self.wait)

    def see(self, times: np.ndarray, owners: pa.Array) -> None:
        now = our_time()
        leads = times - now
        self._hear(leads, owners, now)
        self.lead = self._vote(int(np.median(leads)) if self.lead is None else self.lead)
        is_early = leads > self.lead + self._leap
        self.early |= dict.fromkeys(np.unique(times[is_early] // self.length).tolist(), now)
        self.lateness.see(times, owners)

    def moved_on(self, are_expected: Callable[[pa.Array], np.ndarray]) -> Closed | None:
        """None while the first open window is the same as last time."""
        if self.lead is None:
            return None
        now = our_time()
        before, self.first_open = self.first_open, (now + self.lead - self.wait) // self.length
        self.lateness.learn(are_expected, self.length, self.wait, before, horizon=now + self.lead + self._leap)
        if self.first_open == before:
            return None
        present = (now + self.lead) // self.length
        due = [window for window, came in self.early.items() if came + self.length + self.wait <= now]
        early = [window for window in due if window > present]
        for window in due:
            del self.early[window]
        return Closed(self.first_open, self.lateness.first_open(self.first_open), early)

    def _hear(self, leads: np.ndarray, owners: pa.Array, now: int) -> None:
        coded = owners.dictionary_encode()
        codes, lasts = coded.indices.to_numpy(), np.zeros(len(coded.dictionary), int)
        np.maximum.at(lasts, codes, np.arange(len(codes)))
        since = dict.fromkeys(self.voters, 0)
        for code in np.argsort(lasts)[-_VOTERS:].tolist():
            name = coded.dictionary[code].as_py()
            earlier = self.voters.pop(name).leads if name in self.voters else []
            own = [*earlier, *leads[codes == code][-_LATEST_RECORDS:].tolist()][-_LATEST_RECORDS:]
            self.voters[name], since[name] = Voter(own, now, self._newest(own)), lasts[code] + 1
        latest = list(self.voters.items())[-_VOTERS:]
        for name, voter in latest:
            voter.trail = int(self._steps_from(voter.trail, leads[since[name] :])[-1])
        self.voters = {name: voter for name, voter in latest if not self._is_out_of_date(voter, now)}

    def _is_out_of_date(self, voter: Voter, now: int) -> bool:
        """A backlog passes faster than our clock. One that fell silent in it must not hold the others back for good."""
        is_gone = now - voter.heard_at > LONGEST * self.length
        return is_gone or voter.trail > self._newest(voter.leads) + self._leap

    def _vote(self, before: int) -> int:
        """Of two in the middle, the one nearer to the lead so far. It takes three to outvote a wrong last record."""
        lead_of = self._newest if len(self.voters) >= 3 else self._borne_out
        leads = [lead_of(voter.leads) for voter in self.voters.values()]
        return min(statistics.median_low(leads), statistics.median_high(leads), key=lambda lead: abs(lead - before))

    def _newest(self, leads: list[int]) -> int:
        """The last record may be a straggler."""
        return max(leads[-1], self._borne_out(leads))

    def _borne_out(self, leads: list[int]) -> int:
        """The highest lead that two of an entity's records reach, without a leap from most of them."""
        return int(self._steps_from(statistics.median_low(leads), np.array(leads))[-2])

    def _steps_from(self, start: int, leads: np.ndarray) -> np.ndarray:
        """`start`, and then the leads from there on, in ascending order up to the first leap."""
        steps = np.r_[start, np.sort(leads[leads >= start])]
        leaps = np.flatnonzero(np.diff(steps) > self._leap)
        return steps[: leaps[0] + 1] if len(leaps) else steps
