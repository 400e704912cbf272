"""Which columns a table has, and which hold numbers or vectors. Its first values decide, and all rows must follow."""

import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.errors import InputError, listing, quoted
from ocad.masking import masked
from ocad.tables.cells import as_text, holds_text, numbers_or_strays, parse_numbers
from ocad.tables.chunk import BadCellsError, Chunk, Dating, Role
from ocad.tables.names import are_flags, check_width, match_columns, match_names
from ocad.tables.nested import too_many_keys
from ocad.tables.numbers import DecimalMark, count_units
from ocad.tables.options import CHUNK_CELLS, Conventions, ReadOptions
from ocad.tables.units import meanings
from ocad.tables.vectors import entry_names, vector_length, with_vectors_opened

_JUDGED_ROWS = 20_000
_SCRATCH_IN_MEMORY = 32 << 20
_MOST_KEYS = 100_000
_FEW_KEYS = 50
_LEAST_SHARE = 0.02
_SAMPLE_BYTES = 32 << 20
_FEW_VALUES, _FEW_WORDS = 20, 5
_ALSO_IN_LABELS = ("A", "B", "d")  # as in a seat's number, or in 3D
_MOST_WORDS = 5
_MOST_STRAYS, _USUAL_WORD = 0.1, 0.02  # shares of a column's cells

log = logging.getLogger(__name__)
Keep = Callable[[pa.RecordBatch], object]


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

    @property
    def keeps_strays(self) -> bool:
        return bool(self.options and self.options.keeps_strays)


@dataclass
class Types:
    names: list[str]
    """Of the columns as they are read, in which a vector is one."""
    vectors: dict[str, int]
    of_numbers: dict[str, str]
    """The columns of numbers, each with its unit."""
    forced: set[str]
    gap_words: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """What is known of a table beside its cells."""

    sizes: Sequence[int]
    """The rows in each batch."""
    has_header: bool
    decimal: DecimalMark | None
    declared: Mapping[str, Role]
    unit: str
    """What its source counted, as for a `Chunk`."""
    units: Mapping[str, str]
    """What stood beside the numbers of a column, such as `$` or `ms`."""
    vectors: Mapping[str, int]
    """The columns that were vectors, each with their length."""
    dating: Dating
    is_sparse: bool
    """Whether its records each had their own keys, as in JSON."""
    skipped: int = 0
    """How many damaged rows were left out."""
    gap_words: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """As in a `Shape`."""


