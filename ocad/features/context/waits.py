"""Rows for the entities whose records came like clockwork, and are overdue while those of others go on.

An entity is missed once, and only after it has been heard in the stream. Its row follows the record that shows it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ocad.compiled import compiled
from ocad.features.context.context import Deadlines
from ocad.tables import Chunk
from ocad.tables.facts import Facts

_FIRST, _PREVIOUS, _NOW, _LAG = range(4)


def with_missed(
    state: Deadlines,
    rows: Chunk,
    owners: pa.Array,
    who: np.ndarray,
    seconds: np.ndarray,
    patience: np.ndarray,
    keys: tuple[Sequence[str], Sequence[str]],
) -> Chunk:
    """`patience` is for each of the habits' entities, and NaN for one that is never missed. `keys` are the columns of
    the entity and of the time. A record that ends a silence which has had its row has no gap.
    """
    if not len(state.heard):
        state.heard, state.is_missed = np.full(len(patience), np.nan), np.zeros(len(patience), bool)
        state.clock = np.array([seconds[0], seconds[0], -np.inf, 0.0])
    entities, firsts = np.unique(who, return_index=True)
    is_new = np.isnan(state.heard[entities]) & ~np.isnan(patience[entities])
    state.names |= zip(entities[is_new].tolist(), owners.take(firsts[is_new]).to_pylist(), strict=True)
    if seconds.max() > state.clock[_NOW]:
        state.latest = _only_time(rows.take(np.array([seconds.argmax()])), keys[1])

    are_back = np.zeros(len(rows), bool)
    found = _overdue(who, seconds, patience, state.heard, state.is_missed, state.clock, are_back)
    gaps = np.where(are_back, np.nan, np.asarray(rows.facts.gap))
    rows = rows.with_facts(gap=pa.array(gaps), is_missed=pa.repeat(False, len(rows)))
    if not found:
        return rows
    shown_by, missed, waits = map(np.array, zip(*found, strict=True))
    added = _missed_rows(state, _only_time(rows.take(shown_by), keys[1]), missed, waits, keys[0])
    added = replace(added, facts=replace(rows.facts.map(lambda fact: pa.nulls(len(added), fact.type)), **_own(added)))
    return Chunk.joined([rows, added]).take(np.argsort(np.r_[np.arange(len(rows)), shown_by], kind="stable"))


def missed_at_the_end(state: Deadlines, patience: np.ndarray, entity: Sequence[str]) -> Chunk | None:
    """No records that lag can come any more, as they might while a table gave one entity after another."""
    if state.latest is None:
        return None
    waits = state.clock[_NOW] - state.heard
    missed = np.flatnonzero((waits > patience) & ~state.is_missed)
    state.is_missed[missed] = True
    return _missed_rows(state, state.latest.take(np.zeros(len(missed), int)), missed, waits[missed], entity)


def never_heard(state: Deadlines, patience: np.ndarray) -> np.ndarray:
    """The positions of those that should have been by now. The input may just be about others."""
    if state.latest is None:
        return np.empty(0, int)
    return np.flatnonzero(np.isnan(state.heard) & (state.clock[_NOW] - state.clock[_FIRST] > patience))


def _only_time(rows: Chunk, time_columns: Sequence[str]) -> Chunk:
    others = {
        field.name: pa.nulls(len(rows), field.type) for field in rows.batch.schema if field.name not in time_columns
    }
    return replace(rows.with_columns(others), facts=Facts(time=rows.facts.time), skipped=None)


def _missed_rows(
    state: Deadlines, blanks: Chunk, missed: np.ndarray, waits: np.ndarray, entity: Sequence[str]
) -> Chunk:
    cells = [state.names[each].split("\0", len(entity) - 1) for each in missed.tolist()]
    columns = {
        name: pa.array([each[at] or None for each in cells], pa.string()).cast(blanks.batch[name].type)
        for at, name in enumerate(entity)
    }
    return blanks.with_columns(columns).with_facts(gap=pa.array(waits), is_missed=pa.repeat(True, len(blanks)))


def _own(rows: Chunk) -> dict[str, pa.Array]:
    return {"time": rows.facts.time, "gap": rows.facts.gap, "is_missed": rows.facts.is_missed}


@compiled
def _overdue(
    who: np.ndarray,
    seconds: np.ndarray,
    patience: np.ndarray,
    heard: np.ndarray,
    is_missed: np.ndarray,
    clock: np.ndarray,
    are_back: np.ndarray,
) -> list[tuple[int, int, float]]:
    """Each miss's row, entity and wait. It takes two records on end to move the clock, or to show that records lag.

    A lag that was seen may come again, and somewhat longer.
    """
    found = []
    soonest = -np.inf
    for row in range(len(who)):
        clock[_NOW] = max(clock[_NOW], min(seconds[row], clock[_PREVIOUS]))
        clock[_LAG] = max(clock[_LAG], clock[_NOW] - max(seconds[row], clock[_PREVIOUS]))
        clock[_PREVIOUS], own = seconds[row], who[row]
        if not np.isnan(patience[own]):
            heard[own], are_back[row], is_missed[own] = seconds[row], is_missed[own], False
            soonest = min(soonest, heard[own] + patience[own])
        now = min(clock[_NOW], seconds[row]) - 2 * clock[_LAG]
        if now > soonest:
            soonest = np.inf
            for entity in range(len(heard)):
                due = np.inf if is_missed[entity] else heard[entity] + patience[entity]
                if due < now:
                    is_missed[entity] = True
                    found.append((row, entity, seconds[row] - heard[entity]))
                elif due < soonest:
                    soonest = due
    return found
