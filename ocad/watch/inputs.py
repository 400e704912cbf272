"""What a watch is to read: some files, and then a log."""

import glob
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ocad.errors import InputError
from ocad.tables.files import PACKED_ENDINGS, expanded, files_of, find_files, is_rotated_name, natural_order


@dataclass(frozen=True)
class Watched:
    earlier: Sequence[Path]
    log: Path
    """A file, or a glob or a folder in which its writer starts new files."""
    own: frozenset[Path]
    """What the watch writes, which no pattern and no rotated name can mean."""
    is_followed: bool
    """If not, the watch ends when it has read all that is there, and waits for nothing."""

    @classmethod
    def of(cls, names: Sequence[str], own: Iterable[Path], is_followed: bool, has_begun: bool) -> Self:
        """A log may be yet to come. And once a watch has begun, it may be rotated away just now."""
        if not names:
            raise InputError("The list of files is empty.")
        if not (is_followed or has_begun):
            find_files(names[-1])
        inputs = cls([], expanded(names[-1]), frozenset(path.resolve() for path in own), is_followed)
        of_log = {path.resolve() for path in inputs.present()}
        earlier = [path for path in find_files(names[:-1]) if path.resolve() not in of_log] if names[:-1] else []
        return replace(inputs, earlier=earlier)

    @property
    def is_pattern(self) -> bool:
        """Unlike `Path`'s, these tests take a folder that cannot be entered as empty."""
        return os.path.isdir(self.log) or (glob.has_magic(str(self.log)) and not os.path.exists(self.log))  # noqa: PTH110, PTH112

    def matches(self) -> list[Path]:
        """The files that the pattern stands for now, in the order of their names."""
        return self.without_own(files_of(self.log)) if self.is_pattern else []

    def packed_matches(self) -> list[Path]:
        """Those that a glob stood for before they were packed."""
        found = glob.glob(f"{self.log}.*", recursive=True) if self.is_pattern else []  # noqa: PTH207
        return sorted((Path(name) for name in found if name.endswith(PACKED_ENDINGS)), key=natural_order)

    def without_own(self, paths: Iterable[Path]) -> list[Path]:
        names = {path.name for path in self.own}
        return [path for path in paths if path.name not in names or path.resolve() not in self.own]

    def live_among(self, matches: Sequence[Path]) -> Path:
        """The last by name, or the file that was rotated to that. The one of `a.log*` may be missing just now."""
        if not matches:
            return self.log
        live = matches[-1]
        for path in [*reversed(matches), Path(str(self.log).removesuffix("*"))]:
            if path.parent == live.parent and is_rotated_name(live.name, path):
                live = path
        return live

    def present(self) -> list[Path]:
        with suppress(PermissionError):
            return [*self.earlier, *(self.matches() if self.is_pattern else [self.log])]
        return list(self.earlier)
