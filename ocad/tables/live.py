"""Input that is still being written: a pipe, or a log that grows and is rotated."""

import io
import os
import select
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Wait = Callable[[float], bool]
"""Waits up to so many seconds for something to read, and says whether there is."""

GATHER_SECONDS = 0.3
_POLL_SECONDS = 0.05
_CHECKED_BYTES = 256


def arrivals(file: io.BufferedIOBase, wait: Wait, size: int) -> Iterator[bytes]:
    """Pieces of about `size` bytes. If input is slower than that, what has come, and then an empty piece as a pause."""
    piece, deadline = bytearray(file.read1(size)), time.monotonic() + GATHER_SECONDS
    while True:
        is_ready = wait(max(deadline - time.monotonic(), 0))
        more = file.read1(size) if is_ready else b""
        piece += more
        if is_ready and more and len(piece) < size and time.monotonic() < deadline:
            continue
        if piece:
            yield bytes(piece)
        if is_ready and not more:
            return
        if len(piece) < size:
            yield b""
        piece, deadline = bytearray(), time.monotonic() + GATHER_SECONDS


def waiting_on(pipe: Any) -> Wait:
    return lambda seconds: bool(select.select([pipe], [], [], seconds)[0])


class Growing(io.RawIOBase):
    """A log that ends only when another has taken its name, or when it has been emptied and written anew."""

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("rb", buffering=0)
        self._last_bytes = b""

    def close(self) -> None:
        self._file.close()
        super().close()

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not (self._has_more() or self._has_successor()):
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def read1(self, size: int) -> bytes:
        while not self.wait(GATHER_SECONDS):
            pass
        data = self._file.read(size) if self._has_more() else b""
        self._last_bytes = (self._last_bytes + data[-_CHECKED_BYTES:])[-_CHECKED_BYTES:]
        return data

    def _has_more(self) -> bool:
        return os.fstat(self._file.fileno()).st_size > self._file.tell() and not self._was_rewritten()

    def _was_rewritten(self) -> bool:
        """Its size alone does not show that, since it may have grown past the old one between two looks."""
        start = self._file.tell() - len(self._last_bytes)
        return os.pread(self._file.fileno(), len(self._last_bytes), start) != self._last_bytes

    def _has_successor(self) -> bool:
        """A program goes on writing to its renamed log until it opens the new one, so that must have begun."""
        try:
            named = self._path.stat()
        except FileNotFoundError:
            return False
        is_other = not os.path.samestat(named, os.fstat(self._file.fileno()))
        return named.st_size > 0 and (is_other or self._was_rewritten())
