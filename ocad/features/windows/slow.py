"""What an entity does too slowly to show in one window, added up over the hours and the day."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.features.feature import Feature, Kind
from ocad.features.history import Memory, Sequences, mixed
from ocad.features.times.clock import HOUR, SECOND
from ocad.features.windows.groups import Coded, Groups
from ocad.features.windows.summaries import ColumnCells, Summed

_GROWTH = 1.1
_IN_BETWEEN = 0.45
_MOST_BETWEEN = 5  # deviations
_ONE_CALL = 16  # steadiness is counted in whole parts of a call, so that no sum depends on where a chunk ends
_ANY_RUN = 1 << 24  # in those parts
_LONGEST_GAP = 3 * HOUR
_VALUE_BITS = np.uint64(28)  # of a key. The entity has the others, so that its values lie together


class WindowBatch(NamedTuple):
    """Some whole windows, in the order of time."""

    groups: Groups
    entities: np.ndarray
    hours: np.ndarray
    starts: np.ndarray
    """For each window, its entity's hash, the local hour in which it starts, and its start."""
    times: np.ndarray
    """Of each record."""
    columns: Sequence[ColumnCells]

    def coded(self, column: str) -> Coded:
        return next(cells.coded for cells in self.columns if cells.summary.column == column)

    def are_empty(self) -> np.ndarray:
        """Whether each record lacks an amount that most have, as a failed call does."""
        amounts = [cells.numbers > 0 for cells in self.columns if cells.summary.is_usually_positive]
        return ~np.all(amounts, axis=0)


@dataclass
class Tallies:
    """For each feature, its present period and what it has seen in that."""

    periods: dict[str, tuple[int, Memory]] = field(default_factory=dict)

    def by_period(self, name: str, periods: np.ndarray, blank: np.ndarray) -> Iterator[tuple[slice, Memory]]:
        """`periods` ascend. A late record counts for the present one."""
        numbers, firsts = np.unique(periods, return_index=True)
        for number, first, end in zip(numbers, firsts, [*firsts[1:], len(periods)], strict=False):
            if name not in self.periods or self.periods[name][0] < number:
                self.periods[name] = int(number), Memory.empty(blank)
            yield slice(first, end), self.periods[name][1]


