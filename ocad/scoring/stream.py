"""Score a stream of rows."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.encoding.encoder import Matches
from ocad.errors import InputError, listing
from ocad.features.history import Memory, Past, Roster, joined_names, owners_of
from ocad.features.stage import RECORDS
from ocad.features.times.calendar import Timekeeper
from ocad.features.times.clock import DAY, Clock
from ocad.masking import masked_cells
from ocad.scoring.fingerprints import Fingerprints
from ocad.scoring.output import URGENCY
from ocad.scoring.reasons import reasons, telling_texts
from ocad.scoring.scored import Scored
from ocad.scoring.trained import Trained
from ocad.tables import Chunk
from ocad.tables.facts import PLACES
from ocad.tables.names import find_columns, loosely, match_names
from ocad.threads import Pause, in_threads, without_pauses

if TYPE_CHECKING:
    from ocad.scoring.alerting import Alerting

log = logging.getLogger(__name__)


@dataclass
class Progress:
    """All that scoring remembers of a stream."""

    rows: int = 0
    shown: list[str] | None = None
    clock: Clock | None = None
    memories: dict[str, Memory] = field(default_factory=dict)
    latest: dict[str, np.ndarray] = field(default_factory=dict)
    """The scores that set a running threshold."""
    incidents: Roster = field(default_factory=Roster)


class Scoring:
    """Of one stream, whose rows it numbers.

    Args:
        by: The columns that make the entity.
        keep: Further columns to show, beside those that say who and when. Only these keep their secrets.
        is_for_page: Whether the rows' own times are read, and the alerts' cells kept.
        adapt: Whether the threshold runs along.
        silence: It says which rows an allow list covers. Their `anomaly` is left for the caller to clear.
    """

    def __init__(
        self,
        trained: Trained,
        by: Sequence[str],
        keep: Sequence[str],
        is_for_page: bool,
        adapt: bool,
        silence: Callable[[Chunk], np.ndarray] | None,
        progress: Progress,
    ) -> None:
        self._trained, self._grain = trained, trained.stage.grain
        self._by, self._asked = by or self._grain.entity, list(dict.fromkeys([*by, *keep]))
        self._plain = set(map(loosely, [*keep, *trained.reader.units]))
        self._time = trained.time_column if is_for_page or self._grain.is_timed else None
        self._alerting = _alerting(trained, adapt, progress) if trained.time_column else None
        self._adapt, self._silence = adapt, silence
        self._read = trained.reader.names if is_for_page and not self._grain.is_summary else []
        self._fingerprints, self._progress = Fingerprints(trained.stage, trained.encoder), progress
        self._matches: Matches = {}

    def __call__(self, rows: Iterable[Chunk | Pause], threads: int = 0) -> Iterator[Scored]:
        """The stream may go on in a later call."""
        pieces = self._trained.encoder.pieces(rows, self._matches)
        for chunk, values, scores in without_pauses(in_threads(self._score, pieces, threads)):
            yield self._table(chunk, values, scores)

    def nothing(self) -> Scored:
        """A table with only the columns, which leaves it to the first rows to say which are shown."""
        shown = self._progress.shown
        table = self._table(self._no_rows(), np.empty((len(self._trained.encoder.columns), 0)), np.empty(0))
        self._progress.shown = shown
        return table

    def _score(self, piece: Chunk) -> tuple[Chunk, np.ndarray, np.ndarray]:
        sound, values = piece.read_sound(self._trained.encoder.read)
        return sound, values, self._trained.score_values(values)

    def _no_rows(self) -> Chunk:
        """Only windows are known to have the columns that they had in training."""
        names = [*self._asked, *(self._trained.encoder.roles if self._grain.is_summary else self._grain.entity)]
        return Chunk(pa.record_batch({name: pa.array([], pa.string()) for name in names}), "", np.empty(0, int))

    def _table(self, chunk: Chunk, values: np.ndarray, scores: np.ndarray) -> Scored:
        cells, count = self._cells(chunk), len(scores)
        numbers = row_numbers(chunk, self._progress.rows)
        self._progress.rows = int(numbers[-1]) + 1 if count else self._progress.rows
        are_silenced = self._silence(chunk) if self._silence and count else np.zeros(count, bool)
        columns = {
            "row": numbers,
            **_whereabouts(chunk),
            "fingerprint": self._fingerprints(chunk, values),
            "entity": joined_names([cells[name] for name in self._by], count),
            "time": self._times(chunk),
            "score": scores,
        }
        if self._alerting:
            owners = joined_names([cells[name] for name in self._grain.entity or self._by], count)
            columns |= self._in_stream(self._alerting, chunk, owners, columns, are_silenced)
        else:
            calibration = self._trained.calibration
            columns |= _verdicts(calibration.p_values(scores), calibration.surprises(scores), calibration.flags(scores))
        if self._silence:
            columns["silenced"] = are_silenced.astype(np.int8)
        flagged = np.flatnonzero(columns["anomaly"])
        texts = telling_texts(self._trained.encoder, chunk, values, flagged, numbers)
        explain = partial(reasons, self._trained)
        facts = replace(chunk.facts.for_people(), written=self._written(chunk, flagged))
        return Scored(pa.record_batch(columns), cells, self._grain, values, texts, facts, explain, chunk)

    def _written(self, chunk: Chunk, flagged: np.ndarray) -> dict[str, pa.Array]:
        if not self._read or not len(flagged):
            return {}
        alerts = chunk.take(flagged).renamed({name: name for name in self._read})
        alerts = alerts.without_secrets(name for name in self._read if loosely(name) not in self._plain)
        positions = pc.index_in(pa.array(np.arange(len(chunk))), pa.array(flagged))
        return {name: alerts.text(name).take(positions) for name in self._read}

    def _in_stream(
        self, alerting: "Alerting", chunk: Chunk, owners: pa.Array, columns: dict[str, Any], are_silenced: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The verdicts on rows that have a time, and the columns `turn`, `incident` and `urgency`."""
        from ocad.scoring.alerting import ScoredRows

        if chunk.facts.are_early:  # these must not end an incident of the present
            owners = pc.binary_join_element_wise(owners, "early", "\0")
        past, count, times = Past(self._progress.memories, owners), len(chunk), np.asarray(columns["time"].fill_null(0))
        turns = past.turns() if count else np.zeros(0, int)
        steps = times // self._grain.length if self._grain.length and not columns["time"].null_count else turns
        novelties = np.zeros(count) if chunk.facts.novelty is None else np.array(chunk.facts.novelty)
        are_held = np.zeros(count, bool) if chunk.facts.is_held is None else np.array(chunk.facts.is_held)
        are_suspect = np.zeros(count, bool) if chunk.facts.time is None else self._trained.stage.suspects(chunk)
        rows = ScoredRows(
            columns["score"], columns["row"], steps, times / DAY, novelties, are_held, are_suspect, are_silenced
        )
        found, calibration = alerting(rows, past.rows, learns=not chunk.facts.are_early), self._trained.calibration
        # A threshold that has risen explains a score away. One that has sunk must not rank many faint alerts first.
        as_loud = np.minimum(calibration.scores_as_loud(found.loudness), rows.scores) if self._adapt else rows.scores
        surprises = calibration.surprises(as_loud)
        in_stream = {"turn": turns, "incident": found.incidents, URGENCY: found.urgencies.round(4)}
        return _verdicts(found.p_values, surprises, found.flags) | in_stream

    def _cells(self, chunk: Chunk) -> dict[str, pa.Array]:
        """The first file decides which columns are shown. One that a later file lacks is all gaps."""
        if self._progress.shown is None:
            asked = self._asked_columns(chunk)
            roles = {**chunk.declared, **self._trained.encoder.roles}
            carried = [name for name, role in roles.items() if role.is_carried]
            if self._grain.is_summary:
                carried.append(RECORDS)
            others = [name for name in carried if name in chunk.names and name not in asked]
            self._progress.shown = list(dict.fromkeys([*self._asked, *others]))
        found, gaps = match_names(self._progress.shown, chunk.names), pa.nulls(len(chunk), pa.string())
        cells = {name: chunk.text(found[name]) if name in found else gaps for name in self._progress.shown}
        cells |= {name: masked_cells(cells[name], found[name]) for name in found if loosely(name) not in self._plain}
        if self._grain.is_summary and RECORDS in cells and RECORDS in chunk.names:
            cells[RECORDS] = chunk.batch[RECORDS].cast(pa.int64())
        return cells

    def _asked_columns(self, chunk: Chunk) -> list[str]:
        """A key of JSON may be still to come."""
        if not chunk.sparse:
            return find_columns("keep or by", self._asked, chunk.names, chunk.source)
        found = match_names(self._asked, chunk.names)
        if absent := [name for name in self._asked if name not in found]:
            log.warning("keep or by: %s does not start with a key %s. Is it spelt so?", chunk.source, listing(absent))
        return list(found.values())

    def _times(self, chunk: Chunk) -> pa.Array:
        """Single rows were never promised to have times that can be read."""
        if self._grain.is_timed and chunk.facts.time is not None:
            return chunk.facts.time
        if self._time and self._time in chunk.names and len(chunk):
            with suppress(InputError):
                clock = self._progress.clock = self._progress.clock or Clock.fit(chunk, self._time)
                times = clock.read(chunk)
                return pa.array(Timekeeper(clock)(chunk, times, owners_of(chunk, ())) if clock.lacks_year else times)
        return pa.nulls(len(chunk), pa.int64())


def _alerting(trained: Trained, adapt: bool, progress: Progress) -> "Alerting":
    """It brings a compiler with it, which rows without a time need not wait for."""
    from ocad.scoring.alerting import Alerting

    return Alerting(trained.calibration, adapt, progress.latest, progress.incidents)


def row_numbers(rows: Chunk, first: int) -> np.ndarray:
    """The row of an overdue record shares the number before it, so that all others keep those of their records."""
    return np.asarray(first - 1 + np.cumsum(~rows.facts.are_missed(len(rows))))


def _verdicts(p_values: np.ndarray, surprises: np.ndarray, flags: np.ndarray) -> dict[str, np.ndarray]:
    return {"p_value": p_values, "surprise": surprises, "anomaly": flags.astype(np.int8)}


def _whereabouts(rows: Chunk) -> dict[str, pa.Array]:
    """The `source` and `line` of a window are those of the first of its `places`."""
    if (places := rows.facts.places) is None:
        return {"source": pa.repeat(rows.source, len(rows)), "line": rows.lines, "places": pa.nulls(len(rows), PLACES)}
    first = pc.list_element(places, 0)
    return {"source": pc.struct_field(first, "source"), "line": pc.struct_field(first, "first"), "places": places}
