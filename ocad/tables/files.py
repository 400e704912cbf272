"""The files that names, globs and folders stand for."""

import glob
import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from ocad.errors import InputError, listing

STANDARD_INPUT = Path("-")
_NO_DATA = re.compile(r"\..*|_[^=]*|thumbs\.db|desktop\.ini|(?:readme|licen[cs]e)(?:\..*)?|.*\.md", re.I)
_HIVE_GAP = "__HIVE_DEFAULT_PARTITION__"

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
