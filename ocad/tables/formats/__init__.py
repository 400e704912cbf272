"""The file formats, one in each module. `registry.py` lists them, and knows each by its content, whatever its name.

A binary format is a `BinaryFormat` under its first bytes. A text format is a `TextFormat`, whose `Form` makes the rows.
If those are lines of cells, a `Dialect` will do as the form, as in `zeek.py`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, Protocol

from ocad.tables.chunk import Chunk
from ocad.tables.options import ReadOptions
from ocad.threads import Pause

_SAMPLE_LINES = 200

LastMessages = dict[str, list[str | None]]


@dataclass
class Earlier:
    """What a file's earlier lines say about those to come. A watch stores it."""

    fields: list[str] = field(default_factory=list)
    """The columns that the latest header named."""
    messages: LastMessages = field(default_factory=dict)
    """Each host's last record, which a later line of syslog may repeat."""


class Form(Protocol):
    """How one text file's lines become rows."""

    def chunks(
        self, blocks: Iterable[bytes], source: str, options: ReadOptions, first_line: int, earlier: Earlier
    ) -> Iterator[Chunk | Pause]:
        """`blocks` are whole lines in UTF-8 from `first_line` on, and an empty one is a pause."""


TextFormat = Callable[[str, str, ReadOptions], Form | None]
"""From a file's first lines and its name, its form. None if it is of another format."""
BinaryFormat = Callable[[BinaryIO, str, ReadOptions], Iterator[Chunk]]
"""From a file and its name, its rows."""


def first_lines(head: str) -> list[str]:
    return head.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
