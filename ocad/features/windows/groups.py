"""Counting records by the window that they are in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.features.history import hashes
from ocad.tables.cells import are_gaps

SKETCHED = 4096
"""How many of a window's values its sketch has. From more, their number over several windows is an estimate."""
_FEWEST_FOR_SHARES = 5


@dataclass(frozen=True)
class Groups:
    """Which window each record is in."""

    of_record: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, windows: np.ndarray, entities: pa.ChunkedArray) -> tuple[Self, np.ndarray, pa.Array]:
        """From each record's window of time and entity. It also gives those of each group, sorted by both."""
        entity_codes, names = _coded_in_order(entities.combine_chunks())
        distinct_windows, window_codes = np.unique(windows, return_inverse=True)
        pair_codes = window_codes * len(names) + entity_codes
        pairs, of_record, sizes = np.unique(pair_codes, return_inverse=True, return_counts=True)
        window_of_group, entity_of_group = np.divmod(pairs, len(names))
        return cls(of_record, sizes), distinct_windows[window_of_group], names.take(entity_of_group)

    def places(self, records: pa.Table, sources: list[str]) -> pa.Array:
        """The fact of that name."""
        table = records.select(["source", "line"]).append_column("window", pa.array(self.of_record))
        found = table.group_by(["window", "source"], use_threads=False).aggregate([("line", "min"), ("line", "max")])
        (found,) = found.sort_by([("window", "ascending"), ("source", "ascending")]).combine_chunks().to_batches()
        parts = [pa.array(sources).take(found["source"]), found["line_min"], found["line_max"]]
        offsets = np.searchsorted(found["window"].to_numpy(), np.arange(len(self.sizes) + 1)).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(parts, ["source", "first", "last"]))

    def aggregate(
        self, columns: Mapping[str, pa.ChunkedArray], wanted: Sequence[tuple[str, str]]
    ) -> dict[tuple[str, str], np.ndarray]:
        """For each column and function of Arrow's, its value in each window. That is NaN where all are gaps."""
        table = pa.table({**columns, "window": self.of_record})
        found = table.group_by("window", use_threads=False).aggregate(list(wanted)).sort_by("window")
        return {pair: found["_".join(pair)].to_numpy().astype(float) for pair in wanted}

    def gaps(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The window and the length of each gap between two records that follow each other in one."""
        order = np.argsort(times)
        order = order[np.argsort(self.of_record[order].astype(np.min_scalar_type(len(self.sizes))), kind="stable")]
        windows = self.of_record[order]
        is_inside = windows[1:] == windows[:-1]
        return windows[1:][is_inside], np.diff(times[order])[is_inside]

    def earliest(self, times: np.ndarray, codes: np.ndarray, windows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """For each of these windows, its first record whose code is the wanted one. The pairs must ascend."""
        kinds = int(codes.max()) + 1
        keys = self.of_record * kinds + codes
        records = np.flatnonzero(np.isin(keys, windows * kinds + wanted))
        records = records[np.argsort(times[records], kind="stable")]
        return np.asarray(records[np.unique(keys[records], return_index=True)[1]])

    def count(self, is_counted: np.ndarray) -> np.ndarray:
        return np.bincount(self.of_record[is_counted], minlength=len(self.sizes))

    def highest(self, records: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, pa.Array]:
        """Each window's highest value among these records, or 0, and the last record that has it."""
        highest, holders, windows = np.zeros(len(self.sizes)), np.full(len(self.sizes), -1), self.of_record[records]
        np.maximum.at(highest, windows, values)
        is_highest = values == highest[windows]
        holders[windows[is_highest]] = records[is_highest]
        return highest, pa.array(holders, mask=holders < 0)

    def share(self, counts: np.ndarray) -> np.ndarray:
        """A gap where the records are so few that one of them would swing it, and make every quiet window odd."""
        return np.where(self.sizes >= _FEWEST_FOR_SHARES, counts / self.sizes, np.nan)

    def coded(self, cells: pa.ChunkedArray) -> "Coded":
        coded = cells.combine_chunks().dictionary_encode(null_encoding="encode")
        codes, names = _coded_in_order(pc.utf8_trim_whitespace(coded.dictionary.fill_null("")))
        codes = codes[coded.indices.to_numpy()]
        return Coded(codes, names, self._frequencies(codes, len(names)).of(~are_gaps(names)))

    def _frequencies(self, codes: np.ndarray, kinds: int) -> "Frequencies":
        keys = self.of_record * kinds + codes
        if len(self.sizes) * kinds <= 2 * len(keys):  # counting is then faster than sorting
            counts = np.bincount(keys)
            pairs = np.flatnonzero(counts)
            counts = counts[pairs]
        else:
            pairs, counts = np.unique(keys, return_counts=True)
        return Frequencies(len(self.sizes), pairs // kinds, pairs % kinds, counts)


def _coded_in_order(texts: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each one's position among the distinct ones. Those are sorted, so that nothing depends on which came first."""
    coded = texts.dictionary_encode()
    order = pc.sort_indices(coded.dictionary).to_numpy()
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order))
    return places[coded.indices.to_numpy()], coded.dictionary.take(order)


@dataclass(frozen=True)
class Frequencies:
    """For each code that a window has, how many of its records have it."""

    size: int
    windows: np.ndarray
    codes: np.ndarray
    counts: np.ndarray

    def of(self, is_wanted: np.ndarray) -> "Frequencies":
        """Only of the codes that are wanted."""
        kept = is_wanted[self.codes]
        return Frequencies(self.size, self.windows[kept], self.codes[kept], self.counts[kept])

    def distinct(self) -> np.ndarray:
        return np.bincount(self.windows, minlength=self.size)

    def records(self) -> np.ndarray:
        return np.bincount(self.windows, self.counts, self.size)

    def most(self) -> np.ndarray:
        most = np.zeros(self.size, int)
        np.maximum.at(most, self.windows, self.counts)
        return most

    def highest(self, values: np.ndarray) -> np.ndarray:
        """Of values for each code, which are not negative."""
        highest = np.zeros(self.size)
        np.maximum.at(highest, self.windows, values[self.codes])
        return highest

    def mean(self, values: np.ndarray) -> np.ndarray:
        sums = np.bincount(self.windows, values[self.codes] * self.counts, self.size)
        return (sums / self.records().clip(1)).round(6)

    def commonest(self) -> pa.Array:
        """Each window's code that most of these records have."""
        is_most, found = self.counts == self.most()[self.windows], np.full(self.size, -1)
        found[self.windows[is_most]] = self.codes[is_most]
        return pa.array(found, mask=found < 0)

    def majority(self) -> pa.Array:
        """Each window's code that over half of these records have, if there is one."""
        has_most, found = 2 * self.counts > self.records()[self.windows], np.full(self.size, -1)
        found[self.windows[has_most]] = self.codes[has_most]
        return pa.array(found, mask=found < 0)


@dataclass(frozen=True)
class Coded:
    """A column of text: each record's position among the `names`, and each window's count of those but gaps."""

    codes: np.ndarray
    names: pa.Array
    filled: Frequencies

    @cached_property
    def hashes(self) -> np.ndarray:
        """Of the `names`."""
        return hashes(self.names)

    def sketches(self) -> pa.Array:
        """For each window, the lowest of its values' hashes, in 32 bits."""
        windows = self.filled.windows
        in_order = np.sort(windows << 32 | (self.hashes >> np.uint64(32)).astype(np.int64)[self.filled.codes])
        is_kept = np.arange(len(windows)) - np.searchsorted(windows, windows) < SKETCHED
        offsets = np.searchsorted(windows[is_kept], np.arange(self.filled.size + 1)).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, in_order[is_kept].astype(np.uint32))
