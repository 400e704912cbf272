"""The keys that say whose each record is and when, and the stage that follows from them and from the normal records."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ocad.data.labelled import Labelled
from ocad.data.windowing import fit_windows
from ocad.errors import InputError, listing
from ocad.features.calendar import Timekeeper
from ocad.features.memory import owners_of
from ocad.features.records import Records
from ocad.features.summaries import is_flag
from ocad.features.texts import Text
from ocad.features.times import SECOND, Clock, is_date, is_time_of_day, time_text
from ocad.features.windows import Windows
from ocad.quiet import without_notes
from ocad.tables import Chunk, Role, Rows
from ocad.tables.damage import Skipped
from ocad.tables.names import find_columns
from ocad.tables.roles import SAMPLE_ROWS
from ocad.tables.units import BOOLEAN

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
        table, sample = normal.table, normal.spread(SAMPLE_ROWS).whole()
        entity = tuple(dict.fromkeys(find_columns("data.entity", self.entity, table.names, table.source)))
        if clock and clock.column in entity:
            raise InputError(f"data.entity={clock.column} is the time column. Name who or what each record is about.")
        keys = [*entity, *(clock.columns if clock else ())]
        others = {name: role for name, role in roles.items() if name not in keys}
        if self.makes_windows:
            return fit_windows(normal, others, entity, self.length, clock)
        features = tuple(name for name, role in others.items() if role.is_feature)
        units = {name: table.units.get(name, "") for name in features if others[name] is Role.NUMBER}
        units |= {name: BOOLEAN for name, unit in units.items() if not unit and is_flag(sample.numbers(name))}
        texts = tuple(Text.of(sample, name) for name, role in others.items() if role is Role.TEXT)
        return Records(features, units, texts, tuple(table.names), entity, clock)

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
        clock = Clock.of(sample, column, date, self.time_zone, self.time_format)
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
