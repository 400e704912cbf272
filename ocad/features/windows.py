"""A log's records wait for their windows to close, and come out as a row for each entity and window."""

import logging
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.errors import InputError, listing
from ocad.features.backlog import Backlog
from ocad.features.calendar import Timekeeper, from_local, to_local
from ocad.features.memory import owners_of
from ocad.features.silence import BETWEEN_FILES, LONGEST, SILENCE, Breaks, Silences, blank_like
from ocad.features.slow import Tallies
from ocad.features.stage import ALLOWED, EARLY, LATE, Arrivals
from ocad.features.summaries import RECORDS
from ocad.features.summing import SHARDS, Summing
from ocad.features.times import time_text
from ocad.features.watermark import LONGEST_USUAL_WAIT, Closed, Watermark
from ocad.tables import Chunk
from ocad.tables.cells import are_gaps

_UNLIKE_SPANS = 1.5

log = logging.getLogger(__name__)


@dataclass
class OpenWindows:
    watermark: Watermark | None
    timekeeper: Timekeeper | None
    silences: Silences = field(default_factory=Silences)
    tallies: Tallies = field(default_factory=Tallies)
    last_row: Chunk | None = None
    backlog: Backlog = field(default_factory=Backlog)
    sources: dict[str, int] = field(default_factory=dict)
    """A number for each file."""
    lacking: dict[str, list[str]] = field(default_factory=dict)
    """Under the latest file's name, the keys that all training records had and that have not come yet."""
    owned: int = 0
    unowned: int = 0
    """How many records named an entity, and how many did not."""
    late_records: int = 0

    def faults(self) -> list[str]:
        lacking = {source: names for source, names in self.lacking.items() if names}
        return [
            f"{source} lacks {listing(names)}, which all training records had." for source, names in lacking.items()
        ]


