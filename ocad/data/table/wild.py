"""Cells such as 1e39 or -9.99e37, which stand for an overflow or a gap and would squeeze all others into a point."""

import logging
from dataclasses import replace

import numpy as np

from ocad.encoding import Column, Encoder
from ocad.errors import listing
from ocad.tables import Rows
from ocad.tables.roles import SAMPLE_ROWS

_LEAP = 1e6
_MOST_WILD = 0.1  # of the values
_FEWEST_TAME = 10
_LEAST_WILD = 9e8  # or any real value would be wild beside rounding noise
_MOST_WILD_VALUES = 10  # more different ones are measurements

log = logging.getLogger(__name__)


def tamed(encoder: Encoder, fitting: Rows, normal: Rows) -> Encoder:
    """With ranges that leave out the `fitting` rows' wild cells. Those in all `normal` rows are named in a note."""
    sample = normal.spread(SAMPLE_ROWS).whole()
    reaches = {each: _reach(sample.numbers(each.name), each) for each in encoder.columns if each.kind == "numeric"}
    cells: dict[Column, list[str]] = {}
    for chunk in normal.chunks():
        for column, reach in reaches.items():
            numbers = chunk.numbers(column.name)
            for row in np.flatnonzero(np.isfinite(numbers) & (_distances(numbers, column) > reach)):
                cells.setdefault(column, []).append(f"{numbers[row]:.3g} in data row {chunk.lines[row]}")
    columns = {column: column for column in encoder.columns}
    for column, named in cells.items():
        log.warning(
            "%s, column %s: %s lie a million times further out than any other value, and are left out of its range.",
            *(normal.table.source, column.name, listing(named, most=5)),
        )
        numbers = np.concatenate([chunk.numbers(column.name) for chunk in fitting.chunks()])
        tame = numbers[_distances(numbers, column) <= reaches[column]]
        columns[column] = replace(column, low=float(tame.min()), high=float(tame.max()))
    return replace(encoder, columns=tuple(columns.values()))


def _distances(numbers: np.ndarray, column: Column) -> np.ndarray:
    """From the median, halved so that none overflows."""
    return np.abs(numbers / 2 - column.fill / 2)


def _reach(numbers: np.ndarray, column: Column) -> float:
    """The distance beyond which a value is wild: a leap beyond the last of the unbroken run of values."""
    distances = np.sort(_distances(numbers[np.isfinite(numbers)], column))
    first = max(int((1 - _MOST_WILD) * len(distances)), int(np.count_nonzero(distances == 0)) + _FEWEST_TAME) - 1
    outer = distances[first:]
    if not len(outer):
        return np.inf
    is_last = np.r_[outer[1:] / _LEAP > outer[:-1], True]
    reach = max(float(outer[is_last.argmax()]) * _LEAP, _LEAST_WILD / 2)
    return reach if len(np.unique(distances[distances > reach])) <= _MOST_WILD_VALUES else np.inf
