"""A file's bytes, compressed or not, from a path or a pipe."""

import bz2
import gzip
import io
import lzma
import os
import re
import select
import sys
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, BinaryIO

import pyarrow as pa
from tqdm import tqdm

from ocad.access import note_read
from ocad.errors import InputError
from ocad.progress import progress_bar
from ocad.tables.files import STANDARD_INPUT

_MAGIC_BYTES = 8
_FIRST_BYTES = 1 << 16
GATHER_SECONDS = 0.3
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](?:1AY&|\x17rE8)", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
    "Zstandard": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", lambda file: pa.input_stream(file, "zstd")),
}

Wait = Callable[[float], bool]
"""Waits up to so many seconds for something to read, and says whether there is."""


class EmptyFileError(InputError):
    """A file holds nothing, not even a header."""


class _Peeked(io.RawIOBase):
    """A stream whose first bytes are known. It returns what has arrived, without waiting for a full buffer."""

    def __init__(self, file: Any, progress: tqdm | None = None) -> None:
        self._file, self._progress = file, progress
        self._pending = b""
        while len(self._pending) < _MAGIC_BYTES and (more := file.read1(_FIRST_BYTES)):
            self._pending += more
        self.magic = self._pending[:_MAGIC_BYTES]

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._pending or self._file.read1(len(buffer))
        size = min(len(buffer), len(data))
        buffer[:size], self._pending = data[:size], data[size:]
        if self._progress is not None:
            self._progress.update(size)
        return size


@dataclass(frozen=True)
class Stream:
    name: str
    file: io.BufferedReader
    magic: bytes
    path: Path | None
    """Set if the bytes are just those of a regular file."""
    live: bool
    """Whether the bytes come down a pipe, so that more may be a long time coming."""
    wait: Wait | None
    """Set if it is live and not compressed."""

    def pieces(self, size: int) -> Iterator[bytes]:
        """An empty one is a pause: all that has been written so far has been read."""
        return _arrivals(self.file, self.wait, size) if self.wait else iter(partial(self.file.read, size), b"")

    def seekable(self) -> BinaryIO:
        return self.path.open("rb") if self.path else io.BytesIO(self.file.read())


@contextmanager
def open_stream(path: Path) -> Iterator[Stream]:
    name = "standard input" if path == STANDARD_INPUT else str(path)
    with ExitStack() as stack:
        try:
            file = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
        except OSError as error:
            raise InputError(f"{name} cannot be read: {error.strerror}.") from None
        note_read(path)
        wait = None if file.seekable() else _waiting_on(file)
        progress = stack.enter_context(progress_bar(path.name, None if wait else os.fstat(file.fileno()).st_size, "B"))
        with unpacked(file, name, None if wait or path == STANDARD_INPUT else path, wait, progress) as stream:
            yield stream


@contextmanager
def unpacked(
    file: IO[bytes], name: str, path: Path | None = None, wait: Wait | None = None, progress: tqdm | None = None
) -> Iterator[Stream]:
    raw = _Peeked(file, progress)
    kind = packing_of(raw.magic)
    with refusing_damage(kind, name):
        if kind:
            raw, path = _Peeked(unpacker(kind, io.BufferedReader(raw))), None
        if not raw.magic:
            raise EmptyFileError(f"{name} is empty. Fetch or export it again.")
        room = 2 * _FIRST_BYTES  # so that a peek leaves no byte where `wait` cannot see it
        yield Stream(name, io.BufferedReader(raw, room), raw.magic, path, wait is not None, None if kind else wait)


def members_of(archive: zipfile.ZipFile) -> list[str]:
    """Its files, but for the hidden ones that macOS adds."""
    names = [each.filename for each in archive.infolist() if not each.is_dir()]
    return [name for name in names if not PurePosixPath(name).name.startswith(".")]


def packing_of(start: bytes) -> str | None:
    return next((kind for kind, (magic, _) in _COMPRESSIONS.items() if re.match(magic, start)), None)


def unpacker(kind: str, file: IO[bytes]) -> Any:
    return _COMPRESSIONS[kind][1](file)


@contextmanager
def refusing_damage(kind: str | None, name: str) -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if not kind or getattr(error, "errno", None):  # the system's errors are not the file's
            raise
        fault = f"a {kind} file that is cut off" if isinstance(error, EOFError) else f"a damaged {kind} file ({error})"
        raise InputError(f"{name} is {fault}. Fetch or copy it again.") from None


def _arrivals(file: io.BufferedIOBase, wait: Wait, size: int) -> Iterator[bytes]:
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


def _waiting_on(pipe: Any) -> Wait:
    return lambda seconds: bool(select.select([pipe], [], [], seconds)[0])