@dataclass(frozen=True)
class Windows(Summing):
    """Its rows come in the order of time, and then of entity, with the facts `start`, `places`, `source` and `line`.

    No window closes before the input ends or pauses, so the order of the records does not matter. If those have a
    fact `mark`, a window has their highest. The fact `late` says whether a row's window had closed before.
    """

    def start(self, wait: int | None = None) -> OpenWindows:
        watermark = None
        if self.length:
            usual_wait = max(min(self.length, LONGEST_USUAL_WAIT), self.lateness)
            watermark = Watermark(self.length, usual_wait if wait is None else wait)
        return OpenWindows(watermark, Timekeeper(self.clock) if self.clock else None)

    def push(self, state: OpenWindows, records: Chunk) -> Iterator[Chunk]:
        (records,) = self.before_summing()([records])
        if ALLOWED in records.facts:
            records = self._without_allowed(state, records)
        found = self.match(records)
        always = [summary.column for summary in self.summaries if not summary.has_gaps]
        state.lacking = {records.source: [name for name in always if found[name] not in records.names]}
        owned = self.owned(records.renamed({name: found[name] for name in self.names}))
        if len(owned) < len(records):
            log.warning("The input has records without %s, which are in no window.", listing(self.entity))
            state.unowned += len(records) - len(owned)
        sound, columns = owned.read_sound(self._read)
        if len(sound):
            state.owned += len(sound)
            state.backlog.add(self._for_backlog(state, sound, columns))
        return iter(())

    def pause(self, state: OpenWindows) -> Iterator[Chunk]:
        for fault in state.faults():
            log.warning("%s Until they come, they count as gaps.", fault)
        state.lacking.clear()
        closed = state.watermark.moved_on(self.are_expected) if state.watermark else None
        if not closed:
            return
        if state.silences.done > closed.first_open + LONGEST:  # the whole log's clock has been set back
            state.silences.rewind(closed.first_open)
            state.tallies = Tallies()
        yield from self._rows(state, state.backlog.take(partial(_are_closed, closed)), closed)
        own_ends = closed.of_late_entities
        if state.last_row and len(silent := self._completed(state, state.last_row[:0], closed.first_open, own_ends)):
            yield silent
        if closed.early:
            yield from self._early_rows(state, closed)

    def flush(self, state: OpenWindows) -> Iterator[Chunk]:
        if faults := state.faults():
            raise InputError(f"{faults[0]}\nIs it the kind of log that trained the detector?")
        entity = listing(self.entity)
        if state.unowned:
            log.warning("Left out %s record(s) without %s.", f"{state.unowned:,}", entity)
        if state.unowned and not state.owned:
            raise InputError(f"No record has a value in column {entity}. Is this the kind of log that trained it?")
        if self.trained_records and not 1 / _UNLIKE_SPANS < state.owned / self.trained_records < _UNLIKE_SPANS:
            log.warning(
                "The input has %.2g times as many records as training had, and each entity's counts are taken over all "
                "of it.\nIf it spans another length of time, that alone makes them odd. Train with data.window then.",
                state.owned / self.trained_records,
            )
        yield from self._rows(state, state.backlog.take(), None)
        if self.entity and (missing := self.expected_but_not_in(state.silences.names)):
            log.warning("The input has no record of %s, which had some in every training window.", listing(missing))

    def arrivals(self, state: OpenWindows) -> Arrivals:
        return Arrivals(state.late_records, len(state.backlog), state.watermark.first_open if state.watermark else None)

    def describing(self) -> Self:
        return replace(self, describes=True)

    def owned(self, chunk: Chunk) -> Chunk:
        """The records that name an entity, in at least one of its columns."""
        if not self.entity:
            return chunk
        is_gap = np.all([_by_value(chunk.text(column), are_gaps) for column in self.entity], axis=0)
        return chunk.take(np.flatnonzero(~is_gap)) if is_gap.any() else chunk

    def _without_allowed(self, state: OpenWindows, records: Chunk) -> Chunk:
        is_allowed, found = np.asarray(records.facts[ALLOWED]), self.match(records)
        if self.expected and self.clock and self.length:
            allowed = records.take(np.flatnonzero(is_allowed)).renamed({name: found[name] for name in self.names})
            allowed, written = allowed.read_sound(self.clock.read)
            if len(allowed) and (timekeeper := deepcopy(state.timekeeper)):  # the other records are still to come
                owners = owners_of(allowed, self.entity)
                windows = to_local(timekeeper(allowed, written, owners), self._zone) // self.length
                state.silences.excused |= self._signs_of_life(owners, windows)
        return replace(records, facts={}).take(np.flatnonzero(~is_allowed))

    def _signs_of_life(self, owners: pa.Array, windows: np.ndarray) -> set[tuple[int, str]]:
        rows = np.flatnonzero(self.are_expected(owners))
        return set(zip(windows[rows].tolist(), owners.take(rows).to_pylist(), strict=True))

    def _read(self, chunk: Chunk) -> dict[str, Any]:
        """A summary's column is named by its position."""
        times = self.clock.read(chunk) if self.clock else np.zeros(len(chunk), np.int64)
        return {"time": times} | {str(position): each.read(chunk) for position, each in enumerate(self.summaries)}

    def _for_backlog(self, state: OpenWindows, chunk: Chunk, columns: dict[str, Any]) -> pa.Table:
        """Only what the windows need, under a key that sorts by window."""
        owners = owners_of(chunk, self.entity)
        times = state.timekeeper(chunk, columns["time"], owners) if state.timekeeper else columns["time"]
        windows = np.zeros(len(chunk), np.int64)
        if state.watermark and self.length:
            local = to_local(times, self._zone)
            state.watermark.see(local, owners)
            windows = local // self.length
            if self.expected and self.clock and self.clock.knows_files:
                state.silences.breaks.see_file(chunk.source, windows)
        places = {
            "key": windows * SHARDS + _by_value(owners, _shards),
            "time": times,
            "entity": owners,
            "source": np.full(len(chunk), state.sources.setdefault(chunk.source, len(state.sources)), np.int32),
            "line": chunk.lines.astype(np.int64),
        }
        return pa.table(columns | places | dict(chunk.facts))

    def _rows(self, state: OpenWindows, tables: Iterable[pa.Table], closed: Closed | None) -> Iterator[Chunk]:
        """The last window of one table may go on in the next, with other entities, so it is held back.

        The input may end within a window, so nobody is missed in one until a later one has shown that it did not.
        """
        held: list[Chunk] = []
        own_ends = closed.of_late_entities if closed else {}
        for table in tables:
            rows = self._summed_up(table, list(state.sources), state.tallies)
            windows = rows.facts["window"].to_numpy()
            last = int(np.searchsorted(windows, windows[-1]))
            has_moved_on = held and held[0].facts["window"][0].as_py() < windows[-1]
            if last > 0 or has_moved_on:
                whole = Chunk.joined([*held, rows[:last]])
                yield self._completed(state, whole, pc.max(whole.facts["window"]).as_py(), own_ends)
                held = []
            held.append(rows[last:])
            state.last_row = rows.take(np.array([0]))
        if held:
            rows, window = Chunk.joined(held), held[0].facts["window"][0].as_py()
            is_stray = not closed and state.silences.is_stray(window, len(rows))
            yield self._completed(state, rows, None if is_stray else window, own_ends)

    def _early_rows(self, state: OpenWindows, closed: Closed) -> Iterator[Chunk]:
        """Their times are wrong, so they are kept out of the hour's and the day's counts."""
        for table in state.backlog.take(lambda records: np.isin(_windows_of(records), closed.early)):
            rows = self._completed(state, self._summed_up(table, list(state.sources), Tallies()), None, {})
            signs = self._signs_of_life(owners_of(rows, self.entity), rows.facts["window"].to_numpy())
            state.silences.excused |= {sign for sign in signs if sign[0] < closed.first_open + LONGEST}
            yield rows.with_columns({}, {EARLY: pa.repeat(True, len(rows))})

    def _note_breaks(self, breaks: Breaks, windows: np.ndarray) -> None:
        had_gaps = bool(breaks.gaps)
        breaks.see_rows(windows)
        if breaks.gaps and not had_gaps:
            (start,) = time_text(from_local(np.array([breaks.gaps[0][0] + 1]) * self.length, self._zone)).to_pylist()
            log.warning(BETWEEN_FILES, start)

    def _completed(self, state: OpenWindows, rows: Chunk, end: int | None, own_ends: Mapping[str, int]) -> Chunk:
        """In order, with the empty windows before `end`. These come last, as they may be known only after the rest."""
        owners, windows = owners_of(rows, self.entity), rows.facts["window"].to_numpy()
        is_late = state.silences.are_done(owners, windows)
        if is_late.any():
            log.warning("Records came after their window had closed, and make a row with late=1 (wait= decides).")
            state.late_records += int(rows.numbers(RECORDS)[is_late].sum())
        if end is not None:
            self._note_breaks(state.silences.breaks, windows)
        if end is not None and (empty := state.silences.find(self._signs_of_life(owners, windows), end, own_ends)):
            names, numbers, streaks = zip(*empty, strict=True)
            columns, facts = self._keys_of(pa.array(names), np.array(numbers))
            columns[SILENCE] = np.array(streaks, float)
            rows = Chunk.joined([rows, blank_like(rows, len(empty), self.is_count).with_columns(columns, facts)])
            is_late = np.r_[is_late, np.zeros(len(empty), bool)]
        rows = rows.with_columns({}, {LATE: pa.array(is_late.astype(np.int8))})
        is_empty = pc.equal(rows.batch[RECORDS], 0)
        keys = pa.table({"window": rows.facts["window"], "empty": is_empty, "entity": owners_of(rows, self.entity)})
        rows = rows.take(pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy())
        return replace(rows, lines=np.arange(len(rows)) + 1)


def _windows_of(records: pa.Table) -> np.ndarray:
    return np.asarray(records["key"].to_numpy() // SHARDS)


def _are_closed(closed: Closed, records: pa.Table) -> np.ndarray:
    if not closed.of_late_entities:
        return _windows_of(records) < closed.first_open
    positions = pc.index_in(records["entity"], pa.array(list(closed.of_late_entities))).fill_null(-1).to_numpy()
    first_open = np.array([*closed.of_late_entities.values(), closed.first_open])
    return np.asarray(_windows_of(records) < first_open[positions])


def _by_value(cells: pa.Array, function: Callable[[pa.Array], Any]) -> np.ndarray:
    """Apply a function of trimmed text to each distinct cell only."""
    coded = cells.dictionary_encode(null_encoding="encode")
    results = function(pc.utf8_trim_whitespace(coded.dictionary.fill_null("")))
    return np.asarray(results)[coded.indices.to_numpy()]


def _shards(entities: pa.Array) -> np.ndarray:
    return np.array([zlib.crc32(name) % SHARDS for name in entities.cast(pa.binary()).to_pylist()], np.int64)
