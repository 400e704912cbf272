"""The keys that decide how to read a file that can be read in two ways."""

import codecs
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import AfterValidator

from ocad.settings import checked
from ocad.tables.cells import DecimalMark
from ocad.tables.chunk import Chunk
from ocad.tables.damage import Skipped

MAX_COLUMNS = 10_000
MAX_LINE_BYTES = 8 << 20
CHUNK_CELLS = 1 << 20

SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}


def _separator(value: str) -> str:
    character = SEPARATOR_NAMES.get(value, value)
    if len(character) != 1 or not character.isascii() or character in '"\r\n':
        raise ValueError("give one character, or comma, semicolon, tab, pipe or space")
    return character


def _encoding(value: str) -> str:
    try:
        "".encode(value)
        return codecs.lookup(value).name
    except LookupError:
        raise ValueError("give a text encoding such as utf-8, utf-16 or cp1251") from None


Separator = Annotated[str, AfterValidator(_separator)]
TextEncoding = Annotated[str, AfterValidator(_encoding)]
BadRows = Literal["stop", "skip"]


@dataclass(frozen=True)
class ReadOptions:
    """`None` leaves the choice to the reader, which asks when the file does not settle it."""

    separator: str | None = None
    decimal: DecimalMark | None = None
    header: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    quotes: bool = True
    """Whether a double quote at the start of a cell quotes it, or is only a character."""
    usual_decimal: DecimalMark | None = None
    """How earlier files wrote their numbers. It decides for a file whose own numbers do not."""
    numeric: Callable[[Chunk], Collection[str]] | None = field(default=None, repr=False)
    """From a file's header, the columns that are needed only as numbers. They are parsed faster."""
    section: str = ""
    """What stands before these keys on the command line, for messages: `data.` or nothing."""
    skipped: Skipped | None = None
    """Where damaged rows are counted, if they are to be left out and not refused."""


@checked
def read_options(
    *,
    separator: Separator | None = None,
    decimal: DecimalMark | None = None,
    header: bool | None = None,
    encoding: TextEncoding | None = None,
    sheet: str | None = None,
    quotes: bool = True,
    bad_rows: BadRows = "stop",
) -> ReadOptions:
    """From a user's keys."""
    skipped = Skipped() if bad_rows == "skip" else None
    return ReadOptions(separator, decimal, header, encoding, sheet, quotes, skipped=skipped)
