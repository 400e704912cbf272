"""Choose the features of a log's windows from its normal records."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from ocad.errors import InputError
from ocad.features.history import owners_of
from ocad.features.quantities import adds_up, only_rises
from ocad.features.repertoire import Repertoire, followed_columns
from ocad.features.stage import RECORDS
from ocad.features.times.calendar import Timekeeper, to_local
from ocad.features.times.clock import HOUR, Clock
from ocad.features.windows.silence import SETTLING
from ocad.features.windows.slow import SlowCounts
from ocad.features.windows.summaries import ColumnSummary
from ocad.features.windows.windows import WINDOW_START, Windows
from ocad.tables import Chunk, Role, Rows
from ocad.tables.roles import SAMPLE_ROWS, is_of_the_caller

_STEADY_SHARE = 0.9  # of the gaps, that lie within a tenth of the usual one
_PERIODS = (24, 12, 8, 4, 2, 1)  # in hours
_LAST_HOURS = 4
_MANY_VALUES = 16
_FEWEST_WINDOWS = 50
_ALWAYS = 0.995
_IN_TIME = 0.99  # of the records
_LATEST, _IN_NO_ORDER = HOUR, HOUR // 6


def fit_windows(
    normal: Rows, roles: Mapping[str, Role], entity: tuple[str, ...], length: int | None, clock: Clock | None
) -> Windows:
    """`roles` are those of the columns beside the entity and the time."""
    table, sample = normal.table, normal.spread(SAMPLE_ROWS).whole()
    for name in {RECORDS, WINDOW_START}.intersection(entity):
        raise InputError(f"data.entity={name}: windows have a column of that name themselves. Rename it.")
    used = {name: role for name, role in roles.items() if role.is_feature or role.is_carried}
    summaries = (ColumnSummary.fit(normal, sample, name, role) for name, role in used.items())
    windows = Windows(entity, length, clock, tuple(filter(None, summaries)), tuple(table.names))
    summed = {summary.column: roles[summary.column] for summary in windows.summaries}
    windows = replace(windows, repertoire=Repertoire(followed_columns(sample, summed, entity, windows.kinds)))
    if not clock or not length:
        return replace(windows, trained_records=len(normal))
    records, first = _timed(normal, windows, clock), windows.owned(normal[:SAMPLE_ROWS].whole())
    is_steady = _is_steady(records[: len(first)], length)
    readings = tuple(_as_reading(summary, first, records[: len(first)], is_steady) for summary in windows.summaries)
    windows = replace(windows, summaries=readings, is_steady=is_steady)
    slow = _slow_counts(windows, roles, sample, _periods(records, length, clock))
    return replace(windows, slow=slow, expected=_always_there(records, length), lateness=_lateness(records))


def _timed(normal: Rows, windows: Windows, clock: Clock) -> pd.DataFrame:
    """The owner, time and file of each record that is in a window."""
    timekeeper, parts = Timekeeper(clock), [pd.DataFrame({"owner": [], "time": np.empty(0, np.int64), "file": []})]
    for chunk in filter(len, map(windows.owned, normal.chunks())):
        owners = owners_of(chunk, windows.entity)
        times = timekeeper(chunk, clock.read(chunk), owners)
        files = chunk.dating.files_of(chunk.lines)
        parts.append(pd.DataFrame({"owner": owners.to_pandas(), "time": times, "file": files}))
    return pd.concat(parts, ignore_index=True)


def _is_steady(records: pd.DataFrame, length: int) -> bool:
    gaps = records.sort_values("time").groupby("owner").time.diff().dropna()
    usual = gaps.median() if 2 * len(gaps) > len(records) else 0
    return bool(0 < usual <= length and np.mean(np.abs(gaps - usual) <= usual / 10) >= _STEADY_SHARE)


def _as_reading(summary: ColumnSummary, first: Chunk, records: pd.DataFrame, is_steady: bool) -> ColumnSummary:
    """A number can be widely spread without being an amount: if it rises, or if each entity has its own level."""
    if summary.kind != "amount":
        return summary
    by_entity = records.assign(value=first.numbers(summary.column)).sort_values("time").groupby("owner").value
    is_amount = not only_rises(by_entity.diff().to_numpy())
    if is_amount and is_steady:
        is_amount = by_entity.agg(lambda own: adds_up(own.dropna().to_numpy()) and not only_rises(np.diff(own))).all()
    return summary if is_amount else replace(summary, kind="level", is_usually_positive=False)


def _lateness(records: pd.DataFrame) -> int:
    """A connection is logged when it ends, under the time at which it began. So it stands below later ones."""
    behind = records.groupby("owner").time.cummax() - records.time
    if not len(behind) or behind.median() > _IN_NO_ORDER:
        return 0
    return min(round(behind.quantile(_IN_TIME)), _LATEST)


def _always_there(records: pd.DataFrame, length: int) -> tuple[str, ...]:
    """The entities that have records in every window, from when they have settled to the end of the log."""
    present = records.assign(time=_without_gaps(records.time // length, records.file))
    present = present[["owner", "time"]].drop_duplicates().sort_values("time")
    has_settled = present.groupby("owner").time.diff(SETTLING - 1) == SETTLING - 1
    windows = present[has_settled.groupby(present.owner).cummax()].groupby("owner").time
    counts = windows.size()
    is_always = (counts >= _FEWEST_WINDOWS) & (counts >= _ALWAYS * (present.time.max() + 1 - windows.min()))
    return tuple(counts.index[is_always])


def _without_gaps(windows: pd.Series, files: pd.Series) -> pd.Series:
    """The windows' numbers, had each file begun in the window in which those before it end."""
    spans = windows.groupby(files).agg(["min", "max"]).sort_values("min")
    gaps = (spans["min"] - spans["max"].cummax().shift()).fillna(0)
    return windows - files.map(gaps.where(gaps > 1, 0).cumsum()).astype(np.int64)


def _periods(records: pd.DataFrame, length: int, clock: Clock) -> tuple[int, ...]:
    """The longest that some entity's records nearly fill, since training must show how far a count gets in it."""
    local = records.assign(time=to_local(records.time.to_numpy(), clock.zone))
    for hours in _PERIODS:
        times = local.groupby(["owner", local.time // (hours * HOUR)]).time
        if (times.max() - times.min()).max() >= 0.75 * hours * HOUR:
            wanted = (_LAST_HOURS, hours) if hours > 2 * _LAST_HOURS else (hours,)
            return tuple(each for each in wanted if each * HOUR >= 4 * length)
    return ()


def _slow_counts(
    windows: Windows, roles: Mapping[str, Role], sample: Chunk, hours: tuple[int, ...]
) -> SlowCounts | None:
    """A caller draws its own port at random, so that says nothing of whom it calls."""
    names = [summary.column for summary in windows.summaries if not summary.is_numeric]
    names = [name for name in names if roles[name] is not Role.PORT or not is_of_the_caller(name)]
    peer = [name for name in names if roles[name] in (Role.ADDRESS, Role.PORT)]
    varied = [name for name in names if name in peer or len(sample.text(name).unique()) >= _MANY_VALUES]
    counts_calls = not windows.is_steady and bool(windows.entity or peer)
    may_be_empty = any(summary.is_usually_positive for summary in windows.summaries)
    slow = SlowCounts(hours, tuple(varied), tuple(peer or varied[:1]), counts_calls, counts_calls and may_be_empty)
    return slow if hours and slow.features else None
