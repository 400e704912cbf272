"""How far behind the log the records of an expected entity have come, so that it is not missed while they are due."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from ocad.features.silence import LONGEST
from ocad.features.times import DAY

_KEPT_RECORDS = 4096
_TURNS = 8
_REMEMBERED = 7 * DAY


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
