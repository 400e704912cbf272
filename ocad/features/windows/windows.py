"""A log's records wait for their windows to close, and come out as a row for each entity and window."""

import logging
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.errors import InputError, listing
from ocad.features.digests import Digests, is_digest
from ocad.features.feature import Feature, Kind
from ocad.features.history import Memory, hashes, owners_of
from ocad.features.kinds import MessageKinds
from ocad.features.packets import PacketHeaders
from ocad.features.repertoire import Novelties, Repertoire, Sightings
from ocad.features.stage import RECORDS, Arrivals, Grain, Reader, RowKind, Stage
from ocad.features.times.calendar import Timekeeper, from_local, to_local
from ocad.features.times.clock import BETWEEN_FILES, HOUR, SECOND, Clock, time_text
from ocad.features.windows.backlog import Backlog
from ocad.features.windows.groups import Coded, Groups
from ocad.features.windows.silence import LONGEST, SILENCE, Breaks, Empty, Silences
from ocad.features.windows.slow import SlowCounts, Tallies, WindowBatch
from ocad.features.windows.summaries import ColumnCells, ColumnSummary, Summed, summed_up
from ocad.features.windows.watermark import LONGEST_USUAL_WAIT, Closed, Watermark
from ocad.tables import Chunk, Role
from ocad.tables.cells import are_gaps
from ocad.tables.facts import Facts
from ocad.tables.names import match_columns, match_keys

WINDOW_START = "window_start"
_MEAN_GAP, _REGULARITY = "mean gap in seconds", "regularity of gaps"
_SHARDS = 64  # of a window's entities, so that not even one window's records need to be in memory together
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
    seen: Memory | None = None
    """The counts of the repertoire."""

    def faults(self) -> list[str]:
        lacking = {source: names for source, names in self.lacking.items() if names}
        return [
            f"{source} lacks {listing(names)}, which all training records had." for source, names in lacking.items()
        ]


