"""A log file's bytes, unpacked, whatever becomes of its name."""

import os
import time
from pathlib import Path
from typing import Any

from ocad.errors import InputError
from ocad.tables.streams import packing_of, refusing_damage, unpacker

_PIECE_BYTES = 1 << 18
_HEAD_BYTES = 4096
_HOLE = b"\0" * 4  # no text starts with as many


def head_of(start: bytes) -> bytes:
    """Enough of a file's start to tell it from all others. That must reach past its header, however wide."""
    return start[: start.find(b"\n", 0, _PIECE_BYTES) + 1 + _HEAD_BYTES]


class Content:
    def __init__(self, path: Path) -> None:
        self.path, self._file = path, path.open("rb")
        self.inode = self.stat.st_ino
        self._packing = packing_of(os.pread(self._file.fileno(), 16, 0))
        self._unpacked: Any = None
        self._position = 0

    @property
    def stat(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    @property
    def is_packed(self) -> bool:
        return self._packing is not None

    @property
    def quiet_seconds(self) -> float:
        return time.time() - self.stat.st_mtime

    @property
    def is_deleted(self) -> bool:
        return not self.stat.st_nlink

    def close(self) -> None:
        self._file.close()

    def read(self, offset: int, size: int) -> bytes:
        if not self._packing:
            return os.pread(self._file.fileno(), size, offset)
        with refusing_damage(self._packing, str(self.path)):
            if self._unpacked is None or offset < self._position:
                own = os.fdopen(os.dup(self._file.fileno()), "rb")
                own.seek(0)
                self._unpacked, self._position = unpacker(self._packing, own), 0
            while self._position < offset and (passed := self._next(min(offset - self._position, _PIECE_BYTES))):
                self._position += len(passed)
            data = self._next(size)
            self._position += len(data)
            return data

    def _next(self, size: int) -> bytes:
        return bytes(self._unpacked.read(size))

    def origin(self) -> int:
        """Where its text starts. Emptied under a writer that does not append, a file has NULs up to its old end."""
        if self.read(0, len(_HOLE)) != _HOLE:
            return 0
        offset = 0
        while (piece := self.read(offset, _PIECE_BYTES)) and not piece.strip(b"\0"):
            offset += len(piece)
        return offset + len(piece) - len(piece.lstrip(b"\0"))

    def head(self) -> bytes:
        """It is empty for an archive that is still being written."""
        try:
            return head_of(self.read(self.origin(), _PIECE_BYTES + _HEAD_BYTES))
        except InputError:
            self._unpacked = None
            return b""


def opened(path: Path) -> Content | None:
    """A rotation may have taken it away since it was seen."""
    try:
        return Content(path) if path.is_file() else None
    except FileNotFoundError:
        return None
