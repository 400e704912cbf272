"""Tailing one file of a log: its bytes, how far they have been read, and how to know it again after a rotation."""

import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ocad.access import note_read
from ocad.errors import InputError
from ocad.tables import Chunk, read_chunks
from ocad.tables.formats.captures import frames_in, is_capture
from ocad.tables.formats.json import is_read_whole
from ocad.tables.formats.registry import is_text
from ocad.tables.streams import packing_of, refusing_damage, unpacker
from ocad.tables.text import BLOCK_BYTES
from ocad.threads import PAUSE, Pause
from ocad.watch.parser import GrowingText, Reading

_PIECE_BYTES = 1 << 18
_HEAD_BYTES = 4096
_HOLE = b"\0" * 4  # no text starts with as many
_MARK_BYTES = 256
_MAGIC_BYTES = 4


def head_of(start: bytes) -> bytes:
    """Enough of a file's start to tell it from all others. That must reach past its header, however wide."""
    return start[: start.find(b"\n", 0, _PIECE_BYTES) + 1 + _HEAD_BYTES]


class Content:
    """An open file's bytes, unpacked, whatever becomes of its name."""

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
            while self._position < offset:
                if not self._next(min(offset - self._position, _PIECE_BYTES)):
                    break
            return self._next(size)

    def _next(self, size: int) -> bytes:
        data = bytes(self._unpacked.read(size))
        self._position += len(data)
        return data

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


@dataclass
class Bookmark:
    """A file is known by its bytes, since a rotation may rename it, copy it, pack it or empty it."""

    name: str
    inode: int
    origin: int = 0
    offset: int = 0
    """Where its text starts, and where reading goes on."""
    head: bytes = b""
    mark: bytes = b""
    """The first and the last bytes that were read."""
    is_text: bool = True
    last_row: int = 0
    """The number of the last row that it gave, as a line or a packet."""
    may_grow: bool = True


class LogFile:
    """One file of a log, which gives its rows a block at a time."""

    def __init__(self, place: Bookmark, text: GrowingText, content: Content | None) -> None:
        self.place, self.text, self.content = place, text, content
        self.is_at_end = False
        self.seen: bytes | None = None
        """Its head at the last look. Reading starts with that, in case the file has been emptied since."""
        self._replay: Iterator[Chunk | Pause] | None = None

    @classmethod
    def of(cls, content: Content, reading: Reading, may_grow: bool = True) -> Self:
        place = Bookmark(str(content.path), content.inode, may_grow=may_grow and not content.is_packed)
        return cls(place, GrowingText(reading), content)

    @classmethod
    def from_saved(cls, saved: dict[str, Any], reading: Reading) -> Self:
        """It has no content until it is found again."""
        place = Bookmark(**{each.name: saved[each.name] for each in fields(Bookmark)})
        return cls(place, GrowingText.from_saved(saved, reading), None)

    def saved(self) -> dict[str, Any]:
        return asdict(self.place) | self.text.saved()

    def is_in(self, content: Content) -> bool:
        """Whether that file holds what was read of this one. Its size shows nothing, since it may have grown again."""
        place = self.place
        if content.is_packed and not content.head().startswith(place.head):
            return False
        has_head = content.read(place.origin, len(place.head)) == place.head
        return has_head and content.read(place.offset - len(place.mark), len(place.mark)) == place.mark

    @property
    def has_been_emptied(self) -> bool:
        return self.content is not None and not self.content.is_packed and not self.is_in(self.content)

    def move_to(self, content: Content | None) -> None:
        """Only the file itself can still be written to, and no copy of it."""
        if self.content:
            self.content.close()
        self.content, self._replay, self.is_at_end = content, None, False
        self.place.may_grow &= content is not None and content.inode == self.place.inode
        if content:
            self.place.name, self.place.inode = str(content.path), content.inode

    def read(self) -> list[Chunk]:
        """The rows of its next block. A chunk without rows has only the columns."""
        if self.content and not self.content.is_deleted:
            note_read(Path(self.place.name))
        if self.content and not self.place.head:
            self._begin(self.content)
        if self.place.is_text:
            piece = self._next_piece()
            self.is_at_end = len(piece) < BLOCK_BYTES and not self.has_been_emptied
            chunks = self.text.push(piece, self.place.name) if piece or self.text.held else []
        else:
            chunks = self._replayed()
        return self._counted(chunks)

    def go_on_at(self, offset: int, line: int) -> None:
        """In a file that was read up to there, and closed."""
        assert self.content
        place = self.place
        place.origin, place.offset, place.last_row = self.content.origin(), offset, line - 1
        marked = max(offset - _MARK_BYTES, place.origin)
        place.mark = self.content.read(marked, offset - marked)
        place.head = self.content.head()[: offset - place.origin]
        self.text.go_on_at(line, self.content.read(place.origin, min(offset - place.origin, BLOCK_BYTES)), place.name)

    def end(self) -> list[Chunk]:
        """Its last line, if that has no line break."""
        return self._counted(self.text.end(self.place.name))

    def _counted(self, chunks: list[Chunk]) -> list[Chunk]:
        self.place.last_row = max([self.place.last_row, *(int(chunk.lines[-1]) for chunk in chunks if len(chunk))])
        return chunks

    def _begin(self, content: Content) -> None:
        self.place.origin = self.place.offset = content.origin()
        start = content.read(self.place.origin, BLOCK_BYTES)
        self.place.is_text = is_text(start) and not is_read_whole(start)
        if not self.place.is_text:
            self.place.head = head_of(start)

    def _next_piece(self) -> bytes:
        """The mark is read with it, since the file may be emptied and written anew at any moment."""
        place = self.place
        if not self.content:
            return b""
        overlap = b"" if self.content.is_packed else place.mark
        data = self.content.read(place.offset - len(overlap), len(overlap) + BLOCK_BYTES)
        if not place.head and self.seen is not None and not (self.seen and data.startswith(self.seen)):
            data = self.seen[:BLOCK_BYTES]
        if not data.startswith(overlap) or (not place.head and len(data) < _MAGIC_BYTES and place.may_grow):
            return b""
        piece = data[len(overlap) :]
        if place.offset - place.origin == len(place.head):
            place.head = head_of(place.head + piece)
        place.offset, place.mark = place.offset + len(piece), (place.mark + piece[-_MARK_BYTES:])[-_MARK_BYTES:]
        return piece

    def _replayed(self) -> list[Chunk]:
        """Any other format can be read only from its start, so after a restart its earlier rows are passed over."""
        if self._replay is None and self.content:
            if is_capture(self.place.head):
                self._replay = frames_in(self._pieces(self.content), self.place.name, is_live=True)
            else:
                self._replay = read_chunks([Path(self.place.name)], self.text.options)
        chunk = next(self._replay or iter(()), PAUSE)
        self.is_at_end = chunk is PAUSE
        if chunk is PAUSE:
            return []
        return [replace(chunk.take(np.flatnonzero(chunk.lines > self.place.last_row)), source=self.place.name)]

    def _pieces(self, content: Content) -> Iterator[bytes]:
        offset = 0
        while True:
            piece = content.read(offset, BLOCK_BYTES)
            if offset <= len(self.place.head) < offset + len(piece):
                self.place.head = head_of(self.place.head[:offset] + piece)
            offset += len(piece)
            yield piece
