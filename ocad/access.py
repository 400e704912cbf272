"""Who may read what ocad writes: nobody who could not read the files that it has read.

Readers note their files here, and writers get their modes here. What was noted holds for the whole process.
"""

import logging
import os
import stat
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import UnsupportedOperation
from pathlib import Path
from secrets import token_hex
from typing import TextIO

_READ, _ENTER = stat.S_IROTH, stat.S_IXOTH
_OWNER_ONLY = 0o600

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Limit:
    """Only the owner, and the group if there is one, get past a file's mode or past that of a folder around it."""

    owner: int
    group: int | None = None
    folder: Path | None = None

    def is_as_narrow_as(self, other: "Limit") -> bool:
        return self.owner in (other.owner, os.geteuid()) and self.group in (other.group, None)


_noted: set[Limit] = set()
_public: set[Path] = set()


def note_read(path: Path) -> None:
    """A user's file is being read. `-` is standard input, and an absent file is no error."""
    note(limits_of(path))


def declare_public(folder: Path) -> None:
    """It holds a published data set, however closed the place is where that is kept."""
    _public.add(folder.resolve())


def note(limits: Iterable[Limit]) -> None:
    _noted.update(limits)


def noted() -> frozenset[Limit]:
    return frozenset(_noted)


@contextmanager
def afresh() -> Iterator[None]:
    """For a command, or one job of a sweep: what was read outside this block has no bearing on what it writes."""
    outside = noted()
    _noted.clear()
    try:
        yield
    finally:
        _noted.clear()
        note(outside)


def limits_of(path: Path) -> list[Limit]:
    try:
        path = _or_stream(path, sys.stdin)
        state = path.stat()
        if not _public.isdisjoint(path.resolve().parents):
            return []
        if not _is_on_disk(state):
            return [Limit(state.st_uid)]  # nothing tells whose rows come down a pipe
        own = _limit(path, state, _READ)
        return [*([own] if own else []), *_closed_folders(path)]
    except OSError:
        return []


def create(path: Path) -> None:
    """Make the file if it is absent, and narrow it if it is wider than what was noted. Pipes and devices are let be."""
    if str(path) == "-" or path.exists():
        narrow(path)
        return
    path = path.resolve()
    if _binding(path, noted()):
        path.touch(_OWNER_ONLY)
        with suppress(FileNotFoundError):  # as a lock is, by the process that had it
            _set_mode(path, _usual_mode(path.parent), noted())
    else:
        path.touch()


def create_folder(path: Path) -> None:
    """For another library to write in, whose files cannot be made here."""
    path.mkdir(parents=True, exist_ok=True)
    narrow(path)


def create_scratch(path: Path) -> None:
    """It is the owner's alone until `publish`, since more may be read while it is written."""
    path.touch(_OWNER_ONLY, exist_ok=False)


def publish(scratch: Path, path: Path) -> None:
    """Give it the mode and group of the file that it is to replace, or else a new file's, as far as is allowed."""
    try:
        earlier = path.stat()
    except FileNotFoundError:
        _set_mode(scratch, _usual_mode(path.parent), noted())
        return
    mode = stat.S_IMODE(earlier.st_mode)
    if not _set_group(scratch, earlier.st_gid) and not mode & _READ:
        mode &= ~stat.S_IRWXG
    _set_mode(scratch, mode, noted())


def narrow(path: Path, limits: Collection[Limit] | None = None) -> None:
    """A file or a folder that exists, by default to what was noted. `-` is standard output, if that goes to a file."""
    limits = noted() if limits is None else limits
    with suppress(FileNotFoundError, UnsupportedOperation):
        path = _or_stream(path, sys.stdout)
        state = path.stat()
        if not _is_on_disk(state):
            return
        mode = stat.S_IMODE(state.st_mode)
        if any(limit.group != state.st_gid for limit in _binding(path, limits)):
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3  # a new group must not gain what the file holds already
        _set_mode(path.resolve(), mode, limits)


def narrow_all_in(folder: Path) -> None:
    for path in [folder, *folder.rglob("*")]:
        if not path.is_symlink():
            narrow(path)


def _is_on_disk(state: os.stat_result) -> bool:
    return stat.S_ISREG(state.st_mode) or stat.S_ISDIR(state.st_mode)


def _or_stream(path: Path, stream: TextIO) -> Path:
    """Raises `UnsupportedOperation` if a host program has put text in memory in the stream's place."""
    return Path(f"/dev/fd/{stream.fileno()}") if str(path) == "-" else path


def _limit(path: Path, state: os.stat_result, right: int, folder: Path | None = None) -> Limit | None:
    group_may, others_may = state.st_mode & (right << 3), state.st_mode & right
    if group_may and others_may:
        return None
    return Limit(state.st_uid, state.st_gid if group_may and not _has_access_list(path) else None, folder)


def _has_access_list(path: Path) -> bool:
    """Then the group's bits are the most that anyone on the list may do, and say nothing of the group."""
    try:
        return sys.platform == "linux" and "system.posix_acl_access" in os.listxattr(path)
    except OSError:
        return False


def _closed_folders(path: Path) -> list[Limit]:
    return [limit for folder in path.resolve().parents if (limit := _limit(folder, folder.stat(), _ENTER, folder))]


def _binding(path: Path, limits: Collection[Limit]) -> list[Limit]:
    """A closed folder asks nothing of a file inside it, or inside a folder elsewhere that is as closed."""
    around = _closed_folders(path) if limits else []

    def is_met(limit: Limit) -> bool:
        if limit.folder is None:
            return False
        elsewhere = (each for each in around if each.folder not in limit.folder.parents)
        return any(each.is_as_narrow_as(limit) for each in elsewhere)

    return [limit for limit in limits if not is_met(limit)]


def _usual_mode(folder: Path) -> int:
    """What the umask, or the folder's default access list, leaves of 0666. Asking for the umask would change it."""
    probe = folder / f".{token_hex(8)}.mode"
    probe.mkdir()
    try:
        return probe.stat().st_mode & 0o666
    finally:
        probe.rmdir()


def _set_group(path: Path, group: int) -> bool:
    if path.stat().st_gid != group:
        with suppress(OSError):  # we are not in that group, or the file system has none
            os.chown(path, -1, group)
    return path.stat().st_gid == group


def _set_mode(path: Path, mode: int, limits: Collection[Limit]) -> None:
    """To `mode`, less what the limits forbid."""
    groups = {limit.group for limit in _binding(path, limits)}
    if groups:
        mode &= ~stat.S_IRWXO
        group = next(iter(groups)) if len(groups) == 1 else None
        if group is None or not mode & stat.S_IRWXG or _has_access_list(path) or not _set_group(path, group):
            mode &= ~stat.S_IRWXG
    if stat.S_IMODE(path.stat().st_mode) != mode:
        with suppress(OSError):  # it is another user's, or the file system has no modes
            path.chmod(mode)
    if groups and path.stat().st_mode & ~mode & (stat.S_IRGRP | stat.S_IROTH):
        log.warning("More users can read what is written in %s than its input, as chmod fails there.", path.parent)
