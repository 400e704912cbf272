"""Which stage a table needs, by the keys that say whose each record is and when. And the table through that stage."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from ocad.data.base.labelled import NORMAL, Labelled
from ocad.errors import InputError, listing
from ocad.features.context import ContextStage
from ocad.features.feature import Kind
from ocad.features.history import owners_of
from ocad.features.records import Records
from ocad.features.repertoire import Repertoire
from ocad.features.stage import Stage
from ocad.features.times.calendar import Timekeeper
from ocad.features.times.clock import SECOND, Clock, is_date, is_time_of_day, time_text
from ocad.features.windows import Windows
from ocad.features.windows.fit import fit_windows
from ocad.quiet import without_notes
from ocad.tables import Chunk, Role, Rows, Table
from ocad.tables.chunk import Skipped
from ocad.tables.names import find_columns
from ocad.tables.roles import SAMPLE_ROWS
from ocad.threads import without_pauses

_MOST_LEVELS = 4000  # each pair of them has weights in the detector

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TimeKeys:
    entity: tuple[str, ...] = ()
    length: int | None = None
    time: str | None = None
    time_format: str | None = None
    time_zone: str | None = None

    @property
    def is_timed(self) -> bool:
        return bool(self.length or self.time)

    @property
    def makes_windows(self) -> bool:
        return bool(self.length or (self.entity and not self.time))

    def fit(self, normal: Rows, roles: Mapping[str, Role], clock: Clock | None = None) -> Records | Windows:
        table = normal.table
        try:
            entity = tuple(dict.fromkeys(find_columns("data.entity", self.entity, table.names, table.source)))
        except InputError as error:
            text = next((name for name, role in roles.items() if role is Role.TEXT), None)
            hint = f"\nFor a name or an address inside a text, pass {text}.user or {text}.address." if text else ""
            raise InputError(f"{error}{hint}") from None
        if clock and clock.column in entity:
            raise InputError(f"data.entity={clock.column} is the time column. Name who or what each record is about.")
        keys = [*entity, *(clock.columns if clock else ())]
        others = {name: role for name, role in roles.items() if name not in keys}
        if self.makes_windows:
            windows = fit_windows(normal, others, entity, self.length, clock)
            if self.length:
                return windows
            return replace(windows, repertoire=windows.repertoire.learnt_from(normal, entity, windows.kinds))
        return Records.fit(normal, others, entity, clock)

    def clock(self, normal: Rows, roles: Mapping[str, Role]) -> Clock:
        sample = normal.spread(SAMPLE_ROWS).whole()
        times = [name for name, role in roles.items() if role is Role.TIME]
        if self.time:
            (column,) = find_columns("data.time", [self.time], sample.names, sample.source)
        elif times:  # of a date and a time of day, it is the second
            column = min(times, key=lambda name: (sample.text(name).null_count, not is_time_of_day(sample, name)))
        else:
            raise InputError(f"data.window needs a time, and {sample.source} shows none. Name it with data.time.")
        others = [name for name in times if name != column]
        date = others[0] if others and is_time_of_day(sample, column) and is_date(sample, others[0]) else None
        clock = Clock.fit(sample, column, date, self.time_zone, self.time_format)
        if not self.time and len(times) > len(clock.columns):
            log.warning("Of the time columns %s, windows follow %s (data.time decides).", listing(times), column)
        if clock.lacks_date:
            log.warning("Column %s has no date, so a new day starts when it goes back by over 12 hours.", column)
        elif clock.lacks_year and not sample.dating.year:
            first = _real_times(sample, clock)[:1]
            log.warning(
                "Column %s has no year. By the file's date it starts at %s (data.year decides).",
                *(column, listing(time_text(first).to_pylist())),
            )
        if self.time_zone and clock.lacks_date:
            log.warning("Without a date, data.time_zone cannot tell when the clocks change. Times stay as written.")
            return replace(clock, zone=None)
        return clock


def _real_times(records: Chunk, clock: Clock) -> np.ndarray:
    """Of those that can be read."""
    with without_notes():
        sound, written = replace(records, skipped=Skipped()).read_sound(clock.read)
        return Timekeeper(clock)(sound, written, owners_of(sound, ())) if len(sound) else written


def with_sound_times(records: Labelled, clock: Clock | None, skipped: Skipped | None) -> Labelled:
    """Without the records whose time cannot be read, if damaged ones are to be `skipped`."""
    if not clock or not skipped:
        return records
    sound = [replace(chunk, skipped=skipped).read_sound(clock.read)[0].lines - 1 for chunk in records.rows.chunks()]
    is_sound = np.isin(records.rows.index, np.concatenate(sound))
    if not is_sound.any():
        raise InputError(f"{records.rows.table.source} has no time that can be read in column {clock.column}.")
    if is_sound.all():
        return records
    kept = records[is_sound]
    batches = [chunk.batch for chunk in kept.rows.chunks()]
    dating = records.rows.table.dating
    dating = replace(dating, starts=tuple(np.searchsorted(kept.rows.index, dating.starts).tolist()))
    table = replace(records.rows.table, batches=batches, sizes=list(map(len, batches)), dating=dating)
    return Labelled(table.rows(), kept.groups)


def in_order_of_time(records: Labelled, stage: Records) -> Labelled:
    """So that the latest rows are held out, even from a table that lists one entity after another."""
    assert stage.clock
    whole = records.rows.whole()
    times = Timekeeper(stage.clock)(whole, stage.clock.read(whole), owners_of(whole, stage.entity))
    if (np.diff(times) >= 0).all():
        return records
    order = np.argsort(times, kind="stable")
    dating = replace(whole.dating, written_by=(float(times.max() / SECOND),), starts=(0,))  # the files are mixed now
    table = replace(records.rows.table, batches=[whole.batch.take(order)], sizes=[len(order)], dating=dating)
    return Labelled(table.rows(), None if records.groups is None else records.groups[order])


def _marked(records: Labelled, stage: Stage, state: Any) -> Iterator[Chunk]:
    """The stage's rows with the fact `mark`: 0 if normal, and else the number of their kind of anomaly."""
    marks = np.zeros(len(records))
    for mark, kind in enumerate(records.anomaly_groups, 1):
        marks[records.is_in([kind])] = mark
    chunks = (chunk.with_facts(mark=pa.array(marks[chunk.lines - 1])) for chunk in records.rows.chunks())
    for rows in chain(without_pauses(stage.fed(state, chunks)), stage.flush(state)):
        has_records = ~np.isnan(np.asarray(rows.facts.mark))  # an empty window has no label
        yield rows if has_records.all() else rows.take(np.flatnonzero(has_records))


