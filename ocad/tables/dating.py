"""What is known of a file's times beside what they say themselves."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

_DATE = re.compile(r"(?<!\d)(20\d\d)([-_.]?)(\d\d)\2(\d\d)")
_AROUND_A_NAME = timedelta(days=183)  # a file may be named for its first day or for its last


@dataclass(frozen=True)
class Dating:
    written_by: tuple[float | None, ...] = (None,)
    """For each file, the Unix time by which its records had been written. None stands for now."""
    starts: tuple[int, ...] = (0,)
    """In a table of several files, how many rows come before each."""
    year: int | None = None
    """That of the first record, if the user has named it."""
    is_utc: bool = False
    """Whether its format has all times in UTC, without saying so in each."""

    def files_of(self, lines: np.ndarray) -> np.ndarray:
        """Lines count from 1 in files and tables, and from 0 in memory."""
        return np.asarray(np.searchsorted(self.starts, lines).clip(min=1) - 1)


def written_by(path: Path) -> float | None:
    """A copy has the time of copying, so a date in its name counts too, as in `messages-20250301`."""
    limits = []
    with suppress(OSError):
        limits.append(path.stat().st_mtime)
    for year, _, month, day in _DATE.findall(path.name):
        with suppress(ValueError):
            limits.append((datetime(int(year), int(month), int(day), tzinfo=UTC) + _AROUND_A_NAME).timestamp())
    return min(limits, default=None)
