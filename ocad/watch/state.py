"""A watch's state on disk. A kill or a full disk leaves it as it was before a step or after it.

It holds the place in the input, a snapshot of all that scoring remembers, and the steps since that snapshot. A step is
saved with its output before that is written. So a restart can finish the writing, and never has to take any back.

The file is a header and then frames. The header has the format's version, and the size and checksum of the frames that
count. A further frame is on the disk before the header takes it in. A snapshot starts a new file.
"""

import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from ocad import access
from ocad.atomic import remove_abandoned, replacing
from ocad.compat import pickled_states, watch_states
from ocad.errors import InputError
from ocad.features.context import Histories
from ocad.features.records import Order
from ocad.features.windows import OpenWindows
from ocad.packets.streams import Streams
from ocad.scoring.stream import Progress
from ocad.tables import Chunk
from ocad.triage.casebook import Casebook
from ocad.triage.firsts import Listed
from ocad.triage.tally import Counts
from ocad.watch.serialization import from_frames, plain, restored, to_frame

FORMAT_VERSION = 5
_MAGIC = b"ocad watch state"
_HEADER, _CHECKSUM = struct.Struct("<16sIQI"), struct.Struct("<I")  # the second is that of the first
_START = _HEADER.size + _CHECKSUM.size
_MOST_STEPS = 200


@dataclass(frozen=True)
class Step:
    records: list[Chunk]
    is_pause: bool
    """Whether windows may close after them."""
    now: int
    """The wall clock, in microseconds since 1970."""


@dataclass(frozen=True)
class Snapshot:
    """All that scoring remembers."""

    detector: str
    """A digest of it."""
    stage: str
    """As JSON, like a detector file's."""
    of_stage: Histories[Any] | OpenWindows | Order | Streams | None
    progress: Progress
    counts: Counts
    silenced_records: int
    casebook: Casebook | None
    now: int
    firsts: Listed | None = None


class StateFile:
    """`entries` are plain values by name. Whoever opens it must have claimed it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[str, Any] = {}
        self._size = self._checksum = self._snapshot_size = self._steps = 0
        remove_abandoned(path)
        self._frames = self._read() if path.exists() else []
        for frame in self._frames:
            kept = {name: value for name, value in self.entries.items() if name not in frame["removed"]}
            self.entries = kept | frame["entries"]

    def recalled(self) -> tuple[Snapshot, list[Step]]:
        """Only once, since they are large."""
        (first, *others), self._frames = self._frames, []
        steps = [restored(frame["step"], Step) for frame in others if frame["step"]]
        return restored(first["snapshot"], Snapshot), steps

    def save(self, entries: Mapping[str, Any], memory: Snapshot, step: Step | None = None) -> None:
        """A snapshot of `memory` is taken only when the steps outweigh it, so that it costs no more than they do."""
        if step and self._steps < _MOST_STEPS and self._size < 2 * self._snapshot_size and self.path.exists():
            self._add(entries, step)
            self._steps += 1
            return
        frame = to_frame({"entries": dict(entries), "removed": [], "snapshot": plain(memory)})
        with self._explained():
            with replacing(self.path) as scratch, scratch.open("r+b") as file:
                size, checksum = _write_frame(file, frame, 0, 0)
                _write_header(file, size, checksum)
            _sync_folder(self.path)
        self.entries, self._steps = dict(entries), 0
        self._size, self._checksum, self._snapshot_size = size, checksum, size

    def note(self, entries: Mapping[str, Any]) -> None:
        self._add(self.entries | dict(entries), None)

    def _add(self, entries: Mapping[str, Any], step: Step | None) -> None:
        changed = {name: value for name, value in entries.items() if self.entries.get(name, ...) != value}
        frame = to_frame({"entries": changed, "removed": list(self.entries.keys() - entries), "step": plain(step)})
        access.narrow(self.path)
        with self._explained(), self.path.open("r+b") as file:
            size, checksum = _write_frame(file, frame, self._size, self._checksum)
            os.fsync(file.fileno())
            _write_header(file, size, checksum)
            os.fsync(file.fileno())
        self.entries, self._size, self._checksum = dict(entries), size, checksum

    def _read(self) -> list[dict[str, Any]]:
        with self.path.open("rb") as file:
            header = file.read(_START)
            if header.startswith(pickled_states.MAGIC):
                return watch_states.upgraded(pickled_states.converted(self.path, self._damaged), 2)
            if not header:
                raise self._damaged("it is empty")
            if not header.startswith(_MAGIC):
                raise InputError(f"state={self.path} is damaged, or is not ocad's. Name another file.")
            if _CHECKSUM.pack(zlib.crc32(header[: _HEADER.size])) != header[_HEADER.size :]:
                raise self._damaged("its header does not match its checksum")
            _, version, size, checksum = _HEADER.unpack_from(header)
            if version > FORMAT_VERSION:
                raise InputError(f"state={self.path} was written by a newer ocad. Upgrade this one.")
            content = file.read(size)
        if len(content) < size:
            raise self._damaged("it is cut off")
        if zlib.crc32(content) != checksum:
            raise self._damaged("it does not match its checksum")
        frames = from_frames(memoryview(content))
        return frames if version == FORMAT_VERSION else watch_states.upgraded(frames, version)

    def _damaged(self, fault: str) -> InputError:
        return InputError(
            f"state={self.path} is damaged: {fault}.\n"
            "Put back a copy, or remove it. Without it, the live log is scored again from its start."
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """An error of writing names no file."""
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from None


def _write_frame(file: BinaryIO, frame: list[Any], size: int, checksum: int) -> tuple[int, int]:
    """After the frames that have this size and checksum. It returns those of them all."""
    file.seek(_START + size)
    for piece in frame:
        size, checksum = size + file.write(piece), zlib.crc32(piece, checksum)
    file.flush()
    return size, checksum


def _write_header(file: BinaryIO, size: int, checksum: int) -> None:
    header = _HEADER.pack(_MAGIC, FORMAT_VERSION, size, checksum)
    os.pwrite(file.fileno(), header + _CHECKSUM.pack(zlib.crc32(header)), 0)


def _sync_folder(path: Path) -> None:
    """Or a power cut could bring the earlier file back, after the output has gone on."""
    descriptor = os.open(path.resolve().parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
