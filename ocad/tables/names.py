"""Column names: making them unique, and finding one table's columns in another."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ocad.errors import InputError, listing, suggestion
from ocad.tables.chunk import Chunk
from ocad.tables.options import MAX_COLUMNS

_GENERIC = re.compile(r"(?:column|col|c|field|feature|f|var|v|x|unnamed)?\d+")
_FLAGS = ("^[0-9a-fA-F]{2}$", "^[0-9a-fA-F]{4}$", "^0x[0-9a-fA-F]+$")

log = logging.getLogger(__name__)


def numbered(width: int) -> list[str]:
    """The names of columns that have none."""
    return [f"column_{position}" for position in range(1, width + 1)]


def check_width(width: int, source: str) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{source} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Is it transposed?")


def unique_names(header: Iterable[str]) -> list[str]:
    """Trim the names, and mark empty and repeated ones as pandas does, so that a copy saved by it still matches."""
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, cell in enumerate(header):
        text = cell.replace("\ufeff", "").encode(errors="backslashreplace").decode()  # JSON allows lone surrogates
        name = first = " ".join(text.split()) or f"Unnamed: {position}"
        while name in names:
            repeats[first] += 1
            name = f"{first}.{repeats[first]}"
        names[name] = None
    return list(names)


def loosely(name: str) -> str:
    """The name without case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def are_generic(names: Iterable[str]) -> bool:
    return all(_GENERIC.fullmatch(loosely(name)) for name in names)


def words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def are_flags(name: str, column: pa.Array) -> bool:
    """Bits in hexadecimal, as Suricata writes them. `16` and `02` only look like numbers, and `1b` will come."""
    if "flags" not in words(name) or not pa.types.is_string(column.type):
        return False
    return any(pc.all(pc.match_substring_regex(column, form)).as_py() for form in _FLAGS)


def match_names(wanted: Iterable[str], present: Iterable[str]) -> dict[str, str]:
    """`{wanted: present}` for each name that is there, exactly or else in only one other spelling."""
    wanted, present = list(wanted), set(present)
    spellings = defaultdict(list)
    for name in present.difference(wanted):
        spellings[loosely(name)].append(name)
    rivals = Counter(loosely(name) for name in wanted if name not in present)
    found = {}
    for name in wanted:
        if name in present:
            found[name] = name
        elif len(spellings[loosely(name)]) == rivals[loosely(name)] == 1:
            found[name] = spellings[loosely(name)][0]
    return found


def find_columns(key: str, wanted: Iterable[str], present: Sequence[str], source: str) -> list[str]:
    """The columns that the user named with `key`."""
    found = match_names(wanted := list(wanted), present)
    for name in wanted:
        if name not in found:
            raise InputError(f"{key}: {source} has no column {name}. {suggestion(name, present)}")
    return [found[name] for name in wanted]


def match_keys(chunk: Chunk, layout: Sequence[str]) -> dict[str, str]:
    """Where the usual keys are spelt as in training, another spelling of an optional one is another key."""
    found = match_names(layout, chunk.names)
    usual = [name for name in found if name not in chunk.optional]
    if chunk.optional and usual and all(found[name] == name for name in usual):
        return {name: name for name in found if found[name] == name}
    return found


def match_columns(chunk: Chunk, needed: Sequence[str], layout: Sequence[str]) -> dict[str, str]:
    """`{name in layout: name in chunk}` for all `needed` columns and any others of `layout` that the chunk has.

    Without usable names on either side, the chunk must hold just the needed columns, or begin as `layout` does.
    """
    found = match_keys(chunk, layout) if chunk.has_header else {}
    usual = [name for name in needed if name not in chunk.optional]
    missing = [name for name in usual if name not in found]
    if chunk.sparse and found and 2 * len(missing) < max(len(usual), 1):
        if missing:
            log.warning("%s does not start with %s; an absent key counts as a gap.", chunk.source, listing(missing))
        return {name: name for name in (*needed, *filter(chunk.optional.__contains__, layout))} | found
    missing = [name for name in needed if name not in found]
    if not missing:
        return found
    unnamed = not chunk.has_header or (not found and are_generic(chunk.names) != are_generic(needed))
    if not unnamed:
        raise InputError(
            f"{chunk.source} lacks {len(missing)} of the {len(needed)} columns needed: {listing(missing)}.\n"
            f"Its columns are {listing(chunk.names, most=5)}."
        )
    width, reach = len(chunk.names), max(map(layout.index, needed)) + 1
    if width == len(needed):
        return dict(zip(needed, chunk.names, strict=True))
    if reach <= width <= len(layout):
        if width < len(layout) and reach > len(needed):  # the columns that are no features could be missing instead
            log.warning("%s has no names, so its columns are taken to be %s.", chunk.source, listing(layout[:width]))
        return dict(zip(layout, chunk.names, strict=False))
    widths = " or ".join(map(str, sorted({len(needed), len(layout)})))
    raise InputError(
        f"{chunk.source} has {width} columns and no names to match them by, so it needs {widths}, in the order "
        f"{listing(layout, most=4)}."
    )
