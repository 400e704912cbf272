"""A pipe, whose bytes may be a long time coming."""

import io
import select
import time
from collections.abc import Callable, Iterator
from typing import Any

Wait = Callable[[float], bool]
"""Waits up to so many seconds for something to read, and says whether there is."""

GATHER_SECONDS = 0.3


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