def staged(records: Labelled, stage: Stage) -> Labelled:
    """A window is an anomaly if any of its records is, and of that one's kind."""
    if not stage.features:
        return records
    table, chunks = records.rows.table, list(filter(len, _marked(records, stage, stage.start())))
    if not stage.grain.is_summary:
        table = replace(table, batches=[rows.batch for rows in chunks], sizes=list(map(len, chunks)), has_header=True)
        return Labelled(table.rows(), records.groups)
    rows = Table.of_chunks(chunks, f"the windows of {table.source}").rows()
    kinds = np.array([NORMAL, *records.anomaly_groups], object)
    highest = np.concatenate([np.asarray(chunk.facts.mark) for chunk in chunks]).astype(int)
    return Labelled(rows, None if records.groups is None else kinds[highest])


def with_context(
    records: Labelled, inner: Records | Windows, held_out: float, like: Stage | None
) -> tuple[ContextStage, ContextStage]:
    """The stage for new rows, and that for these. Neither learns its habits from the latest, which are `held_out`."""
    from ocad.features.context.fit import fit_context

    if (levels := sum(feature.kind is Kind.LEVEL for feature in inner.features.values())) > _MOST_LEVELS:
        raise InputError(
            f"{records.rows.table.source} has {levels:,} numeric columns, and a series may have {_MOST_LEVELS:,}.\n"
            "Leave some out with data.drop, or train without data.time."
        )
    inner = replace(inner, repertoire=Repertoire(inner.repertoire.columns))  # no record may vouch for itself
    state = inner.start()
    chunks = [rows.take(np.flatnonzero(np.asarray(rows.facts.mark) == 0)) for rows in _marked(records, inner, state)]
    count = sum(map(len, chunks))
    if not count:
        raise InputError(f"{records.rows.table.source} has no normal {inner.grain.noun} to train on.")
    early = Chunk.joined(chunks)[: max(count - round(count * held_out), 1)]
    context, for_training = fit_context(inner, early, like)
    for name in set(context.roles).intersection(inner.layout):
        if context.roles[name] is Role.NUMBER and not inner.grain.is_summary:
            raise InputError(f"Column {name} has the name of a feature that data.time makes. Rename it.")
    assert state.seen
    return replace(context, inner=replace(inner, repertoire=inner.repertoire.holding(state.seen))), for_training


def without_suspects(rows: Labelled, stage: Stage) -> tuple[Labelled, list[str]]:
    """Normal rows that the context shows to be far from normal would set the threshold, and hide all like them."""
    if not isinstance(stage, ContextStage):
        return rows, []
    whole, remarks = rows.rows.whole(), []
    is_attack, is_accident = (find(whole) & ~rows.is_anomaly for find in (stage.suspects, stage.accidents))
    if is_attack.any():
        entity = stage.grain.entity
        names = Counter(owners_of(whole.without_secrets(entity), entity).filter(is_attack).to_pylist())
        named = listing((name.replace("\0", " ") for name, _ in names.most_common()), most=5)
        remarks.append(
            f"Left out {is_attack.sum():,} windows in which {named} reach far more values or call far more steadily "
            "than the others. Such ones will get alerts."
        )
    if is_accident.any():
        remarks.append(f"Left out {is_accident.sum():,} {stage.grain.noun} around a rare outage or a wild value.")
    return rows[~is_attack & ~is_accident], remarks
