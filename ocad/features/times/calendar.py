"""Times whose meaning depends on the ones before them: at New Year, at midnight, and when the clocks change."""

import logging
import time
from calendar import isleap
from dataclasses import dataclass, field
from typing import Annotated
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from pydantic import AfterValidator

from ocad.features.times.clock import DAY, HOUR, SECOND, Clock
from ocad.features.times.texts import LEAP_YEAR
from ocad.tables import Chunk

_LATENESS = HOUR // 6  # a record that is less behind the one before it is late, and shows no change of the clock
_MOST_LEAPS = 100  # in one chunk. More show that the records are in no order
_NIGHT = 4 * HOUR  # clocks go back to a time before this
_LEAP_DAY = int(np.datetime64(f"{LEAP_YEAR}-02-29", "us").astype(np.int64))

log = logging.getLogger(__name__)


def _time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("give a zone's name, such as Europe/Berlin or America/New_York") from None
    return name


TimeZone = Annotated[str, AfterValidator(_time_zone)]


def to_local(times: np.ndarray, zone: str | None) -> np.ndarray:
    """What the zone's clocks show at these times."""
    if not zone:
        return times
    import pandas as pd

    return np.asarray(pd.DatetimeIndex(times.astype("M8[us]"), tz="UTC").tz_convert(zone).tz_localize(None).asi8)


def from_local(shown: np.ndarray, zone: str | None, is_second_pass: bool = False) -> np.ndarray:
    """When the zone's clocks show these times. One that they skip is the moment at which they do."""
    if not zone:
        return shown
    import pandas as pd

    is_first_pass = np.full(len(shown), not is_second_pass)
    return np.asarray(pd.DatetimeIndex(shown.astype("M8[us]")).tz_localize(zone, is_first_pass, "shift_forward").asi8)


def _years_later(written: np.ndarray, years: np.ndarray) -> np.ndarray:
    """A time that has named its own year stays."""
    months = written.astype("M8[us]").astype("M8[M]")
    later = months + 12 * np.where(months.astype("M8[Y]") == np.datetime64(str(LEAP_YEAR)), years, 0)
    return np.asarray(written + (later.astype("M8[us]") - months.astype("M8[us]")).astype(np.int64))


@dataclass
class Timekeeper:
    """Of one stream. It takes the times that `Clock.read` finds written, and gives the real ones."""

    clock: Clock
    last: int | None = None
    """As it was written."""
    turns: int = 0
    """The years that have begun since `LEAP_YEAR`, or the days since the first record."""
    before_leap: tuple[int, int] | None = None
    """The time as it was written, and its year."""
    last_real: int = 0
    last_step: int = 0
    owners_at_last: set[str] = field(default_factory=set)
    file: tuple[str, int] | None = None
    """Which one has been dated last."""

    def __call__(self, records: Chunk, written: np.ndarray, owners: pa.Array) -> np.ndarray:
        steps = np.diff(written, prepend=written[0] if self.last is None else self.last)
        if self.last is None and records.dating.year and self.clock.lacks_year:
            self.turns = records.dating.year - LEAP_YEAR
        self.last = int(written[-1])
        if self.clock.lacks_year:
            written = self._in_real_years(records, written, steps)
        if self.clock.lacks_date:
            return written + DAY * self._turned(steps, DAY)
        if self.clock.zone:
            return self._in_zone(written, steps, self.clock.is_local(records), owners)
        self._note_change(records, written, steps)
        return written

    def _in_real_years(self, records: Chunk, written: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Each file is dated by itself, unless the user has named the first year."""
        if records.dating.year or not self.clock.knows_files:
            return _years_later(written, self._years(written, steps))
        files, parts = records.dating.files_of(records.lines), []
        for rows in np.split(np.arange(len(written)), np.flatnonzero(np.diff(files)) + 1):
            file, own_steps = int(files[rows[0]]), steps[rows]
            if self.file != (records.source, file):
                own_steps[0], self.file, self.before_leap = 0, (records.source, file), None
                self.turns = self._first_year(written[rows], own_steps, records.dating.written_by[file]) - LEAP_YEAR
            parts.append(_years_later(written[rows], self._years(written[rows], own_steps)))
        return np.concatenate(parts)

    def _first_year(self, written: np.ndarray, steps: np.ndarray, file_time: float | None) -> int:
        """The latest in which these records, but for a stray few, can have been in the file when it was written."""
        written_by = round((file_time or time.time()) * SECOND) + 2 * DAY  # whatever the zone
        turns = Timekeeper(self.clock)._years(written, steps)
        leap_days = (written - _LEAP_DAY) // DAY == 0
        latest = int(np.datetime64(written_by, "us").astype("M8[Y]").astype(int)) + 1970
        for year in range(latest, latest - 12, -1):
            end = np.quantile(_years_later(written, turns + year - LEAP_YEAR), 0.99, method="lower")
            if end <= written_by and all(map(isleap, set((year + turns[leap_days]).tolist()))):
                return year
        return latest

    def _turned(self, steps: np.ndarray, period: int) -> np.ndarray:
        """A long step back starts the next period. A step of nearly a whole one is a late record from the last."""
        turns = ((-period < steps) & (steps < -period / 2)).astype(int) - ((0.9 * period < steps) & (steps < period))
        if np.count_nonzero(np.abs(steps) > period / 4) > 3 + len(steps) / 10:  # the records are in no order
            turns[:] = 0
        turns = self.turns + turns.cumsum()
        self.turns = int(turns[-1])
        return turns

    def _years(self, written: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """A host that boots with its clock unset leaps by months. The log is back in its year when that is undone."""
        last_year = self.turns
        years = self._turned(steps, 366 * DAY)
        leaps = np.flatnonzero(np.abs(steps) > 183 * DAY)
        for row in leaps.tolist() if len(leaps) <= _MOST_LEAPS else ():
            if self.before_leap and abs(written[row] - self.before_leap[0]) < DAY:
                years[row:] += self.before_leap[1] - years[row]
                self.before_leap = None
            else:
                self.before_leap = int(written[row] - steps[row]), int(years[row - 1]) if row else last_year
        self.turns = int(years[-1])
        return years

    def _in_zone(self, written: np.ndarray, steps: np.ndarray, is_local: np.ndarray, owners: pa.Array) -> np.ndarray:
        """In the hour that comes twice, a time is in the second pass if the first would put it in the past."""
        first = np.where(is_local, from_local(written, self.clock.zone), written)
        second = np.where(is_local, from_local(written, self.clock.zone, is_second_pass=True), written)
        times = first.copy()
        for row in np.flatnonzero(first != second).tolist():
            if steps[row]:
                self.last_step, self.owners_at_last = int(steps[row]), set()
            owner, before = owners[row].as_py(), times[row - 1] if row else self.last_real
            is_hourly_repeat = self.last_step >= HOUR and owner in self.owners_at_last
            if is_hourly_repeat or first[row] + _LATENESS < before < second[row] + HOUR:
                times[row] = second[row]
            self.owners_at_last.add(owner)
        self.last_real = int(times[-1])
        return times

    def _note_change(self, records: Chunk, written: np.ndarray, steps: np.ndarray) -> None:
        back = np.flatnonzero((steps >= -HOUR) & (steps <= -HOUR / 2))
        if len(back) == 1 and written[back[0]] % DAY < _NIGHT and self.clock.is_local(records)[back[0]]:
            log.warning(
                "%s: the clock goes back by an hour, as when summer time ends, so that hour counts twice.\n"
                "Train with data.time_zone to tell the two apart.",
                records.place(int(back[0])),
            )
