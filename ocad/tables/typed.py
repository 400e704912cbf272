"""Decide from a table's first values which columns hold numbers or vectors, and hold all rows to that."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import Any

import pyarrow as pa

from ocad.errors import InputError, listing
from ocad.tables.chunk import Chunk, Role
from ocad.tables.column_sample import ColumnSample
from ocad.tables.names import match_columns, match_names
from ocad.tables.options import CHUNK_CELLS, Conventions, ReadOptions
from ocad.tables.stray_cells import StrayCells
from ocad.tables.survey import Survey
from ocad.tables.vectors import entry_names, vector_length, with_vectors_opened

_JUDGED_ROWS = 20_000
_SCRATCH_IN_MEMORY = 32 << 20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Asked:
    """What the caller knows of the columns."""

    text: Collection[str] = ()
    numeric: Collection[str] = ()
    units: Mapping[str, str] | None = None
    """Those of an earlier table, which this one must follow."""
    options: ReadOptions | None = None
    """None where there are no keys to pass."""

    @property
    def conventions(self) -> Conventions:
        return self.options.conventions if self.options else Conventions()


@dataclass
class Types:
    names: list[str]
    """Of the columns as they are read, in which a vector is one."""
    vectors: dict[str, int]
    of_numbers: dict[str, str]
    """The columns of numbers, each with its unit."""
    forced: set[str]


def typed(chunks: Iterable[Chunk], source: str, facts: dict[str, Any], asked: Asked) -> Iterator[pa.RecordBatch]:
    """Give all chunks the same columns and types, and note in `facts` what a `Table` keeps beside them."""
    chunks = iter(chunks)
    if (first := next(chunks, None)) is None:
        raise InputError(f"{source} holds no rows.")
    chunks = chain([first], chunks)
    facts.update(sizes=[], has_header=first.has_header, decimal=first.decimal, unit=first.unit)
    facts.update(dating=asdict(first.dating) | {"written_by": [], "starts": []}, is_sparse=first.sparse)
    with SpooledTemporaryFile(_SCRATCH_IN_MEMORY) as scratch:
        if first.sparse and asked.units is None and asked.conventions.surveys_keys:
            named = (*asked.text, *asked.numeric, *(asked.options.named if asked.options else ()))
            survey = Survey(chunks, scratch, source, named)
            types = _types(survey.first_values(_JUDGED_ROWS), replace(first, source=source), asked, survey)
            batches = _in_even_sizes(_batches(survey.chunks(), types, facts, asked))
        else:
            types = _types(dict(zip(first.names, first.batch.columns, strict=True)), first, asked, None)
            batches = _batches(chunks, types, facts, asked)
        for batch in batches:
            facts["sizes"].append(len(batch))
            yield batch
    if not facts["sizes"]:
        raise InputError(f"{source} holds no rows.")
    entries = (name for vector, length in types.vectors.items() for name in entry_names(vector, length))
    declared = {name: role for name, role in first.declared.items() if name in types.names}
    facts.update(declared=declared | dict.fromkeys(entries, Role.NUMBER), vectors=types.vectors)
    facts["units"] = dict(asked.units or {name: unit for name, unit in types.of_numbers.items() if unit})


def _batches(chunks: Iterable[Chunk], types: Types, facts: dict[str, Any], asked: Asked) -> Iterator[pa.RecordBatch]:
    """After a cell that is no number, the rest is still read, so that one message names all such columns."""
    strays, rows, source = StrayCells(asked.options.section if asked.options else None, types.forced), 0, None
    ignored: set[str] = set()
    for chunk in chunks:
        if chunk.names != types.names:
            found = match_columns(chunk, types.names, types.names)
            if extra := [name for name in chunk.names if name not in {*found.values(), *ignored}]:
                log.warning("%s: left out %s, which the first rows do not have.", chunk.source, listing(extra))
                ignored.update(extra)
            chunk = chunk.renamed({name: found[name] for name in types.names})
        chunk = with_vectors_opened(chunk, types.vectors)
        chunk, columns = chunk.read_sound(partial(_columns, types.of_numbers, None if chunk.skipped else strays))
        if len(chunk) and not strays.errors:
            if chunk.source != source:
                facts["dating"]["starts"].append(rows)
                facts["dating"]["written_by"].append(chunk.dating.written_by[0])
            rows, source = rows + len(chunk), chunk.source
            yield pa.record_batch(columns, names=chunk.names)
    if strays.errors:
        raise strays.error()


def _in_even_sizes(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """So that a thousand small files make the same table as one, and as fast a one."""
    held: list[pa.RecordBatch] = []
    rows = 0
    for batch in batches:
        held.append(batch)
        rows += len(batch)
        if rows >= (size := max(CHUNK_CELLS // batch.num_columns, 1)):
            whole, end = pa.concat_batches(held), rows - rows % size
            yield from (whole[start : start + size] for start in range(0, end, size))
            held, rows = [whole[end:]], rows - end
    if rows:
        yield pa.concat_batches(held)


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


def _types(samples: Mapping[str, pa.Array], first: Chunk, asked: Asked, survey: Survey | None) -> Types:
    """`samples` are the first cells of each column."""
    names = list(samples)
    as_text = set(match_names(asked.text, names).values())
    types = Types(names, {}, {}, set(match_names(asked.numeric, names).values()))
    for name, column in samples.items():
        if name in as_text and name not in types.forced:
            continue
        length = vector_length(column[:_JUDGED_ROWS]) if asked.units is None and asked.conventions.opens_lists else None
        if length is not None:
            types.vectors[name] = length
            types.of_numbers |= dict.fromkeys(entry_names(name, length), "")
            continue
        cells = ColumnSample(name, column[:: -(-len(column) // _JUDGED_ROWS) or 1], first, asked.conventions)
        unit = cells.unit() if asked.units is None else asked.units.get(name, "")
        may_be_mixed = survey is not None and (cells.are_few or 2 * survey.counts[name] < survey.rows)
        if name in types.forced or cells.are_numbers(unit, may_be_mixed):
            types.of_numbers[name] = unit
    return types
