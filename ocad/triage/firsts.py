"""The list of firsts: each kind of message or value, once, when it is new to its entity or to all."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.features.history import Memory, Sequences, mixed, owners_of
from ocad.features.repertoire import keys_of
from ocad.masking import masked
from ocad.scoring.scored import Scored
from ocad.scoring.trained import Trained
from ocad.tables.facts import FIRST
from ocad.tables.names import loosely

MOST_LISTED = 100_000
"""Of input that ends, the most surprising."""
ON_A_PAGE = 1_000
"""A stream without end keeps only so many, the latest."""
COLUMNS = ("row", "source", "line", "column", "value", "new_to")
FIGURES = ("surprise", "earlier_records")
TIME = "time of the record"
"""Of a first's own record, in microseconds. Only the page shows it."""


@dataclass
class Listed:
    """All that the list remembers of a stream."""

    is_endless: bool = False
    keys: Memory = field(default_factory=lambda: Memory.empty(np.zeros((), bool)))
    """Of the values that have come, for each entity and for all."""
    count: int = 0
    parts: list[pa.RecordBatch] = field(default_factory=list)

    def add(self, firsts: pa.RecordBatch) -> None:
        if self.parts and self.parts[0].schema != firsts.schema:  # a watch has been started with other keys
            self.parts = []
        if len(firsts) or not self.parts:
            self.count, self.parts = self.count + len(firsts), [*self.parts, firsts]
        if self.is_endless and len(firsts):
            self.parts = [pa.concat_batches([pa.concat_batches(self.parts)[-ON_A_PAGE:]])]
        elif sum(map(len, self.parts)) > 2 * MOST_LISTED:
            self.parts = [self.in_order()]

    def in_order(self) -> pa.RecordBatch:
        return _by_surprise(pa.concat_batches(self.parts))[:MOST_LISTED]

    def are_new(self, keys: np.ndarray) -> np.ndarray:
        """Which come for the first time. They are remembered."""
        alike, are_new = Sequences(keys), np.zeros(len(keys), bool)
        are_new[alike.order[alike.firsts]] = ~self.keys.get(alike.keys)
        self.keys.put(alike.keys, np.ones(len(alike.keys), bool))
        return are_new


class Firsts:
    """Of one stream. `by` and `keep` are the keys of `ocad-score`."""

    def __init__(self, trained: Trained, by: Sequence[str], keep: Sequence[str]) -> None:
        self._stage, self.listed = trained.stage.without_context(), Listed()
        self._shown = list(dict.fromkeys(filter(None, [*self._stage.grain.entity, *by, trained.time_column, *keep])))
        self._has_times = bool(trained.time_column)
        self._plain = set(map(loosely, keep))

    def among(self, scored: Scored) -> pa.RecordBatch:
        """Those that have not come before, the most surprising first. An allowed record counts for nothing."""
        found = self._candidates(scored)
        if "silenced" in scored:
            found = found.filter(scored["silenced"][found["position"].to_numpy()] == 0)
        if len(found):
            found = self._not_yet_listed(found, scored)
        firsts = _by_surprise(self._listed_rows(found, scored))
        self.listed.add(firsts)
        return _as_written(firsts)

    def table(self) -> pa.RecordBatch:
        """All so far, as `firsts=` has them."""
        return _as_written(self.listed.in_order())

    def _candidates(self, scored: Scored) -> pa.RecordBatch:
        """With their row's `position`, in the order of their records."""
        rows, repertoire = scored.input, self._stage.repertoire
        lists = pa.array([], pa.list_(FIRST))
        if rows and rows.facts.firsts is not None:
            lists = rows.facts.firsts
        elif rows and not scored.grain.is_timed and not scored.grain.is_summary:
            records = rows.renamed({name: name for name in repertoire.columns})
            sightings = repertoire.sightings(records, self._stage.kinds)
            found = repertoire.judged(repertoire.trained_counts, owners_of(rows, ()), sightings)
            lists = repertoire.firsts_of_records(rows, sightings, found)
        firsts = pa.RecordBatch.from_struct_array(lists.flatten())
        firsts = firsts.append_column("position", pc.list_parent_indices(lists))
        return firsts.sort_by([("time", "ascending"), ("line", "ascending")]) if scored.grain.is_summary else firsts

    def _not_yet_listed(self, found: pa.RecordBatch, scored: Scored) -> pa.RecordBatch:
        assert scored.input
        values = mixed(keys_of(found["column"]), keys_of(found["value"]))
        owners = keys_of(owners_of(scored.input.take(found["position"].to_numpy()), scored.grain.entity))
        # Within one window, the stage takes the entities in another order than that of their records.
        is_unknown = np.isin(values, values[np.asarray(found["is_new_to_all"])])
        is_new_to_all = self.listed.are_new(values) & is_unknown
        found = found.set_column(
            found.schema.get_field_index("is_new_to_all"), "is_new_to_all", pa.array(is_new_to_all)
        )
        return found.filter(self.listed.are_new(mixed(values, owners)))

    def _listed_rows(self, found: pa.RecordBatch, scored: Scored) -> pa.RecordBatch:
        rows = found["position"]
        cells = zip(found["value"].to_pylist(), found["column"].to_pylist(), strict=True)
        values = [value if loosely(column) in self._plain else masked(value, column) for value, column in cells]
        ours = [
            scored.batch["row"].take(rows),
            *(found[name] for name in ("source", "line", "column")),
            pa.array(values, pa.string()),
            pc.if_else(found["is_new_to_all"], "all", "entity"),
        ]
        columns = dict(zip(COLUMNS, ours, strict=True))
        for name in self._shown:
            cells_of_rows = scored.cells[name].take(rows) if name in scored.cells else pa.nulls(len(rows), pa.string())
            columns[name_in_list(name)] = cells_of_rows
        figures = [pc.round(found["surprise"], 2), found["records"]]
        times = (
            pc.coalesce(found["time"], scored.batch["time"].take(rows))
            if self._has_times
            else pa.nulls(len(rows), pa.int64())
        )
        return pa.record_batch(columns | dict(zip(FIGURES, figures, strict=True)) | {TIME: times})


def name_in_list(column: str) -> str:
    """An input's column must not take the name of one of ours."""
    return f"input_{column}" if column in (*COLUMNS, *FIGURES, TIME) else column


def _as_written(firsts: pa.RecordBatch) -> pa.RecordBatch:
    return firsts.drop_columns([TIME])


def _by_surprise(firsts: pa.RecordBatch) -> pa.RecordBatch:
    return firsts.sort_by([("surprise", "descending")])
