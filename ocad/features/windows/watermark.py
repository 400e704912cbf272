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
from numpy.lib.stride_tricks import sliding_window_view

from ocad.features.times.clock import DAY, SECOND
from ocad.features.windows.silence import LONGEST

_KEPT_RECORDS = 4096
_TURNS = 8
_REMEMBERED = 7 * DAY
LONGEST_USUAL_WAIT = 120 * SECOND
_VOTERS = _LATEST_RECORDS = 9
_FAR_FUTURE = 365 * DAY
_NOW: ContextVar[int | None] = ContextVar("now", default=None)


@dataclass
class Delay:
    """Of one entity, in windows."""

    newest: int
    """The last one in which it has a record."""
    most: int = 0
    """By how many the first open window was later than one of its own, when its first record for that came."""
    last_at: int = 0
    """Which window that was."""


@dataclass
class Lateness:
    """How far behind the log each expected entity's records have come, so that it is not missed while they are due."""

    delays: dict[str, Delay] = field(default_factory=dict)
    times: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    owners: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))
    """Of the latest records that it has not learnt from. Input that never pauses need not pay for that."""

    def see(self, times: np.ndarray, owners: pa.Array) -> None:
        latest = slice(-_KEPT_RECORDS, None)
        self.times = np.r_[self.times, times[latest]][latest]
        self.owners = pa.concat_arrays([self.owners, owners[latest]])[latest]

    def learn(
        self, are_expected: Callable[[pa.Array], np.ndarray], length: int, wait: int, closed: int | None, horizon: int
    ) -> None:
        """The windows below `closed` were closed when these records came. A time past `horizon` is wrong."""
        times, owners = self.times, self.owners
        if not len(times):
            return
        self.times, self.owners = times[:0], owners[:0]
        codes, windows = owners.dictionary_encode().indices.to_numpy(), times // length
        first_open = (_of_the_log(times, codes) - wait) // length
        if closed is not None:
            first_open = first_open.clip(min=closed)
        rows = np.flatnonzero(are_expected(owners) & (times <= horizon))
        rows = rows[np.sort(np.unique(np.c_[codes, windows][rows], axis=0, return_index=True)[1])]
        firsts = zip(owners.take(rows).to_pylist(), windows[rows].tolist(), first_open[rows].tolist(), strict=True)
        for name, window, open_then in firsts:
            delay = self.delays.setdefault(name, Delay(window))
            is_next = window == delay.newest + 1  # a straggler, as a long connection is, shows no delay of its entity
            is_forgotten = (window - delay.last_at) * length > _REMEMBERED
            if is_next and open_then - window <= LONGEST and (open_then - window >= delay.most or is_forgotten):
                delay.most, delay.last_at = max(open_then - window, 0), window
            delay.newest = max(delay.newest, window) if delay.newest * length <= horizon else window

    def first_open(self, of_others: int) -> dict[str, int]:
        """A late entity's window stays open until it has a record in the next, or is later than it has ever been."""
        return {
            name: min(max(delay.newest, of_others - delay.most - 1), of_others)
            for name, delay in self.delays.items()
            if delay.most
        }


