"""Learn the columns' ranges and categories from normal rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from ocad.encoding.column import Column, port_range
from ocad.errors import InputError
from ocad.tables import Role, Rows

MAX_CATEGORIES = 5_000
_MEDIAN_ROWS = 20_000
_RARELY_NEW = 0.001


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
