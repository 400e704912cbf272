"""Damaged rows: the error that stops at the first, and the count that `bad_rows=skip` keeps instead."""

import logging
import threading

import numpy as np

from ocad.errors import InputError

_MOST_NAMED = 20

log = logging.getLogger(__name__)


class BadCellsError(InputError):
    """It has a message for each of these rows of a chunk, or for the first at least."""

    def __init__(self, messages: list[str], rows: np.ndarray) -> None:
        super().__init__(messages, rows)
        self.messages, self.rows = messages, rows

    def __str__(self) -> str:
        return self.messages[0]


class Skipped:
    """Counts all rows that are left out as damaged, and names the first few as they are found."""

    def __init__(self) -> None:
        self.count = 0
        self.named: list[str] = []
        self._lock = threading.Lock()  # blocks are parsed in several threads

    def __repr__(self) -> str:
        """It is part of a cached table's key."""
        return "Skipped()"

    def add(self, fault: str) -> None:
        with self._lock:
            self.count += 1
            if len(self.named) < _MOST_NAMED:
                self.named.append(fault)
                log.warning("Skipped: %s", fault)


def refuse_or_skip(message: str, skipped: Skipped | None) -> None:
    """The message's first line names the fault, and any other says what to do."""
    if skipped is None:
        raise InputError(message)
    skipped.add(message.partition("\n")[0])
