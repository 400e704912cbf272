"""Where a time falls in the day, the week and the month."""

from dataclasses import dataclass

import numpy as np

from ocad.features.times.clock import DAY, HOUR

CYCLES = 8
"""The days, weeks or months of which a calendar keeps the values: the present one, and seven before it."""
SEASONS = ("day", "week", "month")
_DAYS = (1, 7, 31)
_LAST_DAYS = 3  # of a month, which are counted from its end


@dataclass(frozen=True)
class Seasons:
    """A calendar has a place for each slot of the day, then for each of the week, and then for each of the month."""

    count: int = 0
    """How many of the `SEASONS` it has."""
    slot: int = DAY
    """In microseconds."""

    @property
    def places(self) -> int:
        return sum(_DAYS[: self.count]) * (DAY // self.slot)

    def locate(self, local_times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each time's place in each season, and the number of its day, week and month. Both are (times, seasons)."""
        days, slots = local_times // DAY, local_times % DAY // self.slot
        weeks, weekdays = np.divmod(days, 7)
        starts, cycles = [np.zeros_like(days), 1 + weekdays], [days, weeks]
        if self.count == len(SEASONS):
            months = days.astype("M8[D]").astype("M8[M]")
            first, end = (each.astype("M8[D]").astype(np.int64) for each in (months, months + 1))
            starts.append(1 + 7 + np.where(end - days <= _LAST_DAYS, 31 - (end - days), days - first))
            cycles.append(months.astype(np.int64))
        places = np.stack(starts, axis=1) * (DAY // self.slot) + slots[:, None]
        return places[:, : self.count].copy(), np.stack(cycles, axis=1)[:, : self.count].copy()


def hour_of_week(local_times: np.ndarray) -> np.ndarray:
    """From Monday's midnight. 1970 began on a Thursday."""
    return np.asarray((local_times // HOUR + 3 * 24) % (7 * 24))
