"""The files beside a log, among which are those that it has been rotated to."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ocad.tables.files import natural_order

PACKED_ENDINGS = (".gz", ".bz2", ".xz", ".zst")
_PACKED = f"(?:{'|'.join(map(re.escape, PACKED_ENDINGS))})?"
_STAMP = r"\d[\d:_.T-]*"
_INNER_STAMP = rf"(?:\.{_STAMP}|[_-](?=[\d:_.T-]{{7}}){_STAMP})"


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
