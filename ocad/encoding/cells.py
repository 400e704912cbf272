"""The encoding of a table whose cells are to be checked. Any cell may be wrong, those that it learns from too."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import torch

from ocad.encoding.column import UNSEEN, Column, scalar_columns
from ocad.encoding.encoder import Encoded, Encoder
from ocad.encoding.writing import Speller, are_times, has_form, usual_form, usual_time_format
from ocad.masking import is_secret
from ocad.tables import Chunk, Role, Rows
from ocad.tables.cells import Mark, are_strays, is_gap, numbers_or_strays
from ocad.tables.options import ReadOptions

MALFORMED, MISSPELT = UNSEEN - 1, UNSEEN - 2
"""What `read` gives for a text that is no category, if it is more than new."""
_ALSO_CHECKED = (Role.IDENTIFIER, Role.ADDRESS, Role.TIME, Role.TEXT, Role.COUNTER)
_MOST_VALUES, _MOST_CHARACTERS = 20_000, 1 << 20
_COMMON = 0.02  # of the rows. So many cells are not written alike by mistake


@dataclass(frozen=True)
class Usage:
    """What the training rows showed of one column. A value that only one row has is not kept, and so stays new."""

    counts: tuple[int, ...] = ()
    """How many rows have each of its categories, the commonest first, or each of its `numbers`."""
    marks: tuple[Mark, ...] = ()
    """Of each category."""
    numbers: tuple[float, ...] = ()
    """Ascending. A column of quantities keeps its values only if most of them recur."""
    form: str = ""
    time_format: str | None = None
    holds_numbers: bool = False
    unit: str = ""
    is_complete: bool = False
    """Whether its categories are all that it should hold, so that any other text is malformed."""


@dataclass(frozen=True)
class CellEncoder(Encoder):
    """Its features are the scaled numbers, then each cell's code, and then each cell's `Mark`.

    Codes count from 1 there, and 0 is a value that did not recur in training. Cells are in the order of `cells`.
    """

    usages: tuple[Usage, ...] = ()
    """One for each column."""

    @classmethod
    def of(cls, fitting: Rows, counted: Rows, roles: Mapping[str, Role], checks_keys: bool) -> Self:
        """Ranges come from the `fitting` rows. With `checks_keys` it also takes the columns that say who and when."""
        numeric = [name for name, role in roles.items() if role is Role.NUMBER]
        scalars, found = scalar_columns(fitting, numeric, [counted]) if numeric else {}, []
        for name, role in roles.items():
            if name in scalars:
                found.append(_of_numbers(scalars[name], counted))
            elif role.is_feature or (checks_keys and is_checked_key(name, role)):
                found.append(_of_texts(name, counted, role))
        columns, usages = zip(*found, strict=True)
        return cls(columns, dict(roles), fitting.table.decimal, usages=usages)

    @cached_property
    def blocks(self) -> dict[int, slice]:
        return {}

    @cached_property
    def cells(self) -> list[int]:
        return [*self.scalars, *(index for index, column in enumerate(self.columns) if not column.is_scalar)]

    @cached_property
    def owners(self) -> list[int]:
        return [*self.scalars, *self.cells, *self.cells]

    @cached_property
    def spellers(self) -> list[Speller]:
        return [_speller(column, usage) for column, usage in zip(self.columns, self.usages, strict=True)]

    def like_training(self, options: ReadOptions, layout: Sequence[str]) -> ReadOptions:
        return replace(super().like_training(options, layout), keeps_strays=True)

    @cached_property
    def _of_features(self) -> Encoder:
        columns = tuple(column for column in self.columns if column.name not in self.keys)
        return Encoder(columns or self.columns, self.roles)

    def match(self, chunk: Chunk) -> dict[str, str]:
        """A file need not have the keys."""
        return self._of_features.match(chunk)

    def with_usual_gaps(self, dicts: Chunk) -> Chunk:
        return self._of_features.with_usual_gaps(dicts)

    def plain_numbers(self, header: Chunk) -> list[str]:
        """None, since a list of cells shows them as they are written."""
        return []

    def read(self, chunk: Chunk) -> np.ndarray:
        """A cell that should be a number and is none becomes a stray, or `MALFORMED` among categories."""
        values = np.empty((len(self.columns), len(chunk)))
        for index, (column, usage) in enumerate(zip(self.columns, self.usages, strict=True)):
            if column.name not in chunk.names:  # a key
                values[index] = UNSEEN
            elif column.is_scalar:
                values[index] = self.numbers(chunk, index)
            elif usage.holds_numbers:
                numbers = self.numbers(chunk, index)
                plain = replace(chunk, batch=pa.record_batch({column.name: numbers}))
                values[index] = np.where(are_strays(numbers), MALFORMED, self._codes(index, plain))
            else:
                values[index] = self._codes(index, chunk)
        return values

    def numbers(self, chunk: Chunk, index: int) -> np.ndarray:
        name, words = self.columns[index].name, self.remembered.shape.gap_words
        return numbers_or_strays(chunk.batch[name], chunk.decimal, self.usages[index].unit, words.get(name, ()))

    def _codes(self, index: int, chunk: Chunk) -> np.ndarray:
        column, usage = self.columns[index], self.usages[index]
        positions, names = chunk.categories(column.name)
        codes = np.array([column.code(name) for name in names], float)
        if not usage.is_complete and not usage.holds_numbers:
            new = np.flatnonzero(codes == UNSEEN)
            marks = _marks([names[at] for at in new], 0, usage, self.spellers[index])
            codes[new] = np.select([marks == Mark.MISSPELT, marks != Mark.NONE], [MISSPELT, MALFORMED], UNSEEN)
        return np.asarray(codes[positions])

    def encode(self, values: np.ndarray) -> Encoded:
        features, outside = np.zeros((self.width, values.shape[1]), np.float32), np.zeros(values.shape)
        scaled, codes, marks = np.split(features, [len(self.scalars), len(self.scalars) + len(self.cells)])
        if self.scalars and values.size:
            scaled[:], outside[self.scalars] = self.scaling(values[self.scalars])
        for place, index in enumerate(self.cells):
            column, usage, cells = self.columns[index], self.usages[index], values[index]
            if column.is_scalar:
                codes[place], marks[place] = _codes_of_numbers(usage, cells), _marks_of_numbers(column, cells)
            else:
                cells = cells if column.stand_in is None else np.where(cells <= UNSEEN, column.stand_in, cells)
                codes[place] = np.maximum(cells, UNSEEN) + 1
                marks[place] = self.marks_by_value[index][cells.astype(int) - MISSPELT]
                outside[index] = (cells < 0) * self.unseen_distance(index)
        return Encoded(torch.from_numpy(np.ascontiguousarray(features.T)), outside)

    @cached_property
    def marks_by_value(self) -> list[np.ndarray]:
        """For each column of texts, the marks of the values from `MISSPELT` up."""
        return [
            np.array([Mark.MISSPELT, Mark.MALFORMED, Mark.MALFORMED if usage.is_complete else Mark.NONE, *usage.marks])
            for usage in self.usages
        ]

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(name for name in self.names if not self.roles[name].is_feature)

    @cached_property
    def key_cells(self) -> list[int]:
        """The places of the `keys` among the `cells`."""
        return [place for place, index in enumerate(self.cells) if self.columns[index].name in self.keys]

    @property
    def checked_by_looks(self) -> list[str]:
        """The columns in which a new text may be right, and is wrong if it looks so."""
        pairs = zip(self.columns, self.usages, strict=True)
        return [column.name for column, usage in pairs if not (column.is_scalar or usage.is_complete)]

    def other_rows_with(self, index: int, values: np.ndarray) -> np.ndarray:
        """How many training rows have each of these texts, but for one."""
        counts = np.array([1, *self.usages[index].counts]) - 1
        return np.zeros(len(values)) if self.columns[index].is_scalar else counts[values.astype(int).clip(UNSEEN) + 1]

    def unseen_distance(self, index: int) -> float:
        """A new identifier or time is no news."""
        column = self.columns[index]
        return 0.0 if column.name in self.keys else column.unseen_distance


def is_checked_key(name: str, role: Role) -> bool:
    return role in _ALSO_CHECKED and not is_secret(name)


def _of_numbers(column: Column, rows: Rows) -> tuple[Column, Usage]:
    """One gap or infinity does not make such cells normal."""
    numbers = np.concatenate([chunk.numbers(column.name) for chunk in rows.chunks()])
    gaps, infinities = np.count_nonzero(np.isnan(numbers) & ~are_strays(numbers)), np.count_nonzero(np.isinf(numbers))
    column = replace(column, has_gaps=bool(gaps > 1), has_infinities=bool(infinities > 1))
    usage = Usage(holds_numbers=True, unit=column.notation)
    values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    if 2 * counts[counts > 2].sum() < counts.sum():
        return column, usage
    kept = np.sort(np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts > 1), _MOST_VALUES)])
    return column, replace(usage, numbers=tuple(values[kept].tolist()), counts=tuple(counts[kept].tolist()))


def _of_texts(name: str, rows: Rows, role: Role) -> tuple[Column, Usage]:
    """Times and identifiers are never complete: tomorrow brings new ones."""
    counts, spellings = _counted_texts(name, rows)
    recurring = sorted((text for text in counts if counts[text] > 1), key=lambda text: (-counts[text], text))
    fits = np.cumsum([len(text) for text in recurring]) <= _MOST_CHARACTERS
    categories = recurring[: min(int(fits.sum()), _MOST_VALUES)]
    known = set(categories)
    others = [text for text in counts if text not in known]
    spelt = sorted((text, category) for text, category in spellings.items() if category in known)
    column = Column(name, "categorical", categories=tuple(categories), spellings=tuple(spelt)).without_secrets()

    holds_numbers = rows.table.is_numeric(name)
    usage = Usage(tuple(counts[text] for text in categories), holds_numbers=holds_numbers)
    if holds_numbers:
        usage = replace(usage, unit=rows.table.units.get(name, ""))
    elif not column.has_secrets:
        formed = _showing_form(counts, len(rows))
        time_format = usual_time_format(list(formed)) if role is Role.TIME and formed else None
        usage = replace(usage, form=usual_form(formed), time_format=time_format)
    speller, others_with_it = _speller(column, usage), np.array(usage.counts, int) - 1
    marks = _marks(categories, others_with_it, usage, speller)
    marks[(others_with_it >= _COMMON * len(rows)) & (marks != Mark.GAP)] = Mark.NONE
    has_few_others = role.is_feature and len(categories) > 0 and len(others) <= len(categories) + _COMMON * len(rows)
    is_complete = has_few_others and np.count_nonzero(_marks(others, 0, usage, speller) == Mark.NONE) <= 1
    usage = replace(usage, marks=tuple(map(Mark, marks)), is_complete=bool(is_complete))
    return replace(column, is_closed=usage.is_complete), usage


def _counted_texts(name: str, rows: Rows) -> tuple[Counter[str], dict[str, str]]:
    """How many rows have each category, and the spellings that differ from their category's name."""
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for whole in rows.chunks():
        chunk = whole.take(np.flatnonzero(~are_strays(whole.numbers(name)))) if rows.table.is_numeric(name) else whole
        positions, names = chunk.categories(name)
        for category, count in zip(names, np.bincount(positions).tolist(), strict=True):
            counts[category] += count
        texts = chunk.text(name).dictionary_encode(null_encoding="encode").dictionary.to_pylist()
        spellings |= {text: category for text, category in zip(texts, names, strict=True) if text and text != category}
    return counts, spellings


