"""A log as the series of files that its rotations leave. Each byte of them is read once."""

import hashlib
import logging
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ocad.errors import InputError
from ocad.tables import Chunk
from ocad.tables.files import Neighbours, natural_order
from ocad.tables.reader import with_partition
from ocad.watch.inputs import Watched
from ocad.watch.parser import GrowingText, Reading
from ocad.watch.signals import launched_at
from ocad.watch.tail import Content, LogFile

QUIET_SECONDS = 60
"""After this long without a write, a rotated file counts as complete."""
_QUOTE_POLL_SECONDS = 0.5
_MOST_OPEN = 16
_MOST_REMEMBERED = 100_000
_MOST_NAMED = 20

log = logging.getLogger(__name__)


class UnreadableError(InputError):
    """Nothing has been read, so the next look may go on as if this one had not been."""


@dataclass
class Losses:
    """The files that went before they were known to be read to their end."""

    count: int = 0
    named: list[str] = field(default_factory=list)

    def add(self, loss: str) -> None:
        log.warning(loss)
        self.count, self.named = self.count + 1, [*self.named, loss][-_MOST_NAMED:]


class SetAside(NamedTuple):
    """A file that was closed only because too many were open. It is taken up again if it grows."""

    inode: int
    digest: bytes
    head_size: int
    offset: int
    line: int


def _digest(head: bytes) -> bytes:
    return hashlib.blake2b(head, digest_size=16).digest()


