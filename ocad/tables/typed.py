"""Decide from a table's first rows which columns hold numbers, and in what unit, and hold all rows to that."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ocad.errors import InputError, listing, quoted
from ocad.tables.cells import parse_numbers
from ocad.tables.chunk import Chunk, Role
from ocad.tables.names import are_flags, match_columns, match_names
from ocad.tables.stray_cells import StrayCells
from ocad.tables.units import count_units

_JUDGED_ROWS = 20_000
_FEW_VALUES, _FEW_WORDS = 20, 5

log = logging.getLogger(__name__)


def typed(
    chunks: Iterable[Chunk],
    source: str,
    facts: dict[str, Any],
    text: Collection[str],
    numeric: Collection[str],
    section: str | None,
    units: Mapping[str, str] | None = None,
) -> Iterator[pa.RecordBatch]:
    """Give all chunks the first one's columns and types, and note in `facts` what a `Table` keeps beside them.

    `units` are those of an earlier table, which this one must follow. After a cell that is no number, the rest is
    still read, so that one message names all such columns.
    """
    names: list[str] = []
    ignored: set[str] = set()
    for chunk in chunks:
        if not names:
            names = chunk.names
            facts.update(sizes=[], has_header=chunk.has_header, decimal=chunk.decimal, unit=chunk.unit)
            facts["declared"] = {name: role for name, role in chunk.declared.items() if name in names}
            forced, as_text = set(match_names(numeric, names).values()), set(match_names(text, names).values())
            if units is None:
                units = {name: unit for name in names if name not in as_text and (unit := _unit(chunk, name))}
            facts["units"] = dict(units)
            of_numbers = {
                name: units.get(name, "")
                for name in names
                if name in forced or (name not in as_text and _holds_numbers(chunk, name, units.get(name, "")))
            }
            strays = StrayCells(section, forced)
        if chunk.names != names:
            found = match_columns(chunk, names, names)
            if extra := [name for name in chunk.names if name not in {*found.values(), *ignored}]:
                log.warning("%s: left out %s, which the first rows do not have.", chunk.source, listing(extra))
                ignored.update(extra)
            chunk = chunk.renamed({name: found[name] for name in names})
        chunk, columns = chunk.read_sound(partial(_columns, of_numbers, None if chunk.skipped else strays))
        if len(chunk) and not strays.errors:
            facts["sizes"].append(len(chunk))
            yield pa.record_batch(columns, names=names)
    if names and strays.errors:
        raise strays.error()
    if not facts.get("sizes"):
        raise InputError(f"{source} holds no rows.")


def _columns(units: Mapping[str, str], strays: StrayCells | None, chunk: Chunk) -> list[pa.Array]:
    columns = []
    for name, column in zip(chunk.names, chunk.batch.columns, strict=True):
        if name not in units:
            columns.append(chunk.text(name))
        elif pa.types.is_float64(column.type) and not column.null_count:
            columns.append(column)
        else:
            read = strays.numbers if strays else Chunk.numbers
            columns.append(pa.array(read(chunk, name, unit=units[name])))
    return columns


def _unit(chunk: Chunk, name: str) -> str:
    """The one that all cells are written in. A few values in several, such as `512 MB` and `2 GB`, are categories."""
    column = chunk.batch[name][:_JUDGED_ROWS]
    if name in chunk.declared or column.type not in (pa.string(), pa.large_string()):
        return ""
    cells = column.drop_null().cast(pa.string())
    if not count_units(cells[:_FEW_VALUES]) or 2 * (units := count_units(cells)).total() <= len(cells):
        return ""
    unit = units.most_common(1)[0][0]
    others = parse_numbers(cells, chunk.decimal, unit)[1]
    if len(others) and len(cells.unique()) > _FEW_VALUES:
        other = quoted(str(cells[int(others[0])]), column=name)
        mixed = f"the units {listing(units)}" if len(units) > 1 else f"numbers with {other}"
        log.warning(
            "%s, column %s mixes %s, so it is text. Convert it to one unit to use it.", chunk.source, name, mixed
        )
    return "" if len(others) else unit


def _holds_numbers(chunk: Chunk, name: str, unit: str) -> bool:
    """Mostly numbers means numbers, so that a stray word is reported and does not turn them into categories."""
    if name in chunk.declared:
        return chunk.declared[name] is Role.NUMBER
    column = chunk.batch[name]
    if pa.types.is_temporal(column.type) and not pa.types.is_duration(column.type):
        return False
    if are_flags(name, column):
        return False
    stride = -(-len(column) // _JUDGED_ROWS)
    numbers, bad = parse_numbers(column[::stride], chunk.decimal, unit)
    if pa.types.is_floating(column.type) or np.count_nonzero(~np.isnan(numbers)) > len(bad):
        return True
    if (
        len(bad)
        and len(np.unique(numbers)) > _FEW_VALUES
        and len(words := column[::stride].take(bad).unique()) <= _FEW_WORDS
    ):
        log.warning(
            "%s, column %s has more words than numbers, so it is text. If %s stands for a missing value, name it "
            "with data.gap_words.",
            *(chunk.source, name, listing(quoted(str(word), column=name) for word in words)),
        )
    return False
