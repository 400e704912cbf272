"""What is known of one feature column, its range or its categories, and how that is learnt from normal rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from ocad.errors import InputError
from ocad.features.digests import Digests, is_digest
from ocad.masking import has_mask, mask, masked
from ocad.tables import Role, Rows
from ocad.tables.cells import category_name, is_gap, meaning, number_text
from ocad.tables.numbers import looks_numeric
from ocad.tables.units import BOOLEAN

UNSEEN = -1
MAX_CATEGORIES = 5_000
_MEDIAN_ROWS = 20_000
_RARELY_NEW = 0.001


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["numeric", "binary", "categorical", "port"]
    low: float = 0.0
    high: float = 1.0
    fill: float = 0.0
    """The median, which stands in for a gap or an infinity."""
    has_gaps: bool = False
    has_infinities: bool = False
    categories: tuple[str, ...] = ()
    unit: str = ""
    is_logarithmic: bool = False
    """Whether it is scaled by log(1 + x), as the counts and totals of windows are."""
    spellings: tuple[tuple[str, str], ...] = ()
    """How the fitting rows wrote categories, where that is not their name: `007` beside `7`.

    A category with a secret in it is known by the masks of its whole texts, whatever part of it counts as secret.
    """
    is_closed: bool = False
    """Whether the fitting rows seem to have shown all its categories, so that a new one is news."""
    stand_in: int | None = None
    """The category that a network sees in place of a new one, if another feature judges how new it is."""

    def without_secrets(self) -> Self:
        """It gives every cell the same code."""
        shown = {category: masked(category, self.name) for category in self.categories}
        secret = [category for category in self.categories if shown[category] != category]
        if not secret:
            return self
        plain = [(text, category) for text, category in self.spellings if shown[category] == category]
        texts = {meaning(category_name(text)): each for text, each in self.spellings if shown[each] != each}
        texts |= {meaning(category): category for category in secret} | {category: category for category in secret}
        hidden = [(mask(text), shown[category]) for text, category in texts.items()]
        return replace(self, categories=tuple(shown.values()), spellings=(*plain, *hidden))

    @cached_property
    def halves(self) -> tuple[float, float]:
        """Of the range's low end and of its width, on its scale."""
        low, high = self.low, self.high
        if self.is_logarithmic:
            low, high = float(signed_log(low)), float(signed_log(high))
        return low / 2, (high / 2 - low / 2) or 0.5

    @property
    def notation(self) -> str:
        """The unit to read its cells with."""
        return self.unit or (BOOLEAN if self.kind == "binary" else "")

    @property
    def is_scalar(self) -> bool:
        return self.kind in ("numeric", "binary")

    @property
    def unseen_distance(self) -> float:
        """How many ranges out a new category counts as lying."""
        return 2.0 if self.is_closed else 1.0

    @property
    def may_be_absent(self) -> bool:
        return self.has_gaps or any(map(is_gap, self.categories))

    @cached_property
    def has_only_words(self) -> bool:
        are_words = not self.has_secrets and not any(looks_numeric(meaning(name)) for name in self.categories)
        return self.kind == "categorical" and bool(self.categories) and are_words

    @cached_property
    def has_secrets(self) -> bool:
        return any(has_mask(name) or is_digest(name) for name in self.categories)

    @cached_property
    def _digests(self) -> Digests:
        return Digests([*self.categories, *(text for text, _ in self.spellings)])

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {category: code for code, category in enumerate(self.categories)}

    @cached_property
    def _by_meaning(self) -> dict[str, int]:
        spelt = {meaning(category_name(text)): self._codes[category] for text, category in self.spellings}
        return spelt | {meaning(category): code for category, code in self._codes.items()}

    def code(self, category: str) -> int:
        """A gap matches however the fitting rows spelt theirs, and a rare port matches its range."""
        if category in self._codes:
            return self._codes[category]
        if is_gap(category):
            return next((code for known, code in self._codes.items() if is_gap(known)), UNSEEN)
        meant = meaning(category)
        for text in (mask(category), meant, mask(meant)) if self.has_secrets else (meant,):
            if (stored := self._digests.as_stored(text)) in self._by_meaning:
                return self._by_meaning[stored]
        return self._codes.get(self._digests.as_stored(port_range(meant)), UNSEEN) if self.kind == "port" else UNSEEN

    def text(self, value: float) -> str:
        """What a number from `Encoder.read` stands for."""
        return number_text(value) if self.is_scalar else self.categories[int(value)] if value > UNSEEN else ""