class RotatingLog:
    """`saved` is where an earlier run stood."""

    def __init__(self, inputs: Watched, reading: Reading, saved: dict[str, Any] | None) -> None:
        self._inputs, self._earlier, self._path = inputs, inputs.earlier, inputs.log
        self._reading, self.losses = reading, Losses()
        self._files: list[LogFile] = []  # in the order in which they were written
        self._live: LogFile | None = None
        self._complete: list[bytes] = []  # a digest of each file that needs no more reading
        self._set_aside: list[SetAside] = []
        self._judged: set[tuple[Path, int, int]] = set()  # the rotated files that are among those, to spare a look
        self._form: tuple[bytes, list[str]] = b"", []
        self._has_begun = self._has_looked = self._has_missed_more = False
        self._waiting: list[Path] = []
        if saved:
            self._restore(saved)
        self._unfound = list(self._files)

    def saved(self) -> dict[str, Any]:
        """Flat, so that only the entries which change need to be stored again."""
        files = [file for file in self._files if file.place.head]
        entries = {f"{at} {key}": value for at, file in enumerate(files) for key, value in file.saved().items()}
        live = files.index(self._live) if self._live in files else None
        return entries | {
            "files": len(files),
            "live": live,
            "complete": self._complete,
            "set_aside": self._set_aside,
            "form": self._form,
            "losses": (self.losses.count, self.losses.named),
            "has_begun": self._has_begun,
        }

    def _restore(self, saved: dict[str, Any]) -> None:
        self._complete, self._form, self.losses = saved["complete"], saved["form"], Losses(*saved["losses"])
        for at in range(saved["files"]):
            entries = {key.partition(" ")[2]: value for key, value in saved.items() if key.startswith(f"{at} ")}
            self._files.append(LogFile.from_saved(entries, self._reading))
        self._live = None if saved["live"] is None else self._files[saved["live"]]
        self._has_begun, self._set_aside = saved["has_begun"], [SetAside(*each) for each in saved["set_aside"]]

    def close(self) -> None:
        for file in self._files:
            file.move_to(None)

    def read(self) -> tuple[list[Chunk], bool]:
        """At most about a block of rows, and whether those are all that have been written."""
        try:
            self._look()
        except OSError as error:
            raise UnreadableError(f"{error.filename or self._path} cannot be read: {error.strerror}.") from None
        chunks: list[Chunk] = []
        is_behind = bool(self._waiting) or self._has_missed_more
        for before, file in zip([None, *self._files], list(self._files), strict=False):
            if file is self._live and is_behind:
                break
            if not file.place.head and not self._can_begin(file, before):
                continue
            chunks += self._of(file, file.read())
            if not file.is_at_end:
                return chunks, False
        chunks += self._complete_files()
        if self._waiting:
            self._open_next_earlier()
        if not self._inputs.is_followed and any(file.text.awaits_quote for file in self._open_files()):
            time.sleep(_QUOTE_POLL_SECONDS)  # the next run would wait anew, and so hold up all later rows for good
            return chunks, False
        return chunks, not is_behind

    def first_records(self) -> list[Chunk]:
        """Those that showed the log's form, with all keys that it has had."""
        sample, keys = self._form
        return GrowingText(self._reading.on_trial(), keys=keys).push(sample, str(self._path))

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
        head = file.content.head() if file.seen is None else file.seen
        first, line_break, _ = head.partition(b"\n")
        if not line_break:
            return len(head) > len(start) + 1024 or file is not self._live
        is_row, first = before.text.is_row, first + line_break
        is_torn = not is_row(first) or not is_row(start + b"\n")
        if is_torn and not before.text.names_columns(first) and is_row(start + first):
            file.text.take_unfinished(before.text)
        return True

    def _look(self) -> None:
        """The live file is opened before its neighbours are listed, so that no rotation can fall between the two."""
        matches = self._inputs.matches()
        self._path = self._inputs.live_among(matches)
        with ExitStack() as if_unused:
            if live := _opened(self._path):
                if_unused.enter_context(closing(live))
            head = live.head() if live else b""
            emptied = [file for file in self._open_files() if file.has_been_emptied]
            neighbours = Neighbours(self._path)
            rotated = self._inputs.without_own(neighbours.rotated)
            packed = self._inputs.packed_matches()
            others = [*sorted({*matches, *packed} - {self._path, *rotated}, key=natural_order), *rotated]
            for file in [*self._unfound, *emptied]:
                if self._find_again(file, neighbours, others, may_come_back=not live):
                    self._unfound = [each for each in self._unfound if each is not file]
            if not self._has_looked:
                self._begin([*packed, *rotated], matches, head)
            for file in self._open_files():
                if file.content and file.content.path not in self._earlier:
                    file.place.name = str(neighbours.named(file.place.inode) or file.place.name)
            if self._make_live(live, head):
                if_unused.pop_all()
        self._forget_unread(neighbours)
        if not self._waiting:
            self._take_up_missed(others)
        if not live and not others and not self._open_files() and self._inputs.is_followed:
            log.warning("There is no file %s, so the watch waits for it.", self._inputs.log)

    def _begin(self, rotated: list[Path], matches: list[Path], live_head: bytes) -> None:
        """What was rotated before the first start is no part of the log, unless it is named."""
        named = {path.resolve() for path in (*self._earlier, *matches)}
        for path in () if self._has_begun else rotated:
            if path.resolve() not in named and (content := _if_readable(path)):
                with closing(content):
                    head, launch = content.head(), launched_at.get()
                    is_new = content.stat.st_mtime_ns > launch
                    is_just_renamed = path == rotated[-1] and content.stat.st_ctime_ns > launch
                if not (is_new or is_just_renamed or live_head.startswith(head)):
                    self._complete.append(_digest(head))
        self._waiting = list(filter(self._is_unread, self._earlier))
        self._has_begun = self._has_looked = True

    def _make_live(self, content: Content | None, head: bytes) -> bool:
        """Whether it is a new file. The last match of a pattern may also be an old one, packed or moved."""
        known = next((file for file in self._open_files() if content and file.place.inode == content.inode), None)
        if self._live in self._unfound:
            return False
        self._live = known
        if known:
            self._files.remove(known)
        elif content:
            self._live = self._taken_up(content, head)
            if not self._live and not self._inputs.is_pattern:
                self._live = LogFile.of(content, self._reading)
        if self._live:
            self._live.seen, self._live.place.name = head, str(self._path)
            self._files.append(self._live)
        return self._live is not known

    def _taken_up(self, content: Content, head: bytes) -> LogFile | None:
        """Unless there is nothing new in it."""
        file = LogFile.of(content, self._reading)
        for aside in self._set_aside:
            if aside.inode == content.inode and _digest(head[: aside.head_size]) == aside.digest:
                if content.stat.st_size <= aside.offset:
                    return None
                file.text.sample, file.text.keys = self._form
                file.go_on_at(aside.offset, aside.line)
                self._set_aside = [each for each in self._set_aside if each is not aside]
                self._complete = [digest for digest in self._complete if digest != aside.digest]
                return file
        is_old = _digest(head) in self._complete or any(_is_copy(head, other) for other in self._files)
        return None if is_old or not head else file

    def _forget_unread(self, neighbours: Neighbours) -> None:
        """A file that was empty at the last look may have been filled after others. It takes its turn among them."""
        for file in self._open_files():
            if file is self._live:
                continue
            file.seen = None
            if not file.place.head and file.place.may_grow and _is_among(neighbours, file):
                file.move_to(None)
                self._files.remove(file)

    def _open_files(self) -> list[LogFile]:
        return [file for file in self._files if file.content]

    def _find_again(self, file: LogFile, neighbours: Neighbours, others: list[Path], may_come_back: bool) -> bool:
        """Under any name beside the log, or else as a copy that has a rotated log's name or is among the inputs.

        It returns whether the matter is settled. While there is no log at all, its disk may be yet to come.
        """
        taken = {other.place.inode for other in self._open_files() if other is not file}
        itself, shorter_copies = neighbours.named(file.place.inode) or Path(file.place.name), []
        for content in filter(None, map(_if_readable, [itself, *others, *self._earlier, self._path])):
            is_itself = content.inode == file.place.inode
            is_free = content.inode not in taken and (is_itself or not self._is_done(content))
            if is_free and file.is_in(content):
                file.move_to(content)
                file.place.may_grow |= content.path == self._path
                return True
            if is_free and not is_itself and (head := content.head()) and file.place.head.startswith(head):
                shorter_copies.append(_digest(head))  # it was read on between the copying and the emptying
            content.close()
        if may_come_back and not file.content:
            return False
        self._complete = [*self._complete, *shorter_copies]
        if file is self._live and not shorter_copies:
            self.losses.add(
                f"{file.place.name} was emptied or removed after line {max(file.text.line - 1, file.place.last_row):,}"
                ", and there is no copy of it beside the log. Any later lines of that file are lost."
            )
        file.move_to(None)
        return True

    def _is_done(self, content: Content) -> bool:
        return _digest(content.head()) in self._complete

    def _is_unread(self, path: Path) -> bool:
        with closing(Content(path)) as content:
            return not self._is_done(content) and all(content.inode != file.place.inode for file in self._open_files())

    def _take_up_missed(self, others: list[Path]) -> None:
        """The next few files that were the live one only before this watch, or between two of its looks."""
        found = {}
        for path in others:
            with suppress(FileNotFoundError):
                stat = path.stat()
                found[path, stat.st_ino, stat.st_size] = path
        self._judged &= found.keys()
        self._has_missed_more, taken = False, 0
        for key, path in found.items():
            is_open = any(file.place.inode == key[1] for file in self._open_files())
            if is_open or key in self._judged or not (content := _if_readable(path)):
                continue
            head = content.head()
            if file := self._taken_up(content, head):
                self._put_before_live(file)
                taken += 1
                if taken == _MOST_OPEN:
                    self._has_missed_more = True
                    return
                continue
            if _digest(head) in self._complete:
                self._judged.add(key)
            content.close()

    def _open_next_earlier(self) -> None:
        path = self._waiting.pop(0)
        try:
            file = LogFile.of(Content(path), self._reading, may_grow=False)
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        self._put_before_live(file)

    def _put_before_live(self, file: LogFile) -> None:
        self._files.insert(-1 if self._live else len(self._files), file)

    def _complete_files(self) -> Iterator[Chunk]:
        """A renamed file stays open, since its writer may go on in it. One that cannot grow is done with."""
        rotated = [file for file in self._files if file is not self._live and file not in self._unfound]
        quiet = {file: file.content.quiet_seconds if file.content else math.inf for file in reversed(rotated)}
        too_many = sorted(quiet, key=quiet.__getitem__)[_MOST_OPEN:]
        for file in rotated:
            is_quiet = quiet[file] > QUIET_SECONDS
            is_given = file.content is not None and file.content.path in self._earlier
            has_successor = any(later.place.head for later in self._files[self._files.index(file) + 1 :])
            is_gone = is_quiet and file.content is not None and file.content.is_deleted
            is_final = not file.place.may_grow and (has_successor or is_given or not file.text.unfinished)
            is_too_many = file in too_many and (is_quiet or not (file.text.unfinished or file.text.held))
            if is_final or is_gone or is_too_many:
                yield from self._of(file, file.end())
                place, digest = file.place, _digest(file.place.head)
                self._complete = [*self._complete, digest][-_MOST_REMEMBERED:]
                if place.may_grow and place.is_text and place.head and not is_gone:
                    aside = SetAside(place.inode, digest, len(place.head), place.offset, file.text.line)
                    self._set_aside = [*self._set_aside, aside][-_MOST_REMEMBERED:]
                file.move_to(None)
                self._files.remove(file)
            elif is_quiet and file.content:
                yield from self._of(file, file.end())


