"""A watch stops between two steps, and takes SIGHUP as the request to load its detector again."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ocad.errors import Interrupted

launched_at: ContextVar[int] = ContextVar("launched_at")


@contextmanager
def launching() -> Iterator[None]:
    """While a command starts, its log may be rotated, and whoever rotates it may send SIGHUP.

    That waits in here until `admit_hangups`, by when it is known what it is to do.
    """
    token = launched_at.set(time.time_ns())  # in the unit of files' times
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        yield
    finally:
        launched_at.reset(token)
        admit_hangups()


def admit_hangups() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])


class Signals:
    def __init__(self) -> None:
        self._is_deferring, self._wants_reload = False, False
        self._stop: int | None = None

    @contextmanager
    def handled(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if is_main else ()
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            admit_hangups()
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """A second signal still stops at once, as when the output is a pipe that nobody reads."""
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False
        if self._stop:
            raise Interrupted(128 + self._stop)

    def wants_reload(self) -> bool:
        wanted, self._wants_reload = self._wants_reload, False
        return wanted

    def _handle(self, number: int, frame: Any) -> None:
        if number == signal.SIGHUP:
            self._wants_reload = True
            return
        is_second, self._stop = self._stop is not None, number
        if not self._is_deferring:
            raise Interrupted(128 + number)
        if is_second:
            raise SystemExit(128 + number)
