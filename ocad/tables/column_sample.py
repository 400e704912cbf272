"""Whether a column holds numbers, and in what unit."""

import logging
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.errors import listing, quoted
from ocad.tables.cells import as_text, holds_text, parse_numbers
from ocad.tables.chunk import Chunk, Role
from ocad.tables.names import are_flags
from ocad.tables.numbers import count_units
from ocad.tables.options import Conventions
from ocad.tables.units import meanings

_FEW_VALUES, _FEW_WORDS = 20, 5
_ALSO_IN_LABELS = ("A", "B", "d")  # as in a seat's number, or in 3D

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ColumnSample:
    """Some of its cells. `chunk` says where they are from, and what its format declares."""

    name: str
    column: pa.Array
    chunk: Chunk
    conventions: Conventions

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
        if is_ambiguous and not len(others):  # 250m beside 2 is Kubernetes' quarter
            others = np.flatnonzero(np.abs(parse_numbers(cells, self.chunk.decimal)[0]) > 0)
        if len(others) and not self.are_few:
            other = quoted(str(cells[int(others[0])]), column=self.name)
            log.warning(
                "%s, column %s mixes numbers in %s with %s, so it is text. Convert it to one unit to use it.",
                *(self.chunk.source, self.name, unit, other),
            )
        return "" if len(others) else unit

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
