"""Windows in training: choosing their features from a log's normal records, and labelling them."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ocad.data.labelled import NORMAL, Labelled
from ocad.errors import InputError, listing
from ocad.features.stage import Stage
from ocad.features.summaries import RECORDS, ColumnSummary
from ocad.features.times import LEAP_YEAR, Clock, is_date, is_time_of_day
from ocad.features.windows import WINDOW_START, Windows
from ocad.tables import Chunk, Role, Rows, Table
from ocad.tables.names import find_columns
from ocad.tables.roles import SAMPLE_ROWS

_STEADY_SHARE = 0.9  # of the gaps, that lie within a tenth of the usual one

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WindowKeys:
    entity: str | None
    length: int | None
    time: str | None
    time_format: str | None

    def fit(self, normal: Rows, roles: Mapping[str, Role]) -> Windows:
        table, sample = normal.table, normal.spread(SAMPLE_ROWS).whole()
        entity = self.entity and find_columns("data.entity", [self.entity], table.names, table.source)[0]
        clock = self._clock(sample, roles)
        if clock and clock.column == entity:
            raise InputError(f"data.entity={entity} is the time column. Name who or what each record is about.")
        if entity in (RECORDS, WINDOW_START):
            raise InputError(f"data.entity={entity}: windows have a column of that name themselves. Rename it.")
        keys = [entity, *(clock.columns if clock else ())]
        others = {name: role for name, role in roles.items() if name not in keys}
        summaries = (
            ColumnSummary.of(sample, name, role, table.units.get(name, ""))
            for name, role in others.items()
            if role.is_feature or role.is_carried
        )
        windows = Windows(entity, self.length, clock, tuple(filter(None, summaries)), tuple(table.names))
        return replace(windows, is_steady=_is_steady(normal[:SAMPLE_ROWS].whole(), windows))

    def _clock(self, sample: Chunk, roles: Mapping[str, Role]) -> Clock | None:
        times = [name for name, role in roles.items() if role is Role.TIME]
        if self.time:
            (column,) = find_columns("data.time", [self.time], sample.names, sample.source)
        elif times and self.length:  # of a date and a time of day, it is the second
            column = min(times, key=lambda name: (sample.text(name).null_count, not is_time_of_day(sample, name)))
        elif self.length:
            raise InputError(f"data.window needs a time, and {sample.source} shows none. Name it with data.time.")
        else:
            return None
        others = [name for name in times if name != column]
        date = others[0] if others and is_time_of_day(sample, column) and is_date(sample, others[0]) else None
        clock = Clock(column, self.time_format, date) if self.time_format else Clock.of(sample, column, date)
        if not self.time and len(times) > len(clock.columns):
            log.warning("Of the time columns %s, windows follow %s (data.time decides).", listing(times), column)
        if is_time_of_day(sample, column) and not date:
            log.warning("Column %s has no date, so the records of different days share their windows.", column)
        elif clock.lacks_year:
            log.warning("Column %s has no year, so its times are taken to be in %d.", column, LEAP_YEAR)
        return clock


def _is_steady(records: Chunk, windows: Windows) -> bool:
    if not windows.clock or not windows.length:
        return False
    records = windows.owned(records)
    times, entities = windows.clock.read(records), np.zeros(len(records), int)
    if windows.entity:
        entities = records.categories(windows.entity)[0]
    order = np.lexsort((times, entities))
    gaps = np.diff(times[order])[np.diff(entities[order]) == 0]
    usual = np.median(gaps) if 2 * len(gaps) > len(records) else 0
    return bool(0 < usual <= windows.length and np.mean(np.abs(gaps - usual) <= usual / 10) >= _STEADY_SHARE)


def windowed(records: Labelled, stage: Stage) -> Labelled:
    """The stage's windows of a whole table, if it makes any. One is an anomaly if any record is, and of its kind."""
    if not stage.keys.count:
        return records
    kinds, marks = [NORMAL, *records.anomaly_groups], np.zeros(len(records))
    for mark, kind in enumerate(kinds[1:], 1):
        marks[records.is_in([kind])] = mark
    chunks = records.rows.chunks()
    windows = list(stage(replace(chunk, facts={"mark": pa.array(marks[chunk.lines - 1])}) for chunk in chunks))
    rows = Table.of_chunks(windows, f"the windows of {records.rows.table.source}").rows()
    highest = np.concatenate([chunk.facts["mark"] for chunk in windows]).astype(int)
    return Labelled(rows, None if records.groups is None else np.array(kinds, object)[highest])
