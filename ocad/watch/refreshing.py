"""The files that sum a watch up are written again and again, in a thread of their own, so that no alert waits."""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

REFRESH_SECONDS = 2.0
_RESTING = 10  # times as long as the last refresh took
_TURN_SECONDS = 0.00002

Writing = Callable[[], None]


class Refreshing:
    """`prepare` copies what is to be written, and returns what writes it."""

    def __init__(self, prepare: Callable[[], Writing]) -> None:
        self.is_stale = True
        self._prepare, self._due = prepare, 0.0
        self._thread = ThreadPoolExecutor(1)
        self._running: Future[None] | None = None

    def if_due(self) -> None:
        if self._running and self._running.done():
            self._wait()
        if self.is_stale and not self._running and time.monotonic() >= self._due:
            self.is_stale, self._running = False, self._thread.submit(self._timed, self._prepare())

    def at_the_end(self) -> None:
        self._wait()
        self._prepare()()

    def _wait(self) -> None:
        running, self._running = self._running, None
        if running:
            running.result()

    def _timed(self, write: Writing) -> None:
        start = time.monotonic()
        with _short_turns():
            write()
        self._due = time.monotonic() + max(REFRESH_SECONDS, _RESTING * (time.monotonic() - start))


@contextmanager
def _short_turns() -> Iterator[None]:
    """A step of scoring gives the GIL up in hundreds of calls, and each time waits a turn for it: 5 ms by default."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_TURN_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
