"""Files by their names: those that a glob or a folder stands for, a log's rotated ones, and their dates."""

import glob
import logging
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from ocad.errors import InputError, listing

STANDARD_INPUT = Path("-")
PACKED_ENDINGS = (".gz", ".bz2", ".xz", ".zst")
_NO_DATA = re.compile(r"\..*|_[^=]*|thumbs\.db|desktop\.ini|(?:readme|licen[cs]e)(?:\..*)?|.*\.md", re.I)
_HIVE_GAP = "__HIVE_DEFAULT_PARTITION__"
_PACKED = f"(?:{'|'.join(map(re.escape, PACKED_ENDINGS))})?"
_STAMP = r"\d[\d:_.T-]*"
_INNER_STAMP = rf"(?:\.{_STAMP}|[_-](?=[\d:_.T-]{{7}}){_STAMP})"
_DATE = re.compile(r"(?<!\d)(20\d\d)([-_.]?)(\d\d)\2(\d\d)")
_AROUND_A_NAME = timedelta(days=183)  # a file may be named for its first day or for its last

log = logging.getLogger(__name__)


if TYPE_CHECKING:
    _ConcretePath = Path
else:  # before Python 3.12, `Path` itself has no subclasses
    _ConcretePath = type(Path())


class Partition(_ConcretePath):
    """A file found in a folder as Spark and Hive write them, where subfolders such as `kind=a` hold a column."""

    def columns(self) -> dict[str, str | None]:
        columns: dict[str, str | None] = {}
        for folder in self.parents:
            name, equals, value = folder.name.partition("=")
            if not equals:
                break
            columns[unquote(name)] = None if value == _HIVE_GAP else unquote(value)
        return dict(reversed(columns.items()))


def find_files(patterns: str | Path | Iterable[str | Path]) -> list[Path]:
    """Each once, under the name that comes first."""
    files: dict[object, Path] = {}
    repeated = []
    for pattern in [patterns] if isinstance(patterns, str | Path) else patterns:
        path = expanded(pattern)
        if not (found := files_of(path)):
            if path.is_dir():
                raise InputError(f"The folder {path} holds no files.")
            raise InputError(f"There is no file {path}. Relative names start from {Path.cwd()}.")
        for file in found:
            if _identity(file) in files:
                repeated.append(file)
            files.setdefault(_identity(file), file)
    if not files:
        raise InputError("The list of files is empty.")
    if repeated:
        log.warning("Named more than once, and read once: %s.", listing(repeated, most=3))
    return list(files.values())


def expanded(name: str | Path) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 - Path raises for an unknown user


def files_of(path: Path) -> list[Path]:
    """Those of a glob or a folder come in natural order: `day2` before `day10`."""
    if path.is_dir():
        return _in_folder(path)
    if path == STANDARD_INPUT or path.exists():
        return [path]
    matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    return sorted(filter(Path.is_file, matches), key=natural_order)


def _identity(path: Path) -> object:
    """The same for all links to a file. Some file systems have no inodes, and give 0."""
    if path == STANDARD_INPUT:
        return path
    stat = path.stat()
    return (stat.st_dev, stat.st_ino) if stat.st_ino else path.resolve()


def _in_folder(folder: Path) -> list[Path]:
    """At any depth, but for hidden files, a tool's marks such as `_SUCCESS`, and pages about the data."""
    return [
        Partition(path) if "=" in path.relative_to(folder).parent.name else path
        for path in sorted(folder.rglob("*"), key=natural_order)
        if path.is_file() and not any(map(_NO_DATA.fullmatch, path.relative_to(folder).parts))
    ]


def natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def is_rotated_name(name: str, log: Path) -> bool:
    """As `a.log.1`, `a.log-20240131.gz`, `a.log.1.old`, `a.1.log` and `a-2024-01-31.log` are, and `a-2.log` is not."""
    if name == log.name or not name.startswith(log.stem):
        return False
    stem, suffix = re.escape(log.stem), re.escape(log.suffix)
    after = rf"{stem}(?:{suffix})?[._-](?:{_STAMP}|old|bak)"
    within = rf"{stem}(?:{_INNER_STAMP}|\.old){suffix}"
    with_added_extension = rf"{stem}{suffix}{_INNER_STAMP}\.[A-Za-z]+"
    return bool(re.fullmatch(rf"(?:{after}|{within}|{with_added_extension}){_PACKED}", name))


class Neighbours:
    """As they were at one look."""

    def __init__(self, log: Path) -> None:
        self._by_inode: dict[int, Path] = {}
        found = {}
        with suppress(FileNotFoundError, PermissionError), os.scandir(log.parent) as entries:
            for entry in entries:
                self._by_inode[entry.inode()] = log.parent / entry.name
                if is_rotated_name(entry.name, log) and entry.is_file():
                    with suppress(FileNotFoundError):
                        found[log.parent / entry.name] = entry.stat().st_mtime_ns
        self.rotated: list[Path] = sorted(sorted(found, key=natural_order, reverse=True), key=found.__getitem__)
        """The oldest first."""

    def named(self, inode: int) -> Path | None:
        return self._by_inode.get(inode)


def written_by(path: Path) -> float | None:
    """A copy has the time of copying, so a date in its name counts too, as in `messages-20250301`."""
    limits = []
    with suppress(OSError):
        limits.append(path.stat().st_mtime)
    for year, _, month, day in _DATE.findall(path.name):
        with suppress(ValueError):
            limits.append((datetime(int(year), int(month), int(day), tzinfo=UTC) + _AROUND_A_NAME).timestamp())
    return min(limits, default=None)
