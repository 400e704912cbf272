"""What a stage remembers of each entity, in bounded memory, and with no step of Python for each."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.tables import Chunk

MOST_KEYS = 1 << 20
MOST_NUMBERS = 1 << 23
MOST_BYTES = 1 << 28
MIXER = np.uint64(0x9E3779B97F4A7C15)

log = logging.getLogger(__name__)


def joined_names(columns: Sequence[pa.Array], count: int) -> pa.Array:
    """One text for the cells that make an entity. Spaces around a cell do not count."""
    cells = [pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null("")) for column in columns]
    return pc.binary_join_element_wise(*cells, "\0") if cells else pa.repeat("", count)


def owners_of(rows: Chunk, entity: Sequence[str]) -> pa.Array:
    return joined_names([rows.text(column) for column in entity], len(rows))


def hashes(texts: pa.Array) -> np.ndarray:
    """64 bits for each, which are the same in every process."""
    from pandas.util import hash_array

    coded = texts.dictionary_encode()
    distinct = hash_array(coded.dictionary.to_numpy(zero_copy_only=False), categorize=False)
    return np.asarray(distinct[coded.indices.to_numpy()])


def mixed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One hash for each pair of them."""
    return np.asarray(first * MIXER + second)


class Sequences:
    """Rows grouped by a key, in the order in which they came. Its arrays are in that grouped order."""

    def __init__(self, keys: np.ndarray) -> None:
        order = np.argsort(keys)
        ordered = keys[order]
        is_first = np.ones(len(keys), bool)
        is_first[1:] = ordered[1:] != ordered[:-1]
        self.firsts = np.flatnonzero(is_first)
        self.lasts = np.flatnonzero(np.roll(is_first, -1))
        self.keys, self.of_row = ordered[self.firsts], is_first.cumsum() - 1
        self.order = np.sort(self.of_row << 32 | order) & 0xFFFFFFFF  # several times faster than a stable sort

    def sums(self, numbers: np.ndarray) -> np.ndarray:
        """Of whole numbers, from each sequence's start up to each row."""
        sums = numbers.cumsum()
        return np.asarray(sums - (sums - numbers)[self.firsts][self.of_row])

    def previous(self, values: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """Each row's predecessor's value. For a sequence's first row, that is in `earlier`."""
        shifted = np.roll(values, 1, axis=0)
        shifted[self.firsts] = earlier
        return shifted

    def ungrouped(self, values: np.ndarray) -> np.ndarray:
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored


@dataclass
class Memory:
    """An array like `blank` for each key. Past its limit, it forgets the keys that have been silent longest."""

    blank: np.ndarray
    keys: np.ndarray
    """In ascending order, as must be those that it is given."""
    values: np.ndarray
    stamps: np.ndarray
    """For each key, the number of the last put."""
    puts: int = 0

    @classmethod
    def empty(cls, blank: np.ndarray) -> Self:
        return cls(blank, np.empty(0, np.uint64), np.empty((0, *blank.shape), blank.dtype), np.empty(0, np.int64))

    @property
    def _limit(self) -> int:
        return min(MOST_KEYS, MOST_NUMBERS // max(self.blank.size, 1))

    def _find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = np.searchsorted(self.keys, keys)
        is_known = places < len(self.keys)
        is_known[is_known] = self.keys[places[is_known]] == keys[is_known]
        return places, is_known

    def get(self, keys: np.ndarray) -> np.ndarray:
        places, is_known = self._find(keys)
        values = np.full((len(keys), *self.blank.shape), self.blank)
        values[is_known] = self.values[places[is_known]]
        return values

    def put(self, keys: np.ndarray, values: np.ndarray) -> None:
        places, is_known = self._find(keys)
        self.puts += 1
        self.values[places[is_known]], self.stamps[places[is_known]] = values[is_known], self.puts
        if not is_known.all():
            places = places[~is_known]
            self.keys = np.insert(self.keys, places, keys[~is_known])
            self.values = np.insert(self.values, places, values[~is_known], axis=0)
            self.stamps = np.insert(self.stamps, places, self.puts)
        if len(self.keys) > self._limit:
            self.forget_longest_silent(self._limit)

    def forget_longest_silent(self, limit: int) -> None:
        log.warning("There are more entities or peers than ocad can remember, so it forgets the longest silent.")
        self.keep(np.sort(np.argsort(self.stamps, kind="stable")[-limit * 3 // 4 :]))

    def keep(self, which: np.ndarray) -> None:
        self.keys, self.values, self.stamps = self.keys[which], self.values[which], self.stamps[which]


@dataclass
class Roster:
    """Arrays with a row for each entity, which a loop changes in place. Past its limit, it forgets some."""

    places: Memory = field(default_factory=lambda: Memory.empty(np.array(-1)))
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """They may have room for further entities."""

    def find(self, rows: Sequences) -> np.ndarray:
        return rows.ungrouped(self.places.get(rows.keys)[rows.of_row])

    def positions(self, rows: Sequences, starting: Callable[[np.ndarray], dict[str, np.ndarray]]) -> np.ndarray:
        """Of each row's entity. `starting` gives the arrays of the new ones, from the first row of each."""
        self._make_room(len(rows.keys))
        places, count = self.places.get(rows.keys), len(self.places.keys)
        is_new = places < 0
        if is_new.any():
            end = count + int(is_new.sum())
            places[is_new] = np.arange(count, end)
            for name, new in starting(rows.order[rows.firsts[is_new]]).items():
                array = self.arrays.get(name, new[:0])
                if len(array) < end:
                    array = np.concatenate(
                        [array, np.zeros((end + count // 4 - len(array), *new.shape[1:]), new.dtype)]
                    )
                array[count:end], self.arrays[name] = new, array
        self.places.put(rows.keys, places)
        return rows.ungrouped(places[rows.of_row])

    def _make_room(self, coming: int) -> None:
        size = sum(array[:1].nbytes for array in self.arrays.values())
        limit = min(MOST_BYTES // max(size, 1), MOST_KEYS - coming)
        if len(self.places.keys) > limit:
            self.places.forget_longest_silent(limit)
            self.arrays = {name: array[self.places.values] for name, array in self.arrays.items()}
            self.places.values = np.arange(len(self.places.keys))


class Past:
    """For the rows of one chunk, what their entities' earlier rows held. `memories` carries that from chunk to chunk.

    Values are (rows, columns), in the chunk's order.
    """

    def __init__(self, memories: dict[str, Memory], owners: pa.Array) -> None:
        self._memories, self.rows = memories, Sequences(hashes(owners))

    def _memory(self, name: str, blank: np.ndarray) -> Memory:
        return self._memories.setdefault(name, Memory.empty(blank))

    def before(self, name: str, values: np.ndarray, depth: int) -> np.ndarray:
        """(rows, depth, columns): the values of the last rows before each, oldest first. NaN stands for none."""
        rows, memory = self.rows, self._memory(name, np.full((depth, values.shape[1]), np.nan))
        # Each entity's rows are laid out behind its history.
        places = np.arange(len(values)) + depth * (rows.of_row + 1)
        laid_out, back = np.empty((places[-1] + 1, values.shape[1])), np.arange(-depth, 0)
        laid_out[places] = values[rows.order]
        laid_out[places[rows.firsts, None] + back] = memory.get(rows.keys)
        memory.put(rows.keys, laid_out[places[rows.lasts, None] + back + 1])
        return np.asarray(laid_out[rows.ungrouped(places)[:, None] + back])

    def latest(self, name: str, values: np.ndarray) -> np.ndarray:
        """The last value before each that is finite, or else NaN."""
        rows, memory = self.rows, self._memory(name, np.full(values.shape[1], np.nan))
        grouped, earlier = values[rows.order], memory.get(rows.keys)
        places = np.maximum.accumulate(np.where(np.isfinite(grouped), np.arange(len(values))[:, None], -1), axis=0)
        is_own = places >= rows.firsts[rows.of_row, None]
        so_far = np.where(is_own, np.take_along_axis(grouped, places, axis=0), earlier[rows.of_row])
        memory.put(rows.keys, so_far[rows.lasts])
        return rows.ungrouped(rows.previous(so_far, earlier))

    def turns(self) -> np.ndarray:
        """Each row's number among its entity's, from 1."""
        return self.streaks("rows", np.ones((len(self.rows.order), 1), bool)).ravel()

    def streaks(self, name: str, holds: np.ndarray) -> np.ndarray:
        """For how many rows on end something has held, up to and with each."""
        rows, memory = self.rows, self._memory(name, np.zeros(holds.shape[1], np.int64))
        places, firsts = np.arange(len(holds))[:, None], rows.firsts[rows.of_row, None]
        last_break = np.maximum.accumulate(np.where(holds[rows.order], -1, places), axis=0)
        unbroken = places - firsts + 1 + memory.get(rows.keys)[rows.of_row]
        streaks = np.where(last_break < firsts, unbroken, places - last_break)
        memory.put(rows.keys, streaks[rows.lasts])
        return rows.ungrouped(streaks)
