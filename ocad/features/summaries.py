"""What a window says about its records. It follows from each column's role, whichever program wrote the log."""

from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.features.digests import Digests, is_digest
from ocad.features.groups import Coded, Groups
from ocad.features.stage import told
from ocad.features.texts import Text
from ocad.features.times import SECOND
from ocad.masking import has_mask, mask, masked
from ocad.tables import Chunk, Role
from ocad.tables.cells import category_name, is_gap, meaning
from ocad.tables.units import BOOLEAN

RECORDS, MEAN_GAP, REGULARITY = "records", "mean gap in seconds", "regularity of gaps"
_SHARE = "share of "
_LEAST_FILLED = 0.01
_COMMON_SHARE = 0.05
_MOST_COMMON = 6
_USUAL_SHARE = 0.01
_NEARLY_UNIQUE = 0.9


@dataclass(frozen=True)
class ColumnSummary:
    """How one column of the records is summed up."""

    column: str
    kind: Literal["amount", "level", "flag", "address", "category", "text"]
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
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        text = Text.from_json(stored["text"]) if stored.get("text") else None
        kept = {key: tuple(_stored(each, stored["column"]) for each in stored[key]) for key in ("common", "usual")}
        return cls(**{**stored, **kept, "text": text})

    @classmethod
    def of(cls, sample: Chunk, column: str, role: Role, unit: str) -> Self | None:
        """None for a column that is nearly empty, or that only numbers the records."""
        summary = cls._by_role(sample, column, role, unit)
        return summary and replace(summary, has_gaps=bool(summary.read(sample).null_count))

    @classmethod
    def _by_role(cls, sample: Chunk, column: str, role: Role, unit: str) -> Self | None:
        if role is Role.NUMBER:
            numbers = sample.numbers(column)
            numbers = numbers[np.isfinite(numbers)]
            if len(numbers) < _LEAST_FILLED * len(sample):
                return None
            if is_flag(numbers):
                return cls(column, "flag", unit or BOOLEAN)
            if not adds_up(numbers):
                return cls(column, "level", unit)
            return cls(column, "amount", unit, is_usually_positive=bool(2 * np.count_nonzero(numbers) > len(sample)))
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
            kept = {name: _stored(spelt[name], column) for name in usual}
            return cls(column, "category", "", tuple(kept[name] for name in common), tuple(kept.values()))
        if role is Role.TEXT:
            return cls(column, "text", text=Text.of(sample, column))
        is_name = role is Role.IDENTIFIER and len(counts) < _NEARLY_UNIQUE * counts.total()
        return cls(column, "address") if role is Role.ADDRESS or is_name else None

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("amount", "level", "flag")

    @property
    def measures(self) -> list[str]:
        """Its features that are no counts or amounts."""
        if self.kind == "level":
            return [f"{statistic} {self.column}" for statistic in ("mean", "lowest", "highest")]
        if self.text:
            return [f"highest entropy of {self.column}", f"mean rarity of {self.column}"]
        return [f"{_SHARE}{self.column}={category}" for category in self.common]

    @property
    def amounts(self) -> list[str]:
        return [f"total {self.column}", f"highest {self.column}"] if self.kind == "amount" else []

    def read(self, chunk: Chunk) -> pa.Array:
        if self.is_numeric:
            return pa.array(chunk.numbers(self.column, unit=self.unit), from_pandas=True)
        return chunk.text(self.column)

    @property
    def functions(self) -> tuple[str, ...]:
        return {"amount": ("sum", "max"), "level": ("mean", "min", "max")}.get(self.kind, ())

    def of_numbers(
        self, values: pa.ChunkedArray, groups: Groups, found: Sequence[np.ndarray]
    ) -> Iterator[tuple[str, np.ndarray]]:
        """`found` has the result of each of its `functions`."""
        name = self.column
        if self.kind == "flag":
            yield f"records with {name}", groups.count(np.nan_to_num(values.to_numpy()) != 0)
        elif self.kind == "amount":
            yield from zip(self.amounts, (np.where(np.isnan(each), 0, each) for each in found), strict=True)
            yield f"records with no {name}", groups.count(~(values.to_numpy() > 0))
        else:
            yield from zip(self.measures, found, strict=True)

    def _places(self, names: pa.Array) -> np.ndarray:
        """Of each among the `usual`, or -1."""
        meant, usual = _meanings(names), pa.array(map(meaning, self.usual), pa.string())
        as_stored = Digests(self.usual).all_as_stored
        places = pc.index_in(as_stored(meant), usual)
        if any(has_mask(name) or is_digest(name) for name in self.usual):
            masks = pa.array(map(mask, meant.to_pylist()), pa.string())
            places = pc.coalesce(places, pc.index_in(as_stored(masks), usual))
        return np.asarray(places.fill_null(-1))

    def of_text(self, cells: Coded, groups: Groups) -> Iterator[tuple[str, np.ndarray | pa.Array]]:
        """Features are NumPy's arrays, and facts are Arrow's."""
        names, filled = cells.names, cells.filled
        yield f"distinct {self.column}", filled.distinct()
        if self.kind in ("address", "text"):
            yield f"most records with one {self.column}", filled.most()
        if self.text:
            lengths, entropies, rarities = self.text.measures(names)
            yield f"highest length of {self.column}", filled.highest(lengths)
            yield from zip(self.measures, (filled.highest(entropies), filled.mean(rarities)), strict=True)
        if self.usual:
            places = self._places(names)
            name, rare = f"records with a rare {self.column}", filled.of(places < 0)
            yield name, rare.records()
            yield told(name).example, names.take(rare.majority())
            for name, category in zip(self.measures, self.common, strict=True):
                yield name, groups.share(filled.of(places == self.usual.index(category)).records())


