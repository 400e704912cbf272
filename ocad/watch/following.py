"""A log as the series of files that its rotations leave. Each byte of them is read once."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ocad.errors import InputError
from ocad.tables import Chunk, ReadOptions
from ocad.tables.reader import with_partition
from ocad.watch.content import Content
from ocad.watch.log_file import LogFile
from ocad.watch.neighbours import Neighbours, opened

QUIET_SECONDS = 60
"""After this long without a write, a rotated file counts as complete."""
_MOST_OPEN = 16
_MOST_REMEMBERED = 100_000
_MOST_NAMED = 20

log = logging.getLogger(__name__)


@dataclass
class Losses:
    """The files that went before they were known to be read to their end."""

    count: int = 0
    named: list[str] = field(default_factory=list)

    def add(self, loss: str) -> None:
        log.warning(loss)
        self.count, self.named = self.count + 1, [*self.named, loss][-_MOST_NAMED:]


def _digest(head: bytes) -> bytes:
    return hashlib.blake2b(head, digest_size=16).digest()


class Following:
    """The last of `paths` is the live log, and any others are read before it. `saved` is where an earlier run stood."""

    def __init__(self, paths: Sequence[Path], options: ReadOptions, saved: dict[str, Any] | None) -> None:
        *self._earlier, self._path = paths
        self._options, self.losses = options, Losses()
        self._files: list[LogFile] = []  # in the order in which they were written
        self._live: LogFile | None = None
        self._complete: list[bytes] = []  # a digest of each file that needs no more reading
        self._judged: set[tuple[Path, int, int]] = set()  # the rotated files that are among those, to spare a look
        self._form: tuple[bytes, list[str]] = b"", []
        if saved:
            self._restore(saved)
        else:
            self._pass_over_old_rotations()
        self._waiting = list(filter(self._is_unread, self._earlier)) if saved else list(self._earlier)

    def saved(self) -> dict[str, Any]:
        """Flat, so that only the entries which change need to be stored again."""
        files = [file for file in self._files if file.place.head]
        entries = {f"{at} {key}": value for at, file in enumerate(files) for key, value in file.saved().items()}
        live = files.index(self._live) if self._live in files else None
        own = {"files": len(files), "live": live, "complete": self._complete, "form": self._form}
        return entries | own | {"losses": (self.losses.count, self.losses.named)}

    def _restore(self, saved: dict[str, Any]) -> None:
        self._complete, self._form, self.losses = saved["complete"], saved["form"], Losses(*saved["losses"])
        for at in range(saved["files"]):
            entries = {key.partition(" ")[2]: value for key, value in saved.items() if key.startswith(f"{at} ")}
            self._files.append(LogFile.from_saved(entries, self._options))
        self._live = None if saved["live"] is None else self._files[saved["live"]]
        neighbours = Neighbours(self._path)
        for file in self._files:
            self._find_again(file, neighbours)

    def _pass_over_old_rotations(self) -> None:
        for content in filter(None, map(opened, Neighbours(self._path).rotated)):
            with closing(content):
                if not any(content.path.samefile(path) for path in self._earlier):
                    self._complete.append(_digest(content.head()))

    def close(self) -> None:
        for file in self._files:
            file.move_to(None)

    def read(self) -> tuple[list[Chunk], bool]:
        """At most about a block of rows, and whether those are all that have been written."""
        self._look()
        chunks: list[Chunk] = []
        for before, file in zip([None, *self._files], list(self._files), strict=False):
            if file is self._live and self._waiting:
                break
            if not file.place.head and not self._can_begin(file, before):
                continue
            chunks += self._of(file, file.read())
            if not file.is_at_end:
                return chunks, False
        chunks += self._complete_files()
        if self._waiting:
            self._open_next_earlier()
            return chunks, False
        return chunks, True

    def unfinished(self) -> list[str]:
        return [
            f"{file.place.name}, line {file.text.line} is not finished, so it is not scored yet."
            for file in self._files
            if file.text.unfinished.strip() or (file.text.has_form and file.text.held.strip())
        ]

    def _of(self, file: LogFile, chunks: list[Chunk]) -> list[Chunk]:
        if file.text.has_form and (file is self._live or self._live is None or not self._live.text.has_form):
            self._form = file.text.sample, file.text.keys
        return [with_partition(chunk, file.content.path) if file.content else chunk for chunk in chunks]

    def _can_begin(self, file: LogFile, before: LogFile | None) -> bool:
        """A rotation may fall within a line. The new file's first line shows whether it is the rest of that one."""
        if not file.content:
            return False
        if file.content.path in self._earlier:
            return True
        file.text.sample, file.text.keys = self._form
        if not before or not (start := before.text.unfinished):
            return True
        first, line_break, _ = (head := file.content.head()).partition(b"\n")
        if not line_break:
            return len(head) > len(start) + 1024 or file is not self._live
        is_row, first = before.text.is_row, first + line_break
        is_torn = not is_row(first) or not is_row(start + b"\n")
        if is_torn and not before.text.names_columns(first) and is_row(start + first):
            file.text.take_unfinished(before.text)
        return True

    def _look(self) -> None:
        """The live file is opened before its neighbours are listed, so that no rotation can fall between the two."""
        try:
            live = opened(self._path)
        except OSError as error:
            raise InputError(f"{self._path} cannot be read: {error.strerror}.") from None
        emptied = [
            file for file in self._files if file.content and not file.content.is_packed and not file.is_in(file.content)
        ]
        neighbours = Neighbours(self._path)
        for file in emptied:
            self._find_again(file, neighbours)
        known = next((file for file in self._open_files() if live and file.place.inode == live.inode), None)
        for file in self._open_files():
            if file is not known and file.content and file.content.path not in self._earlier:
                file.place.name = str(neighbours.named(file.place.inode) or file.place.name)
        if live and known:
            live.close()
            self._files.remove(known)
        self._live = known or (LogFile.of(live, self._options) if live else None)
        self._forget_unread(neighbours)
        self._files += self._missed(neighbours)
        self._files += [self._live] if self._live else []

    def _forget_unread(self, neighbours: Neighbours) -> None:
        """A file that was empty at the last look may have been filled after others. It takes its turn among them."""
        inodes = {stat.st_ino for stat in neighbours.rotated.values()}
        for file in self._open_files():
            if not file.place.head and file.place.may_grow and file.place.inode in inodes:
                file.move_to(None)
                self._files.remove(file)

    def _open_files(self) -> list[LogFile]:
        return [file for file in self._files if file.content]

    def _find_again(self, file: LogFile, neighbours: Neighbours) -> None:
        """Under any name beside the log, or else as a copy that has a rotated log's name or is among the inputs."""
        taken = {other.place.inode for other in self._open_files() if other is not file}
        itself = neighbours.named(file.place.inode) or Path(file.place.name)
        for content in filter(None, map(opened, [itself, *neighbours.rotated, *self._earlier, self._path])):
            is_free = content.inode not in taken and (content.inode == file.place.inode or not self._is_done(content))
            if is_free and file.is_in(content):
                file.move_to(content)
                file.place.may_grow |= content.path == self._path
                return
            content.close()
        if file is self._live:
            self.losses.add(
                f"{file.place.name} was emptied or removed after line {max(file.text.line - 1, file.place.last_row):,}"
                ", and there is no copy of it beside the log. Any later lines of that file are lost."
            )
        file.move_to(None)

    def _is_done(self, content: Content) -> bool:
        return _digest(content.head()) in self._complete

    def _is_unread(self, path: Path) -> bool:
        with closing(Content(path)) as content:
            return not self._is_done(content) and all(content.inode != file.place.inode for file in self._open_files())

    def _missed(self, neighbours: Neighbours) -> list[LogFile]:
        """The files that were the live one only between two looks."""
        missed: list[LogFile] = []
        given = {path.name for path in self._earlier}
        self._judged &= {(path, stat.st_ino, stat.st_size) for path, stat in neighbours.rotated.items()}
        for path, stat in neighbours.rotated.items():
            files = [*self._files, *missed, *([self._live] if self._live else [])]
            is_open = any(file.content and file.place.inode == stat.st_ino for file in files)
            is_waiting = self._waiting and path.name in given
            if is_open or is_waiting or (path, stat.st_ino, stat.st_size) in self._judged:
                continue
            if not (content := opened(path)):
                continue
            head = content.head()
            if _digest(head) in self._complete:
                self._judged.add((path, stat.st_ino, stat.st_size))
            elif head and not any(_is_copy(head, file) for file in files):
                missed.append(LogFile.of(content, self._options))
                continue
            content.close()
        return missed

    def _open_next_earlier(self) -> None:
        path = self._waiting.pop(0)
        try:
            file = LogFile.of(Content(path), self._options, may_grow=False)
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        self._files.insert(len(self._files) - bool(self._live), file)

    def _complete_files(self) -> Iterator[Chunk]:
        """A renamed file stays open, since its writer may go on in it. One that cannot grow is done with."""
        rotated = [file for file in self._files if file is not self._live]
        for at, file in enumerate(rotated):
            is_quiet = not file.content or file.content.quiet_seconds > QUIET_SECONDS
            is_given = file.content is not None and file.content.path in self._earlier
            has_successor = any(later.place.head for later in self._files[self._files.index(file) + 1 :])
            is_gone = is_quiet and file.content is not None and file.content.is_deleted
            is_final = not file.place.may_grow and (has_successor or is_given or not file.text.unfinished)
            if is_final or is_gone or len(rotated) - at > _MOST_OPEN:
                yield from self._of(file, file.end())
                self._complete = [*self._complete, _digest(file.place.head)][-_MOST_REMEMBERED:]
                file.move_to(None)
                self._files.remove(file)
            elif is_quiet and file.content:
                yield from self._of(file, file.end())


def _is_copy(head: bytes, file: LogFile) -> bool:
    """A copy may be shorter than what has been read of the file, or longer. Headers alone prove nothing."""
    if file.place.head.startswith(head) or (file.place.last_row and head.startswith(file.place.head)):
        return True
    return file.content is not None and file.content.head().startswith(head)
