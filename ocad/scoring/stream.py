"""Score a stream of rows."""

import logging
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.encoding.encoder import Matches
from ocad.errors import InputError, listing
from ocad.features.history import Memory, Past, joined_names, owners_of
from ocad.features.stage import RECORDS
from ocad.features.times.calendar import Timekeeper
from ocad.features.times.clock import Clock
from ocad.masking import masked_cells
from ocad.scoring.adaptation import Adaptation, EntityAlerts, Novelty
from ocad.scoring.fingerprints import Fingerprints
from ocad.scoring.reasons import reasons, telling_texts
from ocad.scoring.scored import Scored
from ocad.scoring.trained import Trained
from ocad.tables import Chunk
from ocad.tables.facts import PLACES
from ocad.tables.names import find_columns, loosely, match_names
from ocad.threads import Pause, in_threads, without_pauses

log = logging.getLogger(__name__)


@dataclass
class Progress:
    """All that scoring remembers of a stream."""

    rows: int = 0
    shown: list[str] | None = None
    clock: Clock | None = None
    memories: dict[str, Memory] = field(default_factory=dict)
    adapted: OrderedDict[str, EntityAlerts] = field(default_factory=OrderedDict)


class Scoring:
    """Of one stream, whose rows it numbers.

    Args:
        by: The columns that make the entity.
        keep: Further columns to show, beside those that say who and when. Only these keep their secrets.
        is_timed: Whether the rows' own times are read.
        adapt: Whether what is normal moves with the stream.
    """

    def __init__(
        self, trained: Trained, by: Sequence[str], keep: Sequence[str], is_timed: bool, adapt: bool, progress: Progress
    ) -> None:
        self._trained, self._grain = trained, trained.stage.grain
        self._by, self._asked = by or self._grain.entity, list(dict.fromkeys([*by, *keep]))
        self._plain = set(map(loosely, [*keep, *trained.reader.units]))
        self._time = trained.time_column if is_timed or self._grain.is_timed else None
        self._novelty = Novelty(trained) if trained.time_column else None
        self._adaptation = Adaptation(self._novelty, progress.adapted) if self._novelty and adapt else None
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
        calibration, cells, count = self._trained.calibration, self._cells(chunk), len(scores)
        entities = joined_names([cells[name] for name in self._by], count)
        scores, in_stream = self._in_stream(entities, values, scores)
        numbers, flags = self._progress.rows + np.arange(count), calibration.flags(scores)
        self._progress.rows += count
        columns = {
            "row": numbers,
            **_whereabouts(chunk),
            "fingerprint": self._fingerprints(chunk, values),
            "entity": entities,
            "time": self._times(chunk),
            "score": scores,
            "p_value": calibration.p_values(scores),
            "surprise": calibration.surprises(scores),
            "anomaly": flags.astype(np.int8),
        }
        texts = telling_texts(self._trained.encoder, chunk, values, np.flatnonzero(flags), numbers)
        explain = partial(reasons, self._trained)
        facts = chunk.facts.for_people()
        return Scored(pa.record_batch(columns | in_stream), cells, self._grain, values, texts, facts, explain, chunk)

    def _in_stream(
        self, entities: pa.Array, values: np.ndarray, scores: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The scores once they have adapted, and the columns `turn` and `novelty`, if the rows have a time."""
        if not self._novelty:
            return scores, {}
        calibration, turns, novelties = self._trained.calibration, np.zeros(len(scores), int), np.zeros(len(scores))
        if len(scores):
            turns = Past(self._progress.memories, entities).streaks("rows", np.ones((len(scores), 1), bool)).ravel()
        if len(alerts := np.flatnonzero(calibration.flags(scores))):
            finite = np.nan_to_num(values[:, alerts], nan=np.nan)  # an infinity is as far out as a number can be
            features = self._trained.encoder.encode(finite).features.numpy()
            if self._adaptation:
                names = entities.take(alerts).to_pylist()
                novelties[alerts], is_normal = self._adaptation(names, turns[alerts], features)
                scores[alerts[is_normal]] = min(np.median(calibration.scores), calibration.threshold)
            else:
                novelties[alerts] = self._novelty(self._novelty.distances(features))
        return scores, {"turn": turns, "novelty": novelties}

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


def _whereabouts(rows: Chunk) -> dict[str, pa.Array]:
    """The `source` and `line` of a window are those of the first of its `places`."""
    if (places := rows.facts.places) is None:
        return {"source": pa.repeat(rows.source, len(rows)), "line": rows.lines, "places": pa.nulls(len(rows), PLACES)}
    first = pc.list_element(places, 0)
    return {"source": pc.struct_field(first, "source"), "line": pc.struct_field(first, "first"), "places": places}
