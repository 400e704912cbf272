"""A stream's state goes from one detector's stage to that of its successor, whose rows have the same keys."""

import logging
from dataclasses import replace
from typing import Any

import pyarrow as pa

from ocad.errors import listing
from ocad.features.context import ContextStage, Histories
from ocad.features.records import Order, Records
from ocad.features.stage import Stage
from ocad.features.windows import OpenWindows, Windows
from ocad.features.windows.backlog import Backlog

log = logging.getLogger(__name__)


def handed_over(state: Any, old: Stage, new: Stage, wait: int | None) -> Any:
    """All of the state that still holds. The two stages may also be the same."""
    inner = _of_inner(state.inner if isinstance(old, ContextStage) else state, old.without_context(), new, wait)
    if not isinstance(new, ContextStage):
        return inner
    if old == new:
        return replace(state, inner=inner)
    if isinstance(old, ContextStage) and type(old) is type(new) and _measures(old) == _measures(new):
        return Histories(inner, state.memories)  # all else starts from the new habits
    log.warning("The new detector follows other measures, so the entities' recent histories start anew.")
    return Histories(inner)


def _measures(context: ContextStage) -> tuple[tuple[str, ...], ...]:
    return context.levels, context.counts, context.watched


def _of_inner(state: Any, old: Stage, new: Stage, wait: int | None) -> Any:
    new = new.without_context()
    if isinstance(state, Order | OpenWindows) and old.repertoire != new.repertoire:
        state.seen = new.repertoire.start()
    if isinstance(old, Windows) and isinstance(new, Windows):
        return _of_windows(state, old, new, wait)
    if isinstance(old, Records) and isinstance(new, Records):
        return state if old.clock == new.clock else new.start(wait)
    return state if old == new else new.start(wait)


def _of_windows(state: OpenWindows, old: Windows, new: Windows, wait: int | None) -> OpenWindows:
    fresh = new.start(wait)
    assert state.watermark
    assert fresh.watermark
    state.watermark.wait = fresh.watermark.wait
    state.silences.keep(state.silences.names.filter(new.are_expected(state.silences.names)))
    if old.expected != new.expected:
        state.watermark.lateness = fresh.watermark.lateness
    if old.clock != new.clock:
        state.timekeeper = fresh.timekeeper
    if old != new:
        state.backlog = Backlog(_with_columns_of(new, records, old) for records in state.backlog.take())
        state.last_row = None
    return state


def _with_columns_of(new: Windows, records: pa.Table, old: Windows) -> pa.Table:
    """A summary's column is named by its position."""
    kept = {(each.column, each.is_numeric): records[str(at)] for at, each in enumerate(old.summaries)}
    if lacking := [each.column for each in new.summaries if (each.column, each.is_numeric) not in kept]:
        log.warning("The open windows lack %s, which only the new detector uses. It counts as gaps.", listing(lacking))
    columns = {"time": records["time"]}
    for at, each in enumerate(new.summaries):
        gaps = pa.nulls(len(records), pa.float64() if each.is_numeric else pa.string())
        columns[str(at)] = kept.get((each.column, each.is_numeric), gaps)
    return pa.table(columns | {name: records[name] for name in records.column_names if not name.isdigit()})
