"""What one process has read and encoded for a sweep, kept for the next jobs that need the same rows."""

from copy import copy
from typing import NamedTuple

from ocad.access import Limit, note, noted
from ocad.data import DataModule
from ocad.data.base.module import BATCH_KEYS
from ocad.runs.config import Settings
from ocad.tables.cache import ParsedTables

_MOST_BYTES = 160 << 20  # beside the rows in use
_MOST_SETS = 16


def rows_key(settings: Settings) -> str:
    """The same for jobs that read, split and encode the same rows."""
    keys = [(key, value) for key, value in settings.config["data"].items() if key not in BATCH_KEYS]
    return repr((keys, settings.config["seed"]))


class _Read(NamedTuple):
    data: DataModule
    limits: frozenset[Limit]


class SharedRows:
    def __init__(self) -> None:
        self._kept: dict[str, _Read] = {}
        self._tables = ParsedTables()

    def served(self, data: DataModule, settings: Settings) -> DataModule:
        """A DataModule with these settings, whose rows have been read. Another seed still saves parsing the files."""
        if earlier := self._kept.get(key := repr((rows_key(settings), data.checks_cells))):
            note(earlier.limits)
            return data.with_rows_of(earlier.data)
        # The newest make room. A sweep goes round its seeds, so the oldest are needed soonest.
        while len(self._kept) >= _MOST_SETS or sum(_bytes(each.data) for each in self._kept.values()) > _MOST_BYTES:
            self._kept.popitem()
        with self._tables.in_use():
            data.check()
        self._kept[key] = _Read(copy(data), noted())
        return data

    def clear(self) -> None:
        self._kept, self._tables = {}, ParsedTables()


def _bytes(data: DataModule) -> int:
    """Roughly, of its rows and their features."""
    return 4 * data.encoder.width * (len(data.train) + len(data.test))


SHARED_ROWS = SharedRows()
