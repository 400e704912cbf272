"""Some rows of a table, with what it takes to name a bad cell in a message, or to skip its row."""

import logging
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from ocad.errors import InputError, quoted
from ocad.masking import masked_cells
from ocad.tables.cells import as_text, category_name, parse_numbers
from ocad.tables.facts import Facts
from ocad.tables.numbers import DecimalMark, bare, looks_numeric

T = TypeVar("T")
_MOST_NAMED = 20
_ON_A_WORD = "Correct the cell or leave it empty. If the word stands for a missing value, name it with gap_words."

log = logging.getLogger(__name__)


class Role(StrEnum):
    """What a column is. Only the first three are features."""

    NUMBER = "number"
    CATEGORY = "category"
    PORT = "port"
    MEASURE = "measure"
    """A number that is judged through features made from it."""
    IDENTIFIER = "identifier"
    COUNTER = "counter"
    """A number that keeps moving on, so that its level says only how late a row is."""
    ADDRESS = "address"
    TIME = "time"
    TEXT = "free text"
    CONTEXT = "context"
    EMPTY = "empty"
    LABEL = "label"
    GROUP = "group"
    DROPPED = "dropped"

    @property
    def is_feature(self) -> bool:
        return self in (Role.NUMBER, Role.CATEGORY, Role.PORT)

    @property
    def is_carried(self) -> bool:
        """Whether alerts show the column, to say who and when."""
        return self in (Role.IDENTIFIER, Role.COUNTER, Role.ADDRESS, Role.TIME, Role.TEXT, Role.CONTEXT)


@dataclass(frozen=True)
class Dating:
    """What is known of a file's times beside what they say themselves."""

    written_by: tuple[float | None, ...] = (None,)
    """For each file, the Unix time by which its records had been written. None stands for now."""
    starts: tuple[int, ...] = (0,)
    """In a table of several files, how many rows come before each."""
    year: int | None = None
    """That of the first record, if the user has named it."""
    is_utc: bool = False
    """Whether its format has all times in UTC, without saying so in each."""

    def files_of(self, lines: np.ndarray) -> np.ndarray:
        """Lines count from 1 in files and tables, and from 0 in memory."""
        return np.asarray(np.searchsorted(self.starts, lines).clip(min=1) - 1)


class BadCellsError(InputError):
    """It has a message for each of these rows of a chunk, or for the first at least."""

    def __init__(self, messages: list[str], rows: np.ndarray) -> None:
        super().__init__(messages, rows)
        self.messages, self.rows = messages, rows

    def __str__(self) -> str:
        return self.messages[0]


class Skipped:
    """Counts all rows that are left out as damaged, and names the first few as they are found."""

    def __init__(self) -> None:
        self.count = 0
        self.named: list[str] = []
        self._lock = threading.Lock()  # blocks are parsed in several threads

    def __repr__(self) -> str:
        """It is part of a cached table's key."""
        return "Skipped()"

    def add(self, fault: str) -> None:
        with self._lock:
            self.count += 1
            if len(self.named) < _MOST_NAMED:
                self.named.append(fault)
                log.warning("Skipped: %s", fault)


def refuse_or_skip(message: str, skipped: Skipped | None) -> None:
    """The message's first line names the fault, and any other says what to do."""
    if skipped is None:
        raise InputError(message)
    skipped.add(message.partition("\n")[0])


