"""While a command starts, its log may be rotated, and whoever rotates it may send SIGHUP."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

launched_at: ContextVar[int] = ContextVar("launched_at")


@contextmanager
def launching() -> Iterator[None]:
    """SIGHUP waits in here until `admit_hangups`, by when it is known what that is to do."""
    token = launched_at.set(time.time_ns())  # in the unit of files' times
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        yield
    finally:
        launched_at.reset(token)
        admit_hangups()


def admit_hangups() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
