"""A watch stops between two steps, and takes SIGHUP as the request to load its detector again."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ocad.errors import Interrupted
from ocad.watch.launch import admit_hangups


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
