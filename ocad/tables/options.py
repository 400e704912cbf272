"""The keys that decide how to read a file that can be read in two ways."""

import codecs
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator, BeforeValidator, Field

from ocad.settings import checked
from ocad.tables.chunk import Chunk, Skipped
from ocad.tables.numbers import DecimalMark

MAX_COLUMNS = 10_000
MAX_LINE_BYTES = 8 << 20
MAX_DOCUMENT_BYTES = 64 << 20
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


def re2_form(pattern: str) -> str:
    """Arrow takes only groups that have names, and older versions only with `?P`."""
    escaped_or_class = r"(\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\])"
    pattern = re.sub(escaped_or_class + r"|\((?!\?)", lambda found: found[1] or "(?:", pattern)
    return re.sub(escaped_or_class + r"|\(\?<(?=\w)", lambda found: found[1] or "(?P<", pattern)


def group_names(pattern: str) -> list[str]:
    return [group.name for group in pc.extract_regex(pa.array([""]), re2_form(pattern)).type]


def _pattern(value: str) -> str:
    try:
        names = group_names(value)
    except (pa.ArrowInvalid, UnicodeError) as error:
        raise ValueError(f"{error}. It must be in RE2's syntax, with each name once, and no looking around") from None
    if not names:
        raise ValueError(r"name a group for each column, as in (?P<host>\S+) (?P<bytes>\d+)")
    return value


def _words(value: object) -> object:
    """`[a,b]` on a command line is a list, and a number is a word."""
    if isinstance(value, str):
        value = [each.strip(" '\"") for each in value[1:-1].split(",")] if value[:1] + value[-1:] == "[]" else [value]
    return [str(each) for each in value] if isinstance(value, Sequence) else [str(value)]


Pattern = Annotated[str, AfterValidator(_pattern)]
Words = Annotated[list[str], BeforeValidator(_words)]
Separator = Annotated[str, AfterValidator(_separator)]
TextEncoding = Annotated[str, AfterValidator(_encoding)]
BadRows = Literal["stop", "skip"]
Year = Annotated[int, Field(ge=1970, le=2100)]


@dataclass(frozen=True)
class Conventions:
    """How cells are made of what a file holds. A detector keeps those that it was trained with.

    Training always takes these defaults. Only `compat` gives others, to what an earlier release stored.
    """

    code_pages: tuple[str, ...] = (
        *(f"cp{page}" for page in (1250, 1251, 1252, 1253, 1254, 1256, 932, 949)),
        *("gb18030", "big5hkscs", "euc_jis_2004"),
    )
    """Those that a text may have, beside Unicode."""
    opens_lists: bool = True
    """Whether lists of objects and vectors give columns, or each list is one text."""
    expands_repeats: bool = True
    """Whether syslog's `message repeated N times` is N records."""
    reads_free_numbers: bool = True
    """Whether a column with cells such as `<0.5` or `50.00-` is one of numbers."""
    surveys_keys: bool = True
    """Whether JSON's columns come from all its records, and not from the first."""


@dataclass(frozen=True)
class Shape:
    """What training found out about its records, so that later ones make the same columns."""

    optional: Mapping[str, float] = field(default_factory=dict)
    """The columns with gaps, each with the share of rows that filled it."""
    vectors: Mapping[str, int] = field(default_factory=dict)
    """The columns of vectors, each with their length."""
    conventions: Conventions = Conventions()
    gap_words: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Where strays are kept: the words that are too common in a column of numbers to be any."""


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
    pattern: str | None = None
    """A regular expression for a log's lines, whose named groups are the columns."""
    records: str | None = None
    """The key of the list that a JSON object wraps."""
    gap_words: tuple[str, ...] = ()
    named: tuple[str, ...] = ()
    """The columns that the caller asks for by name. They decide where a file could give other columns too."""
    first_keys: tuple[str, ...] = ()
    """Those of the first records of JSON, so that a later file is taken for the same kind of records."""
    usual_decimal: DecimalMark | None = None
    """How earlier files wrote their numbers. It decides for a file whose own numbers do not."""
    numeric: Callable[[Chunk], Collection[str]] | None = field(default=None, repr=False)
    """From a file's header, the columns that are needed only as numbers. They are parsed faster."""
    section: str = ""
    """What stands before these keys on the command line, for messages: `data.` or nothing."""
    skipped: Skipped | None = None
    """Where damaged rows are counted, if they are to be left out and not refused."""
    year: int | None = None
    shape: Shape = field(default_factory=Shape)
    keeps_strays: bool = False
    """Whether a cell that is no number in a column of numbers is kept as a finding, and does not damage its row."""

    @property
    def conventions(self) -> Conventions:
        return self.shape.conventions

    @property
    def wants_numbered_columns(self) -> bool:
        """Whether a log is to be split at a separator, as any table is."""
        is_split = self.separator is not None or self.header is not None
        return is_split or any(re.fullmatch(r"column_\d+", name) for name in self.named)


@dataclass(frozen=True)
class Remembered:
    """The keys that a detector keeps from its training, since all its input needs them."""

    pattern: str | None = None
    records: str | None = None
    gap_words: tuple[str, ...] = ()
    shape: Shape = field(default_factory=Shape)

    @property
    def keys(self) -> dict[str, Any]:
        return {"pattern": self.pattern, "records": self.records, "gap_words": self.gap_words}

    def added_to(self, options: ReadOptions) -> ReadOptions:
        pattern, records = options.pattern or self.pattern, options.records or self.records
        words = tuple(dict.fromkeys([*self.gap_words, *options.gap_words]))
        return replace(options, pattern=pattern, records=records, gap_words=words, shape=self.shape)


@checked
def read_options(
    *,
    separator: Separator | None = None,
    decimal: DecimalMark | None = None,
    header: bool | None = None,
    encoding: TextEncoding | None = None,
    sheet: str | None = None,
    quotes: bool = True,
    pattern: Pattern | None = None,
    records: str | None = None,
    gap_words: Words | None = None,
    bad_rows: BadRows = "stop",
    year: Year | None = None,
) -> ReadOptions:
    """From a user's keys."""
    skipped = Skipped() if bad_rows == "skip" else None
    words = tuple(gap_words or ())
    return ReadOptions(
        separator, decimal, header, encoding, sheet, quotes, pattern, records, words, skipped=skipped, year=year
    )