def port_range(port: str) -> str:
    """IANA's three ranges (RFC 6335)."""
    if not (port.isascii() and port.isdigit()) or len(port) > 5:
        return port
    return "0-1023" if int(port) < 1024 else "1024-49151" if int(port) < 49152 else "49152-65535"


def signed_log(numbers: Any) -> Any:
    return np.sign(numbers) * np.log1p(np.abs(numbers))


def scalar_columns(rows: Rows, names: Sequence[str], held_out: Sequence[Rows]) -> dict[str, Column]:
    low, high = np.full(len(names), np.inf), np.full(len(names), -np.inf)
    binary, gaps, infinities = np.ones(len(names), bool), np.zeros(len(names), bool), np.zeros(len(names), bool)
    stride, samples = -(-len(rows) // _MEDIAN_ROWS), []
    for part in (rows, *held_out):
        for chunk in part.chunks():
            numbers = np.stack([chunk.numbers(name) for name in names])
            if not np.isfinite(numbers).all():
                gaps |= np.isnan(numbers).any(axis=1)
                infinities |= np.isinf(numbers).any(axis=1)
                numbers[np.isinf(numbers)] = np.nan
            if part is rows:
                low, high = np.fmin(low, np.fmin.reduce(numbers, 1)), np.fmax(high, np.fmax.reduce(numbers, 1))
                binary &= ((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all(axis=1)
                samples.append(numbers[:, ::stride].copy())
    columns = {}
    for index, (name, sample) in enumerate(zip(names, np.hstack(samples), strict=True)):
        column = Column(name, "binary", has_gaps=bool(gaps[index]), has_infinities=bool(infinities[index]))
        column = replace(column, unit=rows.table.units.get(name, ""))
        if not binary[index]:
            column = replace(column, kind="numeric", low=float(low[index]), high=float(high[index]))
        known = np.sort(sample[~np.isnan(sample)])
        is_set_or_absent = column.kind == "binary" and low[index] == 1  # as a log writes its flags
        fill = float(known[len(known) // 2]) if len(known) and not (is_set_or_absent and gaps[index]) else column.low
        columns[name] = replace(column, fill=fill)
    return columns


def categorical_column(rows: Rows, name: str, role: Role, declared: Sequence[str] | None) -> Column:
    if declared is not None:
        return Column(name, "categorical", categories=tuple(declared), is_closed=True)
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for chunk in rows.chunks():
        positions, names = chunk.categories(name)
        for category, count in zip(names, np.bincount(positions).tolist(), strict=True):
            counts[category] += count
        texts = chunk.text(name).dictionary_encode(null_encoding="encode").dictionary.to_pylist()
        spellings |= {text: category for text, category in zip(texts, names, strict=True) if text and text != category}
        if role is Role.CATEGORY and len(counts) > MAX_CATEGORIES:
            raise InputError(
                f"{rows.table.source}, column {name} has over {MAX_CATEGORIES:,} categories, which is the limit.\n"
                "Group its values, or leave it out."
            )
    categories = set(counts)
    if role is Role.PORT:
        # A client's port is drawn at random and means nothing, so only system ports and common ones keep their number.
        common = max(5, len(rows) // 200)
        categories = {p if n >= common or port_range(p) == "0-1023" else port_range(p) for p, n in counts.items()}
    spelt = sorted((text, category) for text, category in spellings.items() if category in categories)
    kind: Literal["port", "categorical"] = "port" if role is Role.PORT else "categorical"
    singles = sum(counts[category] == 1 for category in categories)  # Good and Turing's estimate of new ones to come
    column = Column(name, kind, categories=tuple(sorted(categories)), spellings=tuple(spelt[:MAX_CATEGORIES]))
    return replace(column, is_closed=singles <= _RARELY_NEW * len(rows)).without_secrets()
