"""The steps in a state of format 1 have written their rows. Replayed, they must close the very same windows."""

import statistics
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.features.windows.watermark import Closed, Lateness, Watermark, clock_at, our_time

_KEPT_RECORDS, _VOTERS, _LATEST_RECORDS, _LEAP = 4096, 9, 9, 4


class FormerWatermark(Watermark):
    """Up to the time `until`, it closes windows by the rule of that format. It is stored as any other watermark."""

    until: int
    owners: pa.Array
    leads: np.ndarray
    came: np.ndarray

    @classmethod
    def of(cls, closing: Mapping[str, Any], shift: int, until: int) -> Self:
        """`shift` is by how much the clock of `closing` is behind ours."""
        made = cls(closing["length"], closing["wait"], first_open=closing["first_open"])
        made.until, made.owners = until, closing["owners"]
        made.leads, made.came = closing["leads"] - shift, closing["came"] + shift
        for now in np.unique(made.came).tolist():
            with clock_at(now):
                Watermark.see(made, made.leads[made.came == now] + now, made.owners.filter(made.came == now))
        made.lateness = Lateness()  # it is not known which windows were open when those came
        return made

    def see(self, times: np.ndarray, owners: pa.Array) -> None:
        super().see(times, owners)
        now, latest = our_time(), slice(-_KEPT_RECORDS, None)
        self.owners = pa.concat_arrays([self.owners, owners[latest]])[latest]
        self.leads = np.r_[self.leads, times[latest] - now][latest]
        self.came = np.r_[self.came, np.full(len(times[latest]), now)][latest]

    def moved_on(self, are_expected: Callable[[pa.Array], np.ndarray]) -> Closed | None:
        if our_time() > self.until or not len(self.leads):
            return super().moved_on(are_expected)
        self.lateness = Lateness()
        before, self.first_open = self.first_open, (our_time() + self._former_lead() - self.wait) // self.length
        return None if self.first_open == before else Closed(self.first_open, {}, [])

    def _former_lead(self) -> int:
        span, owners = self.length + self.wait, self.owners.dictionary_encode().indices.to_numpy()
        is_recent = self.came >= min(our_time() - span, self.came[-1])
        first = max(int(is_recent.argmax()), self._after_leap(owners, _LEAP * span))
        owners, leads = owners[first:], self.leads[first:]
        voters = pc.unique(owners[::-1])[:_VOTERS].to_pylist()
        return statistics.median_low(_highest_credible(leads[owners == voter], span) for voter in voters)

    def _after_leap(self, owners: np.ndarray, leap: int) -> int:
        own, is_behind = np.flatnonzero(owners == owners[-1]), self.leads < self.leads[-1] - leap
        if len(own) == 1:
            own = np.arange(len(owners))
        behind = np.flatnonzero(is_behind[own])
        return int(own[behind[-1] + 1]) if len(behind) else 0


def _highest_credible(leads: np.ndarray, span: int) -> int:
    usual = max(statistics.median_low(leads[-_LATEST_RECORDS:].tolist()), leads[-1])
    return int(leads[leads <= usual + 2 * span].max())
