"""The list of firsts, as the page words it."""

from typing import NamedTuple

import pyarrow as pa

from ocad.scoring.trained import Trained
from ocad.triage.firsts import TIME, name_in_list
from ocad.triage.page.command import entity_text
from ocad.triage.wording import counted, moment


class FirstLine(NamedTuple):
    column: str
    value: str
    whose: str
    place: str


def first_lines(firsts: pa.RecordBatch, trained: Trained) -> list[FirstLine]:
    lines = []
    for first in firsts.to_pylist():
        entity = entity_text("\0".join(first[name_in_list(name)] or "" for name in trained.stage.grain.entity))
        after = f"after {counted(first['earlier_records'], 'record')}"
        if not trained.stage.grain.entity:
            whose = f"New, {after}."
        else:
            whose = f"New to {'all, by ' if first['new_to'] == 'all' else ''}{entity}, {after}."
        time = "" if first[TIME] is None else f"{moment(first[TIME], trained.time_zone):%Y-%m-%d %H:%M:%S}, "
        lines.append(FirstLine(first["column"], first["value"], whose, f"{time}{first['source']}:{first['line']}"))
    return lines
