"""What a window says about each column of its records. It follows from the column's role, whichever program wrote it.

`STATISTICS` lists the features.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.features.digests import Digests, is_digest
from ocad.features.feature import Feature, Kind
from ocad.features.quantities import adds_up, is_flag
from ocad.features.texts import Text, TextMeasures
from ocad.features.windows.groups import Coded, Frequencies, Groups
from ocad.masking import has_mask, mask, masked
from ocad.tables import Chunk, Role, Rows
from ocad.tables.cells import is_gap, meaning, meanings
from ocad.tables.units import BOOLEAN

_LEAST_FILLED = 0.01
_COMMON_SHARE = 0.05
_MOST_COMMON = 6
_USUAL_SHARE = 0.01
_NEARLY_UNIQUE = 0.9


class Statistic(NamedTuple):
    """A feature that each window has of a column."""

    prefix: str
    """Its name is this, and then the column's."""
    kind: Kind
    formula: "str | Callable[[ColumnCells], np.ndarray]"
    """It gives a number for each window. A text names one of Arrow's aggregations, which all run in one pass."""
    example: "Callable[[ColumnCells], pa.Array] | None" = None
    """It gives a text for each window, which a reason shows beside the number."""
    suffix: str = ""

    def name(self, column: str) -> str:
        return f"{self.prefix} {column}{self.suffix}"


MEAN = Statistic("mean", Kind.LEVEL, "mean")
LOWEST = Statistic("lowest", Kind.LEVEL, "min")
HIGHEST = Statistic("highest", Kind.LEVEL, "max")
_DISTINCT = Statistic("distinct", Kind.COUNT, lambda cells: cells.frequencies.distinct())
_MOST_ALIKE = Statistic("most records with one", Kind.COUNT, lambda cells: cells.frequencies.most())
_RARE = Statistic(
    "records with a rare",
    Kind.COUNT,
    lambda cells: cells.rare.records(),
    example=lambda cells: cells.coded.names.take(cells.rare.majority()),
)
STATISTICS = {
    "flag": [Statistic("records with", Kind.COUNT, lambda cells: cells.groups.count(np.abs(cells.numbers) > 0))],
    "amount": [
        Statistic("total", Kind.AMOUNT, "sum"),
        Statistic("highest", Kind.AMOUNT, "max"),
        Statistic("records with no", Kind.COUNT, lambda cells: cells.groups.count(~(cells.numbers > 0))),
    ],
    "level": [MEAN, LOWEST, HIGHEST],
    "category": [_DISTINCT],
    "address": [_DISTINCT, _MOST_ALIKE],
    "text": [
        _DISTINCT,
        _MOST_ALIKE,
        Statistic("highest length of", Kind.COUNT, lambda cells: cells.frequencies.highest(cells.texts.length)),
        Statistic("highest entropy of", Kind.STATISTIC, lambda cells: cells.frequencies.highest(cells.texts.entropy)),
        Statistic("mean rarity of", Kind.STATISTIC, lambda cells: cells.frequencies.mean(cells.texts.rarity)),
    ],
    "message": [
        _DISTINCT,
        _MOST_ALIKE,
        Statistic("distinct kinds of", Kind.COUNT, lambda cells: cells.categories.filled.distinct()),
    ],
}
"""For each kind of column. One with usual categories also has a count of the rare ones, and the common ones' shares."""