def _opened(path: Path) -> Content | None:
    """A rotation may have taken it away since it was seen."""
    try:
        return Content(path) if path.is_file() else None
    except FileNotFoundError:
        return None


def _if_readable(path: Path) -> Content | None:
    """A rotation gives a file its owner and mode in several steps, which is worth waiting for. A lasting bar is not."""
    try:
        return _opened(path)
    except PermissionError as error:
        if time.time() - path.stat().st_ctime < QUIET_SECONDS:
            raise
        log.warning("%s is left out, since it cannot be read: %s.", path, error.strerror)
        return None


def _is_among(neighbours: Neighbours, file: LogFile) -> bool:
    """The rotated ones, itself or packed."""
    if neighbours.named(file.place.inode) in neighbours.rotated:
        return True
    if not (file.content and file.content.is_deleted and (head := file.content.head())):
        return False
    for content in filter(None, map(_if_readable, neighbours.rotated)):
        with closing(content):
            if content.head() == head:
                return True
    return False


def _is_copy(head: bytes, file: LogFile) -> bool:
    """A copy may be shorter than what has been read of the file, or longer. Headers alone prove nothing."""
    if file.place.head.startswith(head) or (file.place.last_row and head.startswith(file.place.head)):
        return True
    return file.content is not None and file.content.head().startswith(head)