@dataclass(frozen=True)
class Windows(Stage):
    """Its rows come in the order of time, and then of entity, with the facts `time`, `window`, `places` and `late`.

    No window closes before the input ends or pauses, so the order of the records does not matter.
    """

    entity: tuple[str, ...]
    length: int | None
    """In microseconds. Windows start at its multiples. Without it, an entity's records all make one row."""
    clock: Clock | None
    summaries: tuple[ColumnSummary, ...]
    layout: tuple[str, ...]
    is_steady: bool = False
    """Whether records come at a fixed pace, so that their number shows only where the input starts and ends."""
    slow: SlowCounts | None = None
    expected: tuple[str, ...] = ()
    """The entities that get a row for a window without records too."""
    trained_records: int = 0
    """How many there were, if an entity's counts are taken over the whole input."""
    lateness: int = 0
    """The microseconds after which nearly all training records had been written."""
    repertoire: Repertoire = Stage.repertoire
    describes: bool = False
    lists_firsts: bool = False
    fingerprint_prefix: str = ""
    """That of its rows before names in these settings were hidden, if any were."""
    kind: Literal["windows"] = "windows"

    # What its rows are

    @property
    def grain(self) -> Grain:
        return Grain(RowKind.WINDOW if self.length else RowKind.ENTITY, self.entity, self.length)

    @cached_property
    def features(self) -> dict[str, Feature]:
        features = [Feature(RECORDS, RECORDS, Kind.COUNT)]
        for summary in self.summaries:
            features += summary.features
        if self.clock:
            rhythm = _MEAN_GAP if self.is_steady else _REGULARITY
            features.append(Feature(rhythm, rhythm, Kind.STATISTIC))
        if self.slow:
            features += self.slow.features
        if self.expected:
            features.append(Feature(SILENCE, SILENCE, Kind.SILENCE))
        if self.length:  # new addresses are judged by how many there are
            addresses = [summary.column for summary in self.summaries if summary.kind == "address"]
            features += [each for each in self.repertoire.features if each.column not in addresses]
        return {feature.name: feature for feature in features}

    def before_summing(self) -> Stage:
        return PacketHeaders()

    def describing(self) -> Self:
        return replace(self, describes=True)

    def listing(self) -> Self:
        return replace(self, lists_firsts=True)

    def as_trained(self) -> Self:
        return replace(self, repertoire=replace(self.repertoire, is_fixed=True))

    @property
    def kinds(self) -> dict[str, MessageKinds]:
        return {each.column: each.text.kinds for each in self.summaries if each.text and each.text.kinds}

    def are_expected(self, owners: pa.Array) -> np.ndarray:
        return np.asarray(pc.is_in(self._digests.all_as_stored(owners), pa.array(self.expected, pa.string())), bool)

    @cached_property
    def _digests(self) -> Digests:
        return Digests(self.expected)

    @property
    def _zone(self) -> str | None:
        """Windows of over an hour follow the local day. Shorter ones must keep the repeated hour apart."""
        return self.clock.zone if self.clock and self.length and self.length > HOUR else None

    # What it reads

    def reader(self, encoder: Reader) -> Reader:
        return self

    @cached_property
    def names(self) -> list[str]:
        times = self.clock.columns if self.clock else []
        return [*self.entity, *times, *(summary.column for summary in self.summaries)]

    @property
    def units(self) -> dict[str, str]:
        return {summary.column: summary.unit for summary in self.summaries if summary.is_numeric}

    def match(self, chunk: Chunk) -> dict[str, str]:
        """In JSON, a key that has not come yet is a gap."""
        if chunk.sparse:
            return {name: name for name in self.names} | match_keys(chunk, self.layout)
        return match_columns(chunk, self.names, self.layout)

    def plain_numbers(self, header: Chunk) -> list[str]:
        names = [name for name, unit in self.units.items() if not unit]
        if self.clock and not self.clock.format and header.declared.get(self.clock.column) is Role.TIME:
            names.append(self.clock.column)  # as Zeek writes Unix time
        return names

    # One stream

    def start(self, wait: int | None = None) -> OpenWindows:
        watermark = None
        if self.length:
            usual_wait = max(min(self.length, LONGEST_USUAL_WAIT), self.lateness)
            watermark = Watermark(self.length, usual_wait if wait is None else wait)
        return OpenWindows(watermark, Timekeeper(self.clock) if self.clock else None, seen=self.repertoire.start())

    def push(self, state: OpenWindows, records: Chunk) -> Iterator[Chunk]:
        (records,) = self.before_summing()([records])
        if records.facts.is_allowed is not None:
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
        if self.entity and (missing := self._expected_but_not_in(state.silences.names)):
            log.warning("The input has no record of %s, which had some in every training window.", listing(missing))

    def arrivals(self, state: OpenWindows) -> Arrivals:
        return Arrivals(state.late_records, len(state.backlog), state.watermark.first_open if state.watermark else None)

    def _expected_but_not_in(self, heard: pa.Array) -> list[str]:
        """Their names, for a message."""
        names = set(self._digests.all_as_stored(heard).to_pylist())
        missing = [name for name in self.expected if name not in names]
        named = [name.replace("\0", ", ") for name in missing if not is_digest(name)]
        unnamed = len(missing) - len(named)
        return [*named, f"{unnamed:,} unnamed {'entity' if unnamed == 1 else 'entities'}"] if unnamed else named

    # From records to the backlog

    def owned(self, chunk: Chunk) -> Chunk:
        """The records that name an entity, in at least one of its columns."""
        if not self.entity:
            return chunk
        is_gap = np.all([_by_value(chunk.text(column), are_gaps) for column in self.entity], axis=0)
        return chunk.take(np.flatnonzero(~is_gap)) if is_gap.any() else chunk

    def _without_allowed(self, state: OpenWindows, records: Chunk) -> Chunk:
        is_allowed, found = np.asarray(records.facts.is_allowed), self.match(records)
        if self.expected and self.clock and self.length:
            allowed = records.take(np.flatnonzero(is_allowed)).renamed({name: found[name] for name in self.names})
            allowed, written = allowed.read_sound(self.clock.read)
            if len(allowed) and (timekeeper := deepcopy(state.timekeeper)):  # the other records are still to come
                owners = owners_of(allowed, self.entity)
                windows = to_local(timekeeper(allowed, written, owners), self._zone) // self.length
                state.silences.excused |= self._signs_of_life(owners, windows)
        return records.take(np.flatnonzero(~is_allowed))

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
            "key": windows * _SHARDS + _by_value(owners, _shards),
            "time": times,
            "entity": owners,
            "source": np.full(len(chunk), state.sources.setdefault(chunk.source, len(state.sources)), np.int32),
            "line": chunk.lines.astype(np.int64),
        }
        if chunk.facts.mark is not None:
            columns["mark"] = chunk.facts.mark
        return pa.table(columns | places)

    # From the backlog to rows

    def _rows(self, state: OpenWindows, tables: Iterable[pa.Table], closed: Closed | None) -> Iterator[Chunk]:
        """The last window of one table may go on in the next, with other entities, so it is held back.

        The input may end within a window, so nobody is missed in one until a later one has shown that it did not.
        """
        held: list[Chunk] = []
        own_ends = closed.of_late_entities if closed else {}
        for table in tables:
            rows = self._summed_up(table, list(state.sources), state.tallies, state.seen)
            windows = rows.facts.windows
            last = int(np.searchsorted(windows, windows[-1]))
            has_moved_on = held and held[0].facts.windows[0] < windows[-1]
            if last > 0 or has_moved_on:
                whole = Chunk.joined([*held, rows[:last]])
                yield self._completed(state, whole, int(whole.facts.windows.max()), own_ends)
                held = []
            held.append(rows[last:])
            state.last_row = rows.take(np.array([0]))
        if held:
            rows, window = Chunk.joined(held), int(held[0].facts.windows[0])
            is_stray = not closed and state.silences.is_stray(window, len(rows))
            yield self._completed(state, rows, None if is_stray else window, own_ends)

    def _early_rows(self, state: OpenWindows, closed: Closed) -> Iterator[Chunk]:
        """Their times are wrong, so they are kept out of the stream's counts."""
        for table in state.backlog.take(lambda records: np.isin(_windows_of(records), closed.early)):
            summed = self._summed_up(table, list(state.sources), Tallies(), self.repertoire.start())
            rows = self._completed(state, summed, None, {})
            signs = self._signs_of_life(owners_of(rows, self.entity), rows.facts.windows)
            state.silences.excused |= {sign for sign in signs if sign[0] < closed.first_open + LONGEST}
            yield rows.with_facts(are_early=True)

    def _note_breaks(self, breaks: Breaks, windows: np.ndarray) -> None:
        had_gaps = bool(breaks.gaps)
        breaks.see_rows(windows)
        if breaks.gaps and not had_gaps:
            (start,) = time_text(from_local(np.array([breaks.gaps[0][0] + 1]) * self.length, self._zone)).to_pylist()
            log.warning(BETWEEN_FILES, start)

    def _completed(self, state: OpenWindows, rows: Chunk, end: int | None, own_ends: Mapping[str, int]) -> Chunk:
        """In order, with the empty windows before `end`. These come last, as they may be known only after the rest."""
        owners, windows = owners_of(rows, self.entity), rows.facts.windows
        is_late = state.silences.are_done(owners, windows)
        if is_late.any():
            log.warning("Records came after their window had closed, and make a row with late=1 (wait= decides).")
            state.late_records += int(rows.numbers(RECORDS)[is_late].sum())
        if end is not None:
            self._note_breaks(state.silences.breaks, windows)
        if end is not None and (empty := state.silences.find(self._signs_of_life(owners, windows), end, own_ends)):
            rows = Chunk.joined([rows, self._empty_rows(empty, like=rows)])
            is_late = np.r_[is_late, np.zeros(len(empty), bool)]
        rows = rows.with_facts(late=pa.array(is_late.astype(np.int8)))
        is_empty = pc.equal(rows.batch[RECORDS], 0)
        keys = pa.table({"window": rows.facts.window, "empty": is_empty, "entity": owners_of(rows, self.entity)})
        rows = rows.take(pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy())
        return replace(rows, lines=np.arange(len(rows)) + 1)

    def _empty_rows(self, empty: Sequence[Empty], like: Chunk) -> Chunk:
        """In them every count is 0, and all else a gap."""
        names, windows, streaks = zip(*empty, strict=True)
        columns, starts = self._whose_and_when(pa.array(names), np.array(windows))
        for feature in map(self.feature, like.names[len(columns) :]):
            is_counted = feature.is_count or feature.kind is Kind.SLOW_COUNT
            columns[feature.name] = np.full(len(empty), 0.0 if is_counted else np.nan)
        columns[SILENCE] = np.array(streaks, float)
        facts = like.facts.map(lambda fact: pa.nulls(len(empty), fact.type))
        facts = replace(facts, time=pa.array(starts), window=pa.array(windows))
        return replace(like, batch=pa.record_batch(columns), lines=np.zeros(len(empty), int), facts=facts)

    def _whose_and_when(self, owners: pa.Array, windows: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
        """The columns that say so, and the windows' starts."""
        cells = pc.split_pattern(owners, "\0", max_splits=max(len(self.entity) - 1, 0))
        columns = {name: pc.list_element(cells, position) for position, name in enumerate(self.entity)}
        starts = from_local(windows * (self.length or 0), self._zone)
        if self.length:
            columns[WINDOW_START] = time_text(starts, self.length)
        return columns, starts

    def _summed_up(self, records: pa.Table, sources: list[str], tallies: Tallies, seen: Memory | None) -> Chunk:
        """A row for each of some whole windows."""
        groups, keys, owners = Groups.of(records["key"].to_numpy(), records["entity"])  # in any tables, the same order
        windows = keys // _SHARDS
        columns, starts = self._whose_and_when(owners, windows)
        cells = [ColumnCells(summary, records[str(at)], groups) for at, summary in enumerate(self.summaries)]
        times = records["time"].to_numpy()
        summed = [Summed(RECORDS, groups.sizes), *summed_up(cells, groups)]
        if self.clock:
            summed.append(_rhythm(times, groups, self.is_steady))
        if self.clock and self.slow:
            hours = np.maximum.accumulate(to_local(starts, self.clock.zone) // HOUR)
            summed += self.slow.counted(tallies, WindowBatch(groups, hashes(owners), hours, starts, times, cells))
        if self.expected:
            summed.append(Summed(SILENCE, np.zeros(len(starts))))

        roles = {name: Role.IDENTIFIER if name in self.entity else Role.TIME for name in columns}
        roles |= dict.fromkeys(self.features, Role.NUMBER)
        if self.is_steady:
            roles[RECORDS] = Role.CONTEXT
        columns |= {each.name: each.values.astype(float) for each in summed}
        facts = Facts(
            time=pa.array(starts),
            window=pa.array(windows),
            places=groups.places(records, sources),
            mark=_highest_marks(records, groups),
            examples={each.name: each.example for each in summed if each.example is not None},
            before={each.name: each.before for each in summed if each.before is not None},
        )
        if self.describes:
            facts = replace(facts, commonest=_commonest(cells), records=_some_records(records, cells, groups, sources))
            sketches = {each.summary.column: each.coded.sketches() for each in cells if not each.summary.is_numeric}
            facts = replace(facts, sketches=sketches)
        batch = pa.record_batch(columns)
        rows = Chunk(batch, "the table of windows", np.arange(len(starts)), "window", declared=roles, facts=facts)
        if not self.repertoire.columns:
            return rows
        assert seen
        coded = [each.categories for each in cells if each.summary.column in self.repertoire.columns]
        sightings = [
            Sightings(each.filled.windows, each.filled.codes, each.filled.counts, each.names) for each in coded
        ]
        found = self.repertoire.judged(seen, owners, sightings, facts.are_left_out(len(rows)))
        if self.lists_firsts:
            places = (_places_of_firsts(records, sources, groups, *each) for each in zip(coded, found, strict=True))
            rows = rows.with_facts(firsts=self.repertoire.firsts(len(rows), sightings, found, places))
        return self.repertoire.with_novelties(rows, sightings, found, self.features)


def _places_of_firsts(
    records: pa.Table, sources: list[str], groups: Groups, coded: Coded, found: Novelties
) -> pa.Table:
    windows, codes = coded.filled.windows[found.are_firsts], coded.filled.codes[found.are_firsts]
    places = records.select(["source", "line", "time"])
    places = places.take(groups.earliest(records["time"].to_numpy(), coded.codes, windows, codes))
    return places.set_column(0, "source", pa.array(sources).take(places["source"]))


def _rhythm(times: np.ndarray, groups: Groups, is_steady: bool) -> Summed:
    """The gaps between a window's records. Their regularity is 1 for a clock, 0.5 for chance and less for bursts."""
    windows, gaps = groups.gaps(times)
    gaps, counts = gaps / SECOND, np.maximum(groups.sizes - 1, 1)
    mean = np.bincount(windows, gaps, len(counts)) / counts
    if is_steady:
        return Summed(_MEAN_GAP, np.where(groups.sizes > 1, mean, np.nan))
    deviation = np.sqrt(np.bincount(windows, (gaps - mean[windows]) ** 2, len(counts)) / counts)
    # Two gaps that happen to be alike show little, so a few count for less.
    return Summed(_REGULARITY, mean / np.maximum(mean + deviation, 1 / SECOND) * (1 - 1 / counts))


def _highest_marks(records: pa.Table, groups: Groups) -> pa.Array | None:
    if "mark" not in records.column_names:
        return None
    return pa.array(groups.aggregate({"mark": records["mark"]}, [("mark", "max")])["mark", "max"])


def _commonest(columns: Sequence[ColumnCells]) -> dict[str, pa.Array]:
    found = {}
    for cells in columns:
        if not cells.summary.is_numeric:
            counts = cells.frequencies
            figures = [cells.coded.names.take(counts.commonest()), counts.most(), counts.distinct()]
            found[cells.summary.column] = pa.StructArray.from_arrays(figures, ["value", "count", "distinct"])
    return found


def _some_records(
    records: pa.Table, columns: Sequence[ColumnCells], groups: Groups, sources: list[str]
) -> dict[str, pa.Array]:
    order, firsts = np.argsort(groups.of_record, kind="stable"), np.cumsum(groups.sizes) - groups.sizes
    names, found = [cells.summary.column for cells in columns], {}
    for which, steps in {"first": 0, "middle": groups.sizes // 2, "last": groups.sizes - 1}.items():
        (rows,) = records.take(order[firsts + steps]).combine_chunks().to_batches()
        parts = {"source": pa.array(sources).take(rows["source"]), "line": rows["line"], "time": rows["time"]}
        if names:
            parts["cells"] = pa.StructArray.from_arrays([rows[str(at)] for at in range(len(names))], names)
        found[which] = pa.StructArray.from_arrays(list(parts.values()), list(parts))
    return found


def _windows_of(records: pa.Table) -> np.ndarray:
    return np.asarray(records["key"].to_numpy() // _SHARDS)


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
    return np.array([zlib.crc32(name) % _SHARDS for name in entities.cast(pa.binary()).to_pylist()], np.int64)