def _showing_form(counts: Counter[str], rows: int) -> dict[str, int]:
    """The texts that show a column's form. A common word such as `pending` may stand among dates, as a gap may."""
    filled = {text: count for text, count in counts.items() if not is_gap(text)}
    return {text: count for text, count in filled.items() if count < _COMMON * rows or not text.isalpha()}


def _speller(column: Column, usage: Usage) -> Speller:
    if usage.holds_numbers or column.has_secrets:
        return Speller([], [])
    return Speller(column.categories, usage.counts)


def _marks(texts: Sequence[str], counts: np.ndarray | int, usage: Usage, speller: Speller) -> np.ndarray:
    """`counts` say how many other rows have each text."""
    are_gaps = np.array([is_gap(text) for text in texts], bool)
    are_malformed = np.array([bool(usage.form) and not has_form(text, usage.form) for text in texts], bool)
    if usage.time_format is not None and len(texts):
        are_malformed |= ~are_times(texts, usage.time_format)
    are_misspelt = speller.meant(texts, counts) >= 0
    return np.select([are_gaps, are_malformed, are_misspelt], [Mark.GAP, Mark.MALFORMED, Mark.MISSPELT], Mark.NONE)


def _codes_of_numbers(usage: Usage, numbers: np.ndarray) -> np.ndarray:
    known = np.array([*usage.numbers, np.nan])
    places = np.searchsorted(known[:-1], numbers)
    return np.where(known[places] == numbers, places + 1, 0)


def _marks_of_numbers(column: Column, numbers: np.ndarray) -> np.ndarray:
    is_usual = np.where(np.isnan(numbers), column.has_gaps & ~are_strays(numbers), column.has_infinities)
    return np.select([np.isfinite(numbers), is_usual], [Mark.NONE, Mark.GAP], Mark.MALFORMED)