def _stored(category: str, column: str) -> str:
    """The mask is of all of it, so that a detector's scores do not depend on which part counts as secret."""
    return category if masked(category, column) == category else mask(meaning(category))


def masked_share(feature: str) -> str:
    """A stored feature's name as `measures` gives it. That of a share may have been stored with a secret."""
    column, equals, category = feature.removeprefix(_SHARE).partition("=")
    return f"{_SHARE}{column}={_stored(category, column)}" if equals and feature.startswith(_SHARE) else feature


def summed_up(
    summaries: Sequence[ColumnSummary], records: pa.Table, groups: Groups
) -> Generator[tuple[str, np.ndarray | pa.Array], None, dict[str, Coded]]:
    """Each summary's column in `records` is named by its position. It returns the columns of text, as it coded them."""
    wanted = [(str(at), function) for at, summary in enumerate(summaries) for function in summary.functions]
    found, texts = groups.aggregate(records, wanted), {}
    for at, summary in enumerate(summaries):
        if summary.is_numeric:
            yield from summary.of_numbers(
                records[str(at)], groups, [found[str(at), each] for each in summary.functions]
            )
        else:
            texts[summary.column] = groups.coded(records[str(at)])
            yield from summary.of_text(texts[summary.column], groups)
    return texts


def lack_usual_amounts(summaries: Sequence[ColumnSummary], records: pa.Table) -> np.ndarray:
    is_lacking = np.zeros(len(records), bool)
    for at, summary in enumerate(summaries):
        if summary.is_usually_positive:
            is_lacking |= ~(records[str(at)].to_numpy() > 0)
    return is_lacking


def adds_up(numbers: np.ndarray) -> bool:
    """Whether they look like amounts: never negative, and widely spread."""
    return bool(len(numbers) and numbers.min() >= 0 and numbers.std() >= numbers.mean() / 2)


def is_flag(numbers: np.ndarray) -> bool:
    numbers = numbers[np.isfinite(numbers)]
    return bool(np.isin(numbers, (0, 1)).all() and numbers.any())


def _meanings(names: pa.Array) -> pa.Array:
    """Plain whole numbers, of which a column of ports has thousands, mean themselves."""
    is_other = pc.invert(pc.match_substring_regex(names, r"^[1-9][0-9]*$"))
    meant = pa.array(map(_meaning, names.filter(is_other).to_pylist()), pa.string())
    return pc.replace_with_mask(names, is_other, meant)


@lru_cache(maxsize=1 << 14)
def _meaning(text: str) -> str:
    return meaning(category_name(text))


def rhythm(times: np.ndarray, groups: Groups, is_steady: bool) -> dict[str, np.ndarray]:
    """The gaps between a window's records. Their regularity is 1 for a clock, 0.5 for chance and less for bursts."""
    order = np.argsort(times)
    order = order[np.argsort(groups.of_record[order].astype(np.min_scalar_type(len(groups.sizes))), kind="stable")]
    windows = groups.of_record[order]
    is_inside = windows[1:] == windows[:-1]
    windows, gaps = windows[1:][is_inside], np.diff(times[order])[is_inside] / SECOND
    counts = np.maximum(groups.sizes - 1, 1)
    mean = np.bincount(windows, gaps, len(counts)) / counts
    if is_steady:
        return {MEAN_GAP: np.where(groups.sizes > 1, mean, np.nan)}
    deviation = np.sqrt(np.bincount(windows, (gaps - mean[windows]) ** 2, len(counts)) / counts)
    # Two gaps that happen to be alike show little, so a few count for less.
    regularity = mean / np.maximum(mean + deviation, 1 / SECOND) * (1 - 1 / counts)
    return {REGULARITY: regularity}