@dataclass(frozen=True)
class SlowCounts:
    hours: tuple[int, ...]
    """The periods, longest last. Each starts anew at local midnight, and at its multiples after that."""
    varied: tuple[str, ...]
    """The columns whose distinct values are counted."""
    peer: tuple[str, ...]
    """The columns that together say whom a record calls."""
    counts_calls: bool
    counts_empty_calls: bool

    @property
    def features(self) -> list[Feature]:
        """The two kinds of steady calls are about the same thing."""
        distinct = [Feature(name, column, Kind.SLOW_COUNT) for (column, _), name in self._distinct_names().items()]
        return distinct + [Feature(name, "steady calls", Kind.SLOW_COUNT) for name in self._call_names()]

    def _distinct_names(self) -> dict[tuple[str, int], str]:
        return {(name, hours): f"distinct {name} {_in(hours)}" for name in self.varied for hours in self.hours}

    def _call_names(self) -> dict[str, bool]:
        """With whether only empty calls count."""
        kinds = [("calls", False)] * self.counts_calls + [("empty calls", True)] * self.counts_empty_calls
        return {f"steady {kind} to one peer {_in(self.hours[-1])}": are_empty for kind, are_empty in kinds}

    def counted(self, state: Tallies, batch: WindowBatch) -> Iterator[Summed]:
        for (column, hours), name in self._distinct_names().items():
            counts, before = _distinct(state, name, batch, batch.coded(column), hours)
            yield Summed(name, counts, before=pa.array(before))
        if not self.counts_calls:
            return
        windows, peers = batch.groups.of_record, [batch.coded(column) for column in self.peer]
        keys, in_order = batch.entities[windows], Sequences(batch.times).order
        for peer in peers:
            keys = mixed(keys, peer.hashes[peer.codes])
        for name, are_empty in self._call_names().items():
            records = in_order[batch.are_empty()[in_order]] if are_empty else in_order
            runs, periods = np.zeros((2, len(records))), np.maximum.accumulate(batch.hours[windows[records]])
            for part, memory in state.by_period(name, periods // self.hours[-1], np.zeros(3, np.int64)):
                memory.keep(memory.values[:, 0] > batch.starts.min() - _LONGEST_GAP)
                runs[:, part] = _steady_calls(memory, keys[records[part]], batch.times[records[part]])
            has_run = runs[0] > 0
            most, steadiest = batch.groups.highest(records[has_run], runs[0, has_run])
            is_of_that_peer = has_run & (keys[records] == keys[steadiest.fill_null(0)][windows[records]])
            before = most.copy()
            np.minimum.at(before, windows[records[is_of_that_peer]], runs[1, is_of_that_peer])
            cells = [peer.names.take(pa.array(peer.codes).take(steadiest)) for peer in peers]
            yield Summed(name, most, pc.binary_join_element_wise(*cells, " ") if peers else None, pa.array(before))


def _in(hours: int) -> str:
    return {1: "this hour", 24: "today"}.get(hours, f"in these {hours} hours")


def weighed(deviations: np.ndarray, counts: np.ndarray, before: np.ndarray) -> np.ndarray:
    """A count weighs fully each time that it has grown by a tenth, a little if it has grown by less, and else nothing.

    At full weight throughout, a slow attack would be hundreds of alerts. And a host would be blamed until midnight for
    a scan that is long over.
    """
    marks, earlier_marks = (np.log1p(each) // np.log(_GROWTH) for each in (counts, before))
    return np.select(
        [marks > earlier_marks, counts > before], [deviations, (_IN_BETWEEN * deviations).clip(max=_MOST_BETWEEN)]
    )


def _distinct(state: Tallies, name: str, batch: WindowBatch, column: Coded, hours: int) -> np.ndarray:
    """(2, windows): the entity's distinct values so far in the period, with each window and before it."""
    filled, periods = column.filled, batch.hours // hours
    owners = batch.entities >> _VALUE_BITS << _VALUE_BITS
    keys = owners[filled.windows] | (column.hashes >> (np.uint64(64) - _VALUE_BITS))[filled.codes]
    counts = np.zeros((2, len(periods)))
    for part, memory in state.by_period(name, periods, np.zeros((), bool)):
        rows, (first, end) = Sequences(owners[part]), np.searchsorted(filled.windows, [part.start, part.stop])
        highest_keys = rows.keys | ((np.uint64(1) << _VALUE_BITS) - np.uint64(1))
        earlier = np.searchsorted(memory.keys, highest_keys, "right") - np.searchsorted(memory.keys, rows.keys)
        seen = Sequences(keys[first:end])
        values, sightings = seen.keys, seen.order[seen.firsts]
        windows_of_new = filled.windows[first:end][sightings[~memory.get(values)]] - part.start
        memory.put(values, np.ones(len(values), bool))
        new = np.bincount(windows_of_new, minlength=len(rows.order))[rows.order]
        totals = earlier[rows.of_row] + rows.sums(new)
        counts[:, part] = rows.ungrouped(totals), rows.ungrouped(totals - new)
    return counts


def _steady_calls(memory: Memory, keys: np.ndarray, times: np.ndarray) -> np.ndarray:
    """(2, records): the length of the steady run of calls to each one's peer, with it and before it.

    A gap that equals the one before it adds 1. One twice as long adds nothing, and a still more different one takes
    away, down to 0. So calls at random times, however many, stay near 0. Records within a second are one call,
    and a long pause ends the run.
    """
    calls = Sequences(keys)
    last_times, last_gaps, last_runs = memory.get(calls.keys).T
    times = times[calls.order]
    before = calls.previous(times, last_times)
    starts = (before == 0) | (times - before >= _LONGEST_GAP)
    gaps = np.where(~starts & (times - before >= SECOND), times - before, 0)
    latest = np.maximum.accumulate(np.where((gaps > 0) | starts, np.arange(len(gaps)), -1))
    latest_gaps = np.where(latest < calls.firsts[calls.of_row], last_gaps[calls.of_row], gaps[latest])
    earlier_gaps = calls.previous(latest_gaps, last_gaps)
    likeness = 1 - 3 * np.abs(gaps - earlier_gaps) / np.maximum(gaps + earlier_gaps, 1)
    gains = np.where((gaps > 0) & (earlier_gaps > 0), (_ONE_CALL * likeness).round(), 0).astype(np.int64)
    gains[starts] = -_ANY_RUN
    sums = last_runs[calls.of_row] + calls.sums(gains)
    apart = calls.of_row << 40  # which keeps each sequence's running minimum to itself
    runs = sums - np.minimum(np.minimum.accumulate(sums - apart) + apart, 0)
    memory.put(calls.keys, np.stack([times, latest_gaps, runs], axis=1)[calls.lasts])
    return (np.stack([calls.ungrouped(runs), calls.ungrouped(calls.previous(runs, last_runs))]) / _ONE_CALL).round(1)
