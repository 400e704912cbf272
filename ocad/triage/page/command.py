"""What was scored, and the command that prints an episode's records from it."""

import glob
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ocad.errors import printable
from ocad.tables.files import expanded


def entity_text(name: str) -> str:
    """As the page shows an entity, and as `ocad-records` takes it."""
    return ", ".join(printable(cell).replace("\n", "\\n") or "(none)" for cell in name.split("\0"))


@dataclass(frozen=True)
class Source:
    inputs: Sequence[Path]
    patterns: Sequence[str]
    """The inputs as the user named them."""
    keys: Sequence[str]
    """The other arguments with which they are read."""

    @property
    def is_watched(self) -> bool:
        return "rotated=true" in self.keys

    def command(self, selection: Sequence[str]) -> str:
        """It works from any folder."""
        names = ["FILE" if name == "-" else _absolute(name) for name in self.patterns]
        files = names[0] if len(names) == 1 else f"[{','.join(names)}]"
        return shlex.join(["ocad-records", *self.keys, f"input={files}", *selection])


def _absolute(pattern: str) -> str:
    path = expanded(pattern)
    return str(path.absolute() if path.exists() else Path(glob.escape(str(Path.cwd())), path))
