"""The output of a watch. It only ever gains whole lines, and is opened by its name each time, so it may be rotated."""

import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from ocad import access
from ocad.compat.watch_states import lacking_columns
from ocad.errors import InputError, quoted
from ocad.tables.files import Neighbours
from ocad.tables.options import MAX_LINE_BYTES
from ocad.tables.writer import STANDARD_OUTPUT, is_read_when_closed, is_stream, text_form

_OUR_JSON = b'{"row": '

log = logging.getLogger(__name__)


class Pending(NamedTuple):
    """Lines that are about to be written, and where."""

    header: bytes
    lines: bytes
    inode: int
    offset: int

    @property
    def text(self) -> bytes:
        return self.lines if self.offset else self.header + self.lines


class Appender:
    """With `is_durable`, lines are on the disk before it says that they are written."""

    def __init__(self, path: Path, is_durable: bool) -> None:
        if is_read_when_closed(path):
            raise InputError(f"{path} could not be read before it is closed. Write .csv, .tsv or .jsonl.")
        self._path, self._form, self._is_durable = path, text_form(path), is_durable
        self._stream = None
        if is_stream(path):
            self._stream = sys.stdout.buffer if path == STANDARD_OUTPUT else path.open("wb")
        self._streamed = 0

    def create(self) -> None:
        access.create(self._path)

    def prepare(self, batches: list[pa.RecordBatch]) -> Pending | None:
        if not batches:
            return None
        left_out = [] if self._stream else lacking_columns(self._path)
        batches = [batch.drop_columns([name for name in left_out if name in batch.column_names]) for batch in batches]
        pending = self._placed(self._form.header(batches[0]), b"".join(map(self._form.lines, batches)))
        return pending if pending.text else None

    def write(self, pending: Pending) -> None:
        if self._stream:
            self._streamed += self._stream.write(pending.text)
            self._stream.flush()
            return
        self._add(self._path, self._placed(pending.header, pending.lines).text)

    def finish(self, pending: Pending) -> None:
        """After a restart, write what is still missing of these lines. Their file may have been rotated since."""
        if self._stream:
            self.write(self._placed(pending.header, pending.lines))
            return
        neighbours = Neighbours(self._path)
        written, torn = b"", None
        for path in filter(None, [self._path, neighbours.named(pending.inode), *neighbours.rotated]):
            with suppress(FileNotFoundError), path.open("rb") as file:
                found = os.pread(file.fileno(), len(pending.text), pending.offset)
                if len(found) > len(written) and pending.text.startswith(found):
                    written, torn = found, path
        rest = pending.text[len(written) :]
        if torn and not written.endswith(b"\n"):
            end_of_line = rest.index(b"\n") + 1
            self._add(torn, rest[:end_of_line])
            rest = rest[end_of_line:]
        self.write(pending._replace(lines=rest if torn else pending.lines))

    def _placed(self, header: bytes, lines: bytes) -> Pending:
        self.create()
        if self._stream:
            return Pending(header, lines, 0, self._streamed)
        with self._path.open("a+b") as file:
            descriptor = file.fileno()
            if not header.startswith(os.pread(descriptor, len(header), 0)):
                raise InputError(f"{self._path} has other columns, so these rows cannot join it. Choose another name.")
            self._mend(descriptor, has_header=bool(header))
            stat = os.fstat(descriptor)
        return Pending(header, lines, stat.st_ino, stat.st_size)

    def _mend(self, descriptor: int, has_header: bool) -> None:
        """A kill or a full disk may have torn the last line."""
        size = os.fstat(descriptor).st_size
        if not size or os.pread(descriptor, 1, size - 1) == b"\n":
            return
        torn = os.pread(descriptor, MAX_LINE_BYTES, max(size - MAX_LINE_BYTES, 0)).rpartition(b"\n")[2]
        if has_header or (_OUR_JSON.startswith(torn[: len(_OUR_JSON)]) and not torn.endswith(b"}")):
            log.warning("%s ended in a torn line, which is removed: %s.", self._path, quoted(repr(torn)[2:-1]))
            os.ftruncate(descriptor, size - len(torn))
        else:
            os.write(descriptor, b"\n")

    def _add(self, path: Path, text: bytes) -> None:
        with path.open("ab", buffering=0) as file:
            done = 0
            try:
                while done < len(text):
                    done += file.write(memoryview(text)[done:])
                if self._is_durable:
                    os.fsync(file.fileno())
            except OSError as error:
                file.truncate(os.fstat(file.fileno()).st_size - len(text[:done].rpartition(b"\n")[2]))
                raise OSError(error.errno, error.strerror, str(path)) from None