def _of_the_log(times: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The log's time at each record: the lower median over the last turns, of which no entity can have over half."""
    starts_turn = np.r_[True, owners[1:] != owners[:-1]]
    turns = np.r_[np.full(_TURNS - 1, times.min()), times[starts_turn]]
    medians = np.sort(sliding_window_view(turns, _TURNS), axis=1)[:, _TURNS // 2 - 1]
    return np.asarray(medians[starts_turn.cumsum() - 1])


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
    return time.time_ns() // 1000 if now is None else now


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
    later_records: int = 0
    spans_ahead: set[int] = field(default_factory=set)
    """How many records the others have had since, and by how many spans those were ahead of it."""


@dataclass
class Watermark:
    length: int
    wait: int
    lead: int | None = None
    is_settled: bool = False
    """Whether enough records have agreed on a lead for it to win a tie."""
    heard_at: int = 0
    first_open: int | None = None
    shown: int | None = None
    """The first open window at the last pause, had the clock not run on after the last record."""
    voters: dict[str, Voter] = field(default_factory=dict)
    """The latest last."""
    early: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For each window far ahead of the log's clock, when its last record came, by our clock and by the log's."""
    lateness: Lateness = field(default_factory=Lateness)

    @property
    def _span(self) -> int:
        return self.length + self.wait

    @property
    def _leap(self) -> int:
        """A longer step of a clock needs the others' consent."""
        return 2 * self._span

    def see(self, times: np.ndarray, owners: pa.Array) -> None:
        now = self.heard_at = our_time()
        leads = times - now
        self._hear(leads, owners, now)
        self.lead = self._vote()
        is_early = leads > self.lead + self._leap
        self.early |= dict.fromkeys(np.unique(times[is_early] // self.length).tolist(), (now, now + self.lead))
        self.lateness.see(times, owners)

    def moved_on(self, are_expected: Callable[[pa.Array], np.ndarray]) -> Closed | None:
        """None while the first open window is the same as last time."""
        if self.lead is None:
            return None
        now = our_time()
        before, self.first_open = self.first_open, (now + self.lead - self.wait) // self.length
        closed = before if len(self.voters) == 1 else self.shown  # a stall of the whole log is no one entity's delay
        self.lateness.learn(are_expected, self.length, self.wait, closed, horizon=now + self.lead + self._leap)
        self.shown = (self.heard_at + self.lead - self.wait) // self.length
        if self.first_open == before:
            return None
        return Closed(self.first_open, self.lateness.first_open(self.first_open), self._due(now, now + self.lead))

    def _due(self, now: int, present: int) -> list[int]:
        """The early windows that have waited. While a backlog may yet get to one, only our clock counts for that."""
        due = []
        for window, (came, present_then) in list(self.early.items()):
            ahead = window - present // self.length
            if (present - present_then if ahead > LONGEST else now - came) >= self._span:
                del self.early[window]
                due += [window] if ahead > 0 else []
        return due

    def _hear(self, leads: np.ndarray, owners: pa.Array, now: int) -> None:
        coded = owners.dictionary_encode()
        codes, lasts = coded.indices.to_numpy(), np.zeros(len(coded.dictionary), int)
        np.maximum.at(lasts, codes, np.arange(len(codes)))
        since = dict.fromkeys(self.voters, 0)
        for code in np.argsort(lasts)[-_VOTERS:].tolist():
            name = coded.dictionary[code].as_py()
            earlier = self.voters.pop(name).leads if name in self.voters else []
            own = [*earlier, *leads[codes == code][-_LATEST_RECORDS:].tolist()][-_LATEST_RECORDS:]
            self.voters[name], since[name] = Voter(own, now), lasts[code] + 1
        latest = list(self.voters.items())[-_VOTERS:]
        for name, voter in latest:
            spans = (leads[since[name] :] - max(self._ballots(voter))) // self._span
            voter.later_records += len(spans)
            voter.spans_ahead.update(np.unique(spans[spans > 0]).tolist())
        self.voters = {name: voter for name, voter in latest if not self._is_out_of_date(voter, now)}

    def _is_out_of_date(self, voter: Voter, now: int) -> bool:
        """A backlog passes faster than our clock. One that fell silent in it must not hold the others back for good.

        Their records must fill half the way to where they are. A wrong clock that keeps pace with ours fills none.
        """
        spans = sorted(voter.spans_ahead)
        is_passed = any(2 * count >= span for count, span in enumerate(spans, 1) if count > 2)
        is_gone = now - voter.heard_at > LONGEST * self.length or len(spans) > LONGEST
        return is_passed or (is_gone and voter.later_records >= _LATEST_RECORDS)

    def _vote(self) -> int:
        """The median of the ballots. No leap into our own far future counts, however many make it."""
        ballots = [ballot for voter in self.voters.values() for ballot in self._ballots(voter)]
        credible = [ballot for ballot in ballots if ballot < max(self.lead or 0, 0) + _FAR_FUTURE]
        if not credible and self.lead is not None:
            return self.lead
        low, high = statistics.median_low(credible or ballots), statistics.median_high(credible or ballots)
        if high - low <= self._leap:
            self.is_settled |= sum(len(voter.leads) for voter in self.voters.values()) >= _LATEST_RECORDS
            return low
        if self.is_settled and (before := self.lead) is not None:
            return min(low, high, key=lambda lead: abs(lead - before))
        return low if high - low <= LONGEST * self.length else min(low, high, key=abs)

    def _ballots(self, voter: Voter) -> list[int]:
        """One for the highest lead that two of its records reach without a leap from most, and one for its newest."""
        if len(voter.leads) == 1:
            return voter.leads
        middle = statistics.median_low(voter.leads)
        steps = [middle, *sorted(lead for lead in voter.leads if lead >= middle)]
        leaps = (at for at in range(1, len(steps)) if steps[at] - steps[at - 1] > self._leap)
        borne_out = steps[next(leaps, len(steps)) - 2]
        return [borne_out, max(borne_out, voter.leads[-1])]
