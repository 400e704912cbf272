"""The files beside a log, among which are those that it has been rotated to."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ocad.tables.files import natural_order
from ocad.watch.content import Content

_PACKED = r"(?:\.(?:gz|bz2|xz|zst))?"
_STAMP = r"\d[\d:_.T-]*"


def is_rotated_name(name: str, log: Path) -> bool:
    """As `a.log.1`, `a.log-20240131.gz`, `a.log.old`, `a.1.log` and `a-2024-01-31.log` are, and `a-2.log` is not."""
    stem, suffix = re.escape(log.stem), re.escape(log.suffix)
    after = rf"{stem}(?:{suffix})?[._-](?:{_STAMP}|old|bak)"
    within = rf"{stem}(?:\.{_STAMP}|[_-](?=[\d:_.T-]{{7}}){_STAMP}|\.old){suffix}"
    return name != log.name and bool(re.fullmatch(rf"(?:{after}|{within}){_PACKED}", name))


class Neighbours:
    """As they were at one look."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._by_inode: dict[int, Path] = {}
        self.rotated: dict[Path, os.stat_result] = {}
        """The oldest first."""
        found = {}
        with suppress(FileNotFoundError, PermissionError), os.scandir(log.parent) as entries:
            for entry in entries:
                self._by_inode[entry.inode()] = log.with_name(entry.name)
                if is_rotated_name(entry.name, log) and entry.is_file():
                    with suppress(FileNotFoundError):
                        found[log.with_name(entry.name)] = entry.stat()
        by_number = sorted(found, key=natural_order, reverse=True)
        self.rotated = {path: found[path] for path in sorted(by_number, key=lambda path: found[path].st_mtime_ns)}

    def named(self, inode: int) -> Path | None:
        return self._by_inode.get(inode)


def opened(path: Path) -> Content | None:
    """A rotation may have taken it away since it was seen."""
    try:
        return Content(path) if path.is_file() else None
    except FileNotFoundError:
        return None