@dataclass(frozen=True)
class ColumnSummary:
    """How one column of the records is summed up."""

    column: str
    kind: Literal["amount", "level", "flag", "address", "category", "text", "message"]
    """An amount, such as bytes, adds up. A level, such as a temperature, does not."""
    unit: str = ""
    common: tuple[str, ...] = ()
    """The categories whose shares are features."""
    usual: tuple[str, ...] = ()
    """Those and all others that are not rare. One with a secret in it stands in both as a mask."""
    has_gaps: bool = True
    is_usually_positive: bool = False
    text: Text | None = None

    @classmethod
    def fit(cls, normal: Rows, sample: Chunk, column: str, role: Role) -> Self | None:
        """None for a column that is nearly empty, or that only numbers the records."""
        if role is Role.NUMBER:
            summary = cls._of_numbers(sample, column, normal.table.units.get(column, ""))
        else:
            summary = cls._of_texts(normal, sample, column, role)
        return summary and replace(summary, has_gaps=bool(summary.read(sample).null_count))

    @classmethod
    def _of_numbers(cls, sample: Chunk, column: str, unit: str) -> Self | None:
        numbers = sample.numbers(column)
        numbers = numbers[np.isfinite(numbers)]
        if len(numbers) < _LEAST_FILLED * len(sample):
            return None
        if is_flag(numbers):
            return cls(column, "flag", unit or BOOLEAN)
        if not adds_up(numbers):
            return cls(column, "level", unit)
        return cls(column, "amount", unit, is_usually_positive=bool(2 * np.count_nonzero(numbers) > len(sample)))

    @classmethod
    def _of_texts(cls, normal: Rows, sample: Chunk, column: str, role: Role) -> Self | None:
        positions, names = sample.categories(column)
        counts: Counter[str] = Counter()
        for name, count in zip(names, np.bincount(positions).tolist(), strict=True):
            if not is_gap(name):
                counts[meaning(name)] += count
        if counts.total() < _LEAST_FILLED * len(sample):
            return None
        if role in (Role.CATEGORY, Role.PORT):
            spelt = {meaning(name): name for name in names}
            usual = sorted(name for name, count in counts.items() if count >= _USUAL_SHARE * len(sample))
            if 2 * sum(counts[name] for name in usual) < counts.total():  # as a client's ports, where none is usual
                usual = []
            common = [name for name in usual if counts[name] >= _COMMON_SHARE * len(sample)]
            common = sorted(sorted(common, key=counts.__getitem__)[-_MOST_COMMON:])
            kept = {name: safe_to_store(spelt[name], column) for name in usual}
            return cls(column, "category", "", tuple(kept[name] for name in common), tuple(kept.values()))
        if role is Role.TEXT:
            text = Text.fit(normal, sample, column)
            return cls(column, "message" if text.is_message else "text", text=text)
        is_name = role is Role.IDENTIFIER and len(counts) < _NEARLY_UNIQUE * counts.total()
        return cls(column, "address") if role is Role.ADDRESS or is_name else None

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("amount", "level", "flag")

    @property
    def statistics(self) -> list[Statistic]:
        shares = [Statistic("share of", Kind.SHARE, partial(_share, each), suffix=f"={each}") for each in self.common]
        return [*STATISTICS[self.kind], _RARE, *shares] if self.usual else STATISTICS[self.kind]

    @property
    def features(self) -> list[Feature]:
        units = {Kind.LEVEL: self.unit, Kind.AMOUNT: self.unit}
        return [
            Feature(each.name(self.column), self.column, each.kind, units.get(each.kind, ""))
            for each in self.statistics
        ]

    def read(self, chunk: Chunk) -> pa.Array:
        if self.is_numeric:
            return pa.array(chunk.numbers(self.column, unit=self.unit), from_pandas=True)
        return chunk.text(self.column)


@dataclass(frozen=True)
class ColumnCells:
    """One column of the records of some whole windows. A statistic's formula takes what it needs of them."""

    summary: ColumnSummary
    values: pa.ChunkedArray
    groups: Groups
    """Which window each record is in."""

    @cached_property
    def numbers(self) -> np.ndarray:
        """For each record, with NaN for a gap."""
        return np.asarray(self.values.to_numpy())

    @cached_property
    def coded(self) -> Coded:
        return self.groups.coded(self.values)

    @cached_property
    def categories(self) -> Coded:
        """The texts' kinds, if they have some, and else the texts."""
        if not (self.summary.text and self.summary.text.kinds):
            return self.coded
        kinds = self.summary.text.kinds.of(self.coded.names).dictionary_decode()
        return self.groups.coded(pa.chunked_array([kinds.take(self.coded.codes)]))

    @property
    def frequencies(self) -> Frequencies:
        """How often each window has each of the texts, gaps aside."""
        return self.coded.filled

    @cached_property
    def texts(self) -> TextMeasures:
        assert self.summary.text
        return self.summary.text.measures(self.coded.names)

    @cached_property
    def rare(self) -> Frequencies:
        return self.frequencies.of(self.places < 0)

    @cached_property
    def places(self) -> np.ndarray:
        """Of each text among the usual categories, or -1."""
        stored, meant = self.summary.usual, meanings(self.coded.names)
        usual, as_stored = pa.array(map(meaning, stored), pa.string()), Digests(stored).all_as_stored
        places = pc.index_in(as_stored(meant), usual)
        if any(has_mask(name) or is_digest(name) for name in stored):
            masks = pa.array(map(mask, meant.to_pylist()), pa.string())
            places = pc.coalesce(places, pc.index_in(as_stored(masks), usual))
        return np.asarray(places.fill_null(-1))


def _share(category: str, cells: ColumnCells) -> np.ndarray:
    is_that = cells.places == cells.summary.usual.index(category)
    return cells.groups.share(cells.frequencies.of(is_that).records())


class Summed(NamedTuple):
    """One feature of some windows, with the facts of these names."""

    name: str
    values: np.ndarray
    example: pa.Array | None = None
    before: pa.Array | None = None


def summed_up(columns: Sequence[ColumnCells], groups: Groups) -> Iterator[Summed]:
    wanted = [(str(at), cells, each) for at, cells in enumerate(columns) for each in cells.summary.statistics]
    aggregated = groups.aggregate(
        {str(at): cells.values for at, cells in enumerate(columns)},
        [(key, each.formula) for key, _, each in wanted if isinstance(each.formula, str)],
    )
    for key, cells, each in wanted:
        values = aggregated[key, each.formula] if isinstance(each.formula, str) else each.formula(cells)
        if each.kind is Kind.AMOUNT:  # a window with only gaps has none of it
            values = np.where(np.isnan(values), 0, values)
        yield Summed(each.name(cells.summary.column), values, each.example(cells) if each.example else None)


def safe_to_store(category: str, column: str) -> str:
    """One with a secret is masked whole, so that a detector's scores do not depend on which part counts as secret."""
    return category if masked(category, column) == category else mask(meaning(category))
