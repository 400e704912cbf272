"""The files that names, globs and folders stand for."""

import glob
import logging
import os
import re
from collections import Counter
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
    """Those of a glob or a folder come in natural order: `day2` before `day10`."""
    files = []
    for pattern in [patterns] if isinstance(patterns, str | Path) else patterns:
        path = Path(os.path.expanduser(pattern))  # noqa: PTH111 - Path raises for an unknown user
        if path.is_dir():
            files += _in_folder(path)
        elif path == STANDARD_INPUT or path.exists():
            files.append(path)
        elif matches := [Path(each) for each in glob.glob(str(path), recursive=True) if Path(each).is_file()]:  # noqa: PTH207
            files += sorted(matches, key=natural_order)
        else:
            raise InputError(f"There is no file {path}. Relative names start from {Path.cwd()}.")
    if not files:
        raise InputError("The list of files is empty.")
    if twice := [path for path, count in Counter(map(os.path.abspath, files)).items() if count > 1]:
        log.warning("Named more than once, and read each time: %s.", listing(twice, most=3))
    return files


def _in_folder(folder: Path) -> list[Path]:
    """At any depth, but for hidden files, a tool's marks such as `_SUCCESS`, and pages about the data."""
    found = [
        Partition(path) if "=" in path.relative_to(folder).parent.name else path
        for path in sorted(folder.rglob("*"), key=natural_order)
        if path.is_file() and not any(map(_NO_DATA.fullmatch, path.relative_to(folder).parts))
    ]
    if not found:
        raise InputError(f"The folder {folder} holds no files.")
    return found


def natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))
