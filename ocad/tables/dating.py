"""What is known of a file's times beside what they say themselves."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

_DATE = re.compile(r"(?<!\d)(20\d\d)([-_.]?)(\d\d)\2(\d\d)")
_AROUND_A_NAME = timedelta(days=183)  # a file may be named for its first day or for its last


@dataclass(frozen=True)
class Dating:
    written_by: float | None = None
    """The Unix time by which its records had been written. None stands for now."""
    year: int | None = None
    """That of its first record, if the user has named it."""
    is_utc: bool = False
    """Whether its format has all times in UTC, without saying so in each."""


def written_by(path: Path) -> float | None:
    """A copy has the time of copying, so a date in its name counts too, as in `messages-20250301`."""
    limits = []
    with suppress(OSError):
        limits.append(path.stat().st_mtime)
    for year, _, month, day in _DATE.findall(path.name):
        with suppress(ValueError):
            limits.append((datetime(int(year), int(month), int(day), tzinfo=UTC) + _AROUND_A_NAME).timestamp())
    return min(limits, default=None)