@dataclass(frozen=True)
class Chunk:
    batch: pa.RecordBatch
    source: str
    lines: np.ndarray
    """Where each row stands in the source, counted from 1 in `unit`s."""
    unit: str = "line"
    has_header: bool = True
    decimal: DecimalMark | None = None
    declared: Mapping[str, Role] = field(default_factory=dict)
    """The roles that the file's own header gives."""
    sparse: bool = False
    """Whether the format leaves out a column in which all these rows have a gap."""
    skipped: Skipped | None = None
    """Where rows with a bad cell are counted, if they are to be left out and not refused."""
    facts: Facts = field(default_factory=Facts)
    optional: Mapping[str, float] = field(default_factory=dict)
    """If it is `sparse`: the keys that some training records lacked, each with the share that had it."""
    dating: Dating = field(default_factory=Dating)
    _categories: dict[str, tuple[np.ndarray, list[str]]] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return self.batch.num_rows

    @cached_property
    def names(self) -> list[str]:
        return self.batch.schema.names

    def place(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.lines[row]}"

    def take(self, rows: np.ndarray) -> Self:
        facts = self.facts.map(lambda fact: fact.take(rows))
        return replace(self, batch=self.batch.take(rows), lines=self.lines[rows], facts=facts)

    def __getitem__(self, rows: slice) -> Self:
        facts = self.facts.map(lambda fact: fact[rows])
        return replace(self, batch=self.batch[rows], lines=self.lines[rows], facts=facts)

    @staticmethod
    def joined(parts: Sequence["Chunk"]) -> "Chunk":
        """Of chunks with the same columns and source."""
        batch, lines = pa.concat_batches([part.batch for part in parts]), np.concatenate([part.lines for part in parts])
        facts = Facts.joined([part.facts for part in parts], list(map(len, parts)))
        return replace(parts[0], batch=batch, lines=lines, facts=facts)

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Only these columns, as `{new name: present name}`. One that is absent is all gaps."""
        if list(names) == list(names.values()) == self.names:
            return self
        present = set(self.names)
        columns = [self.batch[name] if name in present else pa.nulls(len(self), pa.string()) for name in names.values()]
        return replace(self, batch=pa.record_batch(columns, names=list(names)))

    def with_columns(self, columns: Mapping[str, Any]) -> Self:
        present = dict(zip(self.names, self.batch.columns, strict=True))
        return replace(self, batch=pa.record_batch(present | dict(columns)))

    def with_facts(self, **facts: Any) -> Self:
        return replace(self, facts=replace(self.facts, **facts))

    def without_secrets(self, names: Iterable[str]) -> Self:
        """These columns become text, with their secrets masked."""
        return self.with_columns({name: masked_cells(self.text(name), name) for name in names})

    def is_occasional(self, name: str) -> bool:
        """Most training records lacked this key. Another kind of record may well use it for something else."""
        return self.optional.get(name, 1) < 0.5

    def require_filled(self, data_set: str) -> None:
        for column in self.batch.columns:
            if column.null_count:
                row = int(np.argmax(column.is_null().to_numpy(zero_copy_only=False)))
                raise InputError(f"{self.place(row)} has an empty cell, and {data_set} has none. Is the file cut off?")

    def text(self, name: str) -> pa.Array:
        return as_text(self.batch[name])

    def numbers(self, name: str, advice: str = _ON_A_WORD, unit: str = "") -> np.ndarray:
        """Float64, with NaN for a gap."""
        numbers, bad = parse_numbers(self.batch[name], self.decimal, unit, is_free=True, hexadecimal=True)
        if len(bad) and self.is_occasional(name):
            log.warning("Key %s, which most records lack, has values that are no numbers. They count as gaps.", name)
        elif len(bad):
            cell = self.text(name)[int(bad[0])].as_py()
            if bare(cell.strip()) != cell.strip():
                advice = f"The column's numbers have {f'the unit {unit}' if unit else 'no unit'}. Write them all alike."
            elif re.fullmatch(r"\d+(?:,\d+)+", cell) and self.decimal is None:
                advice = (
                    "If it holds several values, as tshark writes a field that repeats, export with -E occurrence=f.\n"
                    "If it is one number, name the decimal mark with the key decimal (point or comma)."
                )
            elif looks_numeric(cell):
                advice = "Write all numbers alike, or name the decimal mark with the key decimal (point or comma)."
            raise self.bad_cells(name, bad, f"is not a number.\n{advice}")
        return numbers

    def bad_cells(self, name: str, rows: np.ndarray, fault: str) -> BadCellsError:
        cells = self.text(name).fill_null("")
        messages = [
            f"{self.place(row)}, column {name}: {quoted(cells[int(row)].as_py(), column=name)} {fault}"
            for row in (rows if self.skipped else rows[:1])
        ]
        return BadCellsError(messages, rows)

    def read_sound(self, read: Callable[[Self], T]) -> tuple[Self, T]:
        """The rows that `read` finds no bad cell in, and what it makes of them. Without `skipped`, one is an error."""
        chunk = self
        while True:
            try:
                return chunk, read(chunk)
            except BadCellsError as error:
                for message in error.messages:
                    refuse_or_skip(message, self.skipped)
                chunk = chunk.take(np.delete(np.arange(len(chunk)), error.rows))

    def categories(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Each row's position in a list of names. A name can stand in the list more than once."""
        if name not in self._categories:  # the encoder and the fingerprints both ask
            coded = self.text(name).dictionary_encode(null_encoding="encode")
            names = [category_name(each or "", self.decimal) for each in coded.dictionary.to_pylist()]
            self._categories[name] = coded.indices.to_numpy(), names
        return self._categories[name]
