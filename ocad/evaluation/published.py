"""Figures from other papers, as a file gives them, to be ranked beside one's own."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path

import pyarrow as pa

from ocad.errors import InputError, listing, quoted
from ocad.tables import Chunk, ReadOptions, find_files, read_chunks
from ocad.tables.names import loosely, match_names
from ocad.tables.numbers import looks_numeric

_SHARES = re.compile(r"(\w+_)?(aupr|auroc|aupr_trapezoid|f1|f1_at_k|recall|precision|accuracy|fpr)")


@dataclass(frozen=True, eq=False)
class Figure:
    method: str
    data: str
    value: float
    deviation: float = math.nan
    source: str = ""

    def is_of(self, table: str) -> bool:
        return _plain(self.data) == _plain(table)


def _plain(table: str) -> str:
    """Papers leave out the number that ADBench puts before a table's name, and spell the rest at will."""
    return loosely(re.sub(r"^\d+_", "", table))


def read_published(path: Path, metric: str, is_metric_chosen: bool) -> list[Figure]:
    """From a row for each method and data set, or from a paper's table of data sets by methods.

    The second form does not say what it measures, so it is taken only for a metric that the user has named.
    """
    if not (chunks := list(read_chunks(find_files(str(path)), ReadOptions(header=True)))):
        raise InputError(f"{path} has no figures.")
    rows = Chunk.joined(chunks)
    if match_names(["method"], rows.names):
        figures = list(_from_rows(rows, metric))
    elif is_metric_chosen:
        figures = list(_from_columns(rows))
    else:
        raise InputError(
            f"{path} has no column method, so each column after the first is taken for one.\n"
            "Say which metric its figures are, as in metric=auroc."
        )
    figures = [each for each in figures if not math.isnan(each.value)]
    _check(figures, path, metric)
    return figures


def _from_rows(rows: Chunk, metric: str) -> Iterator[Figure]:
    found = match_names(["method", "data", metric, f"{metric}_std", "source"], rows.names)
    if missing := [name for name in ("data", metric) if name not in found]:
        raise InputError(
            f"{rows.source} has no column {missing[0]}. Its columns are {listing(rows.names)}.\n"
            "It needs method, data and the metric to rank by, which metric= chooses."
        )
    methods, tables = (_texts(rows, found[name]) for name in ("method", "data"))
    sources = _texts(rows, found["source"]) if "source" in found else [""] * len(rows)
    values, deviations = _figures(rows, found[metric])
    if f"{metric}_std" in found:
        deviations, _ = _figures(rows, found[f"{metric}_std"])
    yield from map(Figure, methods, tables, values, deviations, sources)


def _from_columns(rows: Chunk) -> Iterator[Figure]:
    tables = _texts(rows, rows.names[0])
    for method in rows.names[1:]:
        if looks_numeric(method):
            raise InputError(f"{rows.source} has a figure in its header. Name every column there, the first one too.")
        yield from map(Figure, repeat(method), tables, *_figures(rows, method))


def _figures(rows: Chunk, name: str) -> tuple[list[float], list[float]]:
    """A column's values, and any deviations that follow them after a ±. What is missing is NaN."""
    cells = [cell.partition("±") for cell in rows.text(name).fill_null("").to_pylist()]

    def numbers(part: int) -> list[float]:
        texts = replace(rows, batch=pa.record_batch({name: pa.array([cell[part] for cell in cells], pa.string())}))
        return list(texts.numbers(name, advice="Leave the cell of a missing figure empty.").tolist())

    return numbers(0), numbers(2)


def _texts(rows: Chunk, name: str) -> list[str]:
    positions, texts = rows.categories(name)
    return [texts[position] for position in positions]


def _check(figures: list[Figure], path: Path, metric: str) -> None:
    if not figures:
        raise InputError(f"{path} has no figures.")
    listed = set()
    for figure in figures:
        which = f"{quoted(figure.method)} on {quoted(figure.data)}"
        if not figure.method or not figure.data:
            raise InputError(f"{path} has a figure without its method or its data set: {which}.")
        if math.isinf(figure.value) or (_SHARES.fullmatch(metric) and not 0 <= figure.value <= 1):
            raise InputError(f"{path}: {metric} is {figure.value:g} for {which}. Give it from 0 to 1, not in percent.")
        if (figure.method, _plain(figure.data)) in listed:
            raise InputError(f"{path} has {which} twice. Give each source's method a name of its own.")
        listed.add((figure.method, _plain(figure.data)))