class Survey:
    """JSON has no fixed columns, so all its records are read before any are chosen. They wait in a scratch file.

    Nothing in it depends on how the records were split into chunks. The `named` keys are columns, however rare.
    """

    def __init__(self, chunks: Iterable[Chunk], scratch: IO[bytes], source: str, named: Collection[str]) -> None:
        self._scratch, self._source = scratch, source
        self._stored: list[tuple[Chunk, int]] = []
        self.counts: Counter[str] = Counter()
        """How many records have a value for each key, in the order in which the keys first come."""
        self.rows = 0
        for chunk in chunks:
            self._add(chunk)
        self.names = self._chosen(named)

    def chunks(self) -> Iterator[Chunk]:
        """Each has all the columns."""
        return (chunk.renamed({name: name for name in self.names}) for chunk in self._as_read())

    def first_values(self, most: int) -> dict[str, pa.Array]:
        """Of each column, without its gaps."""
        parts: dict[str, list[pa.Array]] = {name: [] for name in self.names}
        wanted, sizes = dict.fromkeys(self.names, most), Counter[str]()
        for chunk in self._as_read():
            for name in filter(wanted.get, chunk.names):
                if sizes[name] < _SAMPLE_BYTES and len(values := chunk.batch[name].drop_null()[: wanted[name]]):
                    parts[name].append(values)
                    wanted[name] -= len(values)
                    sizes[name] += values.nbytes
        return {name: _joined(arrays) for name, arrays in parts.items()}

    def _add(self, chunk: Chunk) -> None:
        self.rows += len(chunk)
        for name, column in zip(chunk.names, chunk.batch.columns, strict=True):
            self.counts[name] += len(column) - column.null_count
        if len(self.counts) > _MOST_KEYS:
            raise too_many_keys(self.counts, self._source)
        packed = pa.BufferOutputStream()
        with pa.ipc.new_stream(packed, chunk.batch.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            writer.write_batch(chunk.batch)
        self._stored.append((replace(chunk, batch=pa.record_batch({})), self._scratch.write(packed.getvalue())))

    def _as_read(self) -> Iterator[Chunk]:
        self._scratch.seek(0)
        for chunk, size in self._stored:
            yield replace(chunk, batch=pa.ipc.open_stream(self._scratch.read(size)).read_next_batch())

    def _chosen(self, named: Collection[str]) -> list[str]:
        """A rare key, such as an error's, may matter most. So it is left out only if many others are commoner."""
        ranked = np.sort(list(self.counts.values()))[::-1]
        least = min(ranked[_FEW_KEYS] + 1, _LEAST_SHARE * self.rows) if len(ranked) > _FEW_KEYS else 0
        asked = set(match_names(named, self.counts).values())
        names = [name for name, count in self.counts.items() if count >= least or name in asked]
        if not names:
            raise too_many_keys(self.counts, self._source)
        check_width(len(names), self._source)
        if rare := [name for name, count in self.counts.most_common() if 0 < count < least and name not in asked]:
            log.warning(
                "Left out %s key(s) that under %.0f%% of the records have: %s. "
                "data.categorical or data.numeric keeps one.",
                *(f"{len(rare):,}", 100 * _LEAST_SHARE, listing(rare, most=2)),
            )
        return names


def _joined(arrays: list[pa.Array]) -> pa.Array:
    """Files of several formats may differ in a column's type."""
    if len({each.type for each in arrays}) == 1:
        return pa.concat_arrays(arrays)
    return pa.concat_arrays([pa.array([], pa.string()), *map(as_text, arrays)])


@dataclass(frozen=True)
class ColumnSample:
    """Whether a column holds numbers, and in what unit. `chunk` says where the cells are from, and what is declared."""

    name: str
    column: pa.Array
    chunk: Chunk
    conventions: Conventions
    keeps_strays: bool

    @cached_property
    def are_few(self) -> bool:
        return len(as_text(self.column).unique()) <= _FEW_VALUES

    @cached_property
    def is_free(self) -> bool:
        """Whether bounds and the like are numbers here. A few whole values are labels, unless most are plain."""
        if not self.conventions.reads_free_numbers or not holds_text(self.column):
            return False
        if not self.are_few:
            return True
        values = self.column.drop_null().cast(pa.string()).unique()
        unit = _commonest(count_units(values, is_free=True))
        if len(parse_numbers(values, self.chunk.decimal, unit, is_free=True)[1]):
            return False
        numbers, others = parse_numbers(values, self.chunk.decimal, unit)
        has_fractions = pc.match_substring_regex(values, r"\d[.,]\d").true_count > 0
        return bool(has_fractions or np.count_nonzero(~np.isnan(numbers)) > len(others))

    def unit(self) -> str:
        """The commonest, if all cells convert to it. A 0 is often written without one."""
        if self.name in self.chunk.declared or not holds_text(self.column):
            return ""
        cells = self.column.drop_null().cast(pa.string())
        cells = cells.filter(pc.not_equal(cells, "0"))
        if not any(map(_has_unit, cells[:_FEW_VALUES].to_pylist())):
            return ""
        units = count_units(cells, self.is_free)
        unit = _commonest(units)
        if 2 * units.total() <= len(cells) or (unit in _ALSO_IN_LABELS and self.are_few):
            return ""
        others = parse_numbers(cells, self.chunk.decimal, unit, self.is_free)[1]
        is_ambiguous = len(meanings(unit)) > 1 and self.conventions.reads_free_numbers
        if self.keeps_strays and len(others) <= _MOST_STRAYS * len(cells):
            others = others[:0]
        if is_ambiguous and not len(others):  # 250m beside 2 is Kubernetes' quarter
            others = np.flatnonzero(np.abs(parse_numbers(cells, self.chunk.decimal)[0]) > 0)
        if len(others) and not self.are_few:
            other = quoted(str(cells[int(others[0])]), column=self.name)
            log.warning(
                "%s, column %s mixes numbers in %s with %s, so it is text. Convert it to one unit to use it.",
                *(self.chunk.source, self.name, unit, other),
            )
        return "" if len(others) else unit

    def usual_words(self, unit: str) -> tuple[str, ...]:
        """Those that stand among the numbers too often to be slips, as `unknown` may."""
        bad = parse_numbers(self.column, self.chunk.decimal, unit, is_free=True)[1]
        counts = Counter(str(cell).strip() for cell in self.column.take(bad))
        usual = [word for word, count in counts.items() if count > 1 + _USUAL_WORD * len(self.column)]
        return tuple(sorted(word for word in usual if not any(map(str.isdigit, word))))

    def are_numbers(self, unit: str, may_be_mixed: bool) -> bool:
        """Mostly numbers means numbers, so that a stray word is reported and does not turn them into categories.

        A key of JSON `may_be_mixed`, as a version is `1` in one kind of record and `$LATEST` in another.
        """
        name, column = self.name, self.column
        if name in self.chunk.declared:
            return self.chunk.declared[name] is Role.NUMBER
        if (pa.types.is_temporal(column.type) and not pa.types.is_duration(column.type)) or are_flags(name, column):
            return False
        numbers, bad = parse_numbers(column, self.chunk.decimal, unit)
        if len(bad) and self.is_free:
            numbers, bad = parse_numbers(column, self.chunk.decimal, unit, is_free=True)
        if len(bad) and may_be_mixed:
            return False
        if pa.types.is_floating(column.type) or np.count_nonzero(~np.isnan(numbers)) > len(bad):
            return True
        if len(bad) and len(np.unique(numbers)) > _FEW_VALUES and len(words := column.take(bad).unique()) <= _FEW_WORDS:
            log.warning(
                "%s, column %s has more words than numbers, so it is text. If %s stands for a missing value, name it "
                "with data.gap_words.",
                *(self.chunk.source, name, listing(quoted(str(word), column=name) for word in words)),
            )
        return False


def _commonest(units: Counter[str]) -> str:
    return min(units, key=lambda unit: (-units[unit], unit), default="")


def _has_unit(cell: str) -> bool:
    """A cheap test, which spares most columns the real one."""
    return bool(re.search(r"\d", cell) and re.search(r"[^\d\s.,+-]", cell))


class StrayCells:
    """The cells that are no numbers in columns of numbers, and one message for all of them.

    `section` is None where there are no keys to pass. The `forced` columns cannot become categories.
    """

    def __init__(self, section: str | None, forced: Collection[str]) -> None:
        self._section, self._forced = section, forced
        self.errors: dict[str, BadCellsError] = {}
        self._firsts: dict[str, str] = {}
        self._words: dict[str, None] = {}

    def numbers(self, chunk: Chunk, name: str, unit: str) -> np.ndarray:
        try:
            return chunk.numbers(name, advice="", unit=unit)
        except BadCellsError as error:
            cells = chunk.text(name).take(error.rows).unique()[: _MOST_WORDS + 1].to_pylist()
            self.errors.setdefault(name, error)
            place = f"{chunk.unit} {chunk.lines[error.rows[0]]}"
            self._firsts.setdefault(name, f"{name} ({quoted(cells[0], 20, name)}, {place})")
            if len(self._words) <= _MOST_WORDS:
                self._words |= dict.fromkeys(masked(cell.strip(), name) for cell in cells)
            return np.empty(0)

    def error(self) -> InputError:
        fault, _, own_advice = str(next(iter(self.errors.values()))).partition("\n")
        if others := list(self._firsts.values())[1:]:
            fault += f" {len(others)} more column(s) have such cells: {listing(others, most=4)}."
        if own_advice:
            return InputError(f"{fault}\n{own_advice}")
        if self._section is None:
            return InputError(f"{fault}\nCorrect such cells or leave them empty.")
        key, free = self._section, [name for name in self.errors if name not in self._forced]
        as_text = f" To use them as they are, pass {key}categorical=[{','.join(map(repr, free))}]." if free else ""
        words = ",".join(map(repr, self._words)) if len(self._words) <= _MOST_WORDS else "..."
        return InputError(
            f"{fault}\nCorrect such cells, or leave their rows out with {key}bad_rows=skip.{as_text}\n"
            f"If they stand for missing values, pass {key}gap_words=[{words[:200]}]."
        )


def typed(chunks: Iterable[Chunk], source: str, asked: Asked, keep: Keep) -> Metadata:
    """Give all chunks the same columns and types, and hand each batch to `keep`."""
    chunks = iter(chunks)
    if (first := next(chunks, None)) is None:
        raise InputError(f"{source} holds no rows.")
    chunks = chain([first], chunks)
    sizes = []
    files: dict[int, float | None] = {}
    with SpooledTemporaryFile(_SCRATCH_IN_MEMORY) as scratch:
        if first.sparse and asked.units is None and asked.conventions.surveys_keys:
            named = (*asked.text, *asked.numeric, *(asked.options.named if asked.options else ()))
            survey = Survey(chunks, scratch, source, named)
            types = _types(survey.first_values(_JUDGED_ROWS), replace(first, source=source), asked, survey)
            batches = _in_even_sizes(_batches(survey.chunks(), types, asked, files))
        else:
            types = _types(dict(zip(first.names, first.batch.columns, strict=True)), first, asked, None)
            batches = _batches(chunks, types, asked, files)
        for batch in batches:
            sizes.append(len(batch))
            keep(batch)
    if not sizes:
        raise InputError(f"{source} holds no rows.")
    entries = (name for vector, length in types.vectors.items() for name in entry_names(vector, length))
    declared = {name: role for name, role in first.declared.items() if name in types.names}
    return Metadata(
        sizes=sizes,
        has_header=first.has_header,
        decimal=first.decimal,
        declared=declared | dict.fromkeys(entries, Role.NUMBER),
        unit=first.unit,
        units=dict(asked.units or {name: unit for name, unit in types.of_numbers.items() if unit}),
        vectors=types.vectors,
        dating=replace(first.dating, starts=tuple(files), written_by=tuple(files.values())),
        is_sparse=first.sparse,
        gap_words=types.gap_words,
    )


def _batches(
    chunks: Iterable[Chunk], types: Types, asked: Asked, files: dict[int, float | None]
) -> Iterator[pa.RecordBatch]:
    """After a cell that is no number, the rest is still read, so that one message names all such columns.

    `files` gains the row at which each file starts, with the time by which that file was written.
    """
    strays = StrayCells(asked.options.section if asked.options else None, types.forced)
    rows, source = 0, None
    ignored: set[str] = set()
    for chunk in chunks:
        if chunk.names != types.names:
            found = match_columns(chunk, types.names, types.names)
            if extra := [name for name in chunk.names if name not in {*found.values(), *ignored}]:
                log.warning("%s: left out %s, which the first rows do not have.", chunk.source, listing(extra))
                ignored.update(extra)
            chunk = chunk.renamed({name: found[name] for name in types.names})
        chunk = with_vectors_opened(chunk, types.vectors)
        if asked.keeps_strays:
            chunk = _with_strays(chunk, types)
        chunk, columns = chunk.read_sound(partial(_columns, types.of_numbers, None if chunk.skipped else strays))
        if len(chunk) and not strays.errors:
            if chunk.source != source:
                files[rows] = chunk.dating.written_by[0]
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


def _with_strays(chunk: Chunk, types: Types) -> Chunk:
    return chunk.with_columns(
        {
            name: numbers_or_strays(chunk.batch[name], chunk.decimal, unit, types.gap_words.get(name, ()))
            for name, unit in types.of_numbers.items()
        }
    )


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
        step = max(math.ceil(len(column) / _JUDGED_ROWS), 1)
        cells = ColumnSample(name, column[::step], first, asked.conventions, asked.keeps_strays)
        unit = cells.unit() if asked.units is None else asked.units.get(name, "")
        may_be_mixed = survey is not None and (cells.are_few or 2 * survey.counts[name] < survey.rows)
        if name in types.forced or cells.are_numbers(unit, may_be_mixed):
            types.of_numbers[name] = unit
            if asked.keeps_strays and (words := cells.usual_words(unit)):
                types.gap_words[name] = words
    if asked.options and asked.units is not None:
        types.gap_words = dict(asked.options.shape.gap_words)
    return types
