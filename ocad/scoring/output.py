"""The columns in which users get a scored table."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ocad.features.stage import Grain
from ocad.scoring.fingerprints import FINGERPRINT, spelt
from ocad.scoring.reasons import REASON_COLUMNS
from ocad.scoring.scored import Scored
from ocad.tables.names import loosely, match_names

if TYPE_CHECKING:
    import pandas as pd

URGENCY, LATE = "urgency", "late"
_OF_SCORES = ("row", "score", "p_value", "anomaly")
_OF_GROUPS = ("priority", "windows", "alerts", "episodes", "episode_start", "episode_end", "episode_alerts")


def output(scored: Scored, reasons: int, is_located: bool) -> pa.RecordBatch:
    """`is_located` adds the files and lines of each row."""
    first = [*_OF_SCORES, "silenced", *(("source", "line") if is_located else ())]
    columns = {name: scored.batch[name] for name in first if name in scored}
    columns |= {output_name(name, scored.grain, URGENCY in scored): cells for name, cells in scored.cells.items()}
    columns |= {name: scored.batch[name] for name in _OF_GROUPS if name in scored}
    if is_located and scored.grain.is_summary:
        columns["lines"] = pa.array(map(lines_text, scored.batch["places"].to_pylist()), pa.string())
    columns |= scored.explain(scored, reasons)
    columns |= {name: scored.batch[name] for name in (URGENCY, LATE) if name in scored}
    return pa.record_batch(columns | {FINGERPRINT: spelt(scored["fingerprint"])})


def as_frame(batches: Iterable[pa.RecordBatch]) -> "pd.DataFrame":
    """Its index is `row`, so that batches join up."""
    frame = pa.Table.from_batches(batches).to_pandas()
    return frame.set_axis(frame["row"].to_numpy())


def with_lateness(windows: Scored) -> Scored:
    late = None if windows.input is None else windows.input.facts.late
    return windows.with_columns({LATE: np.zeros(len(windows), np.int8) if late is None else late})


def output_name(name: str, grain: Grain, has_urgency: bool) -> str:
    """An input's column must not take the name of one of ours."""
    of_kind = ("lines", "priority", "windows", "episodes", LATE) if grain.is_summary else ("source", "line")
    ours = (*_OF_SCORES, "alerts", FINGERPRINT, *of_kind, *([URGENCY] if has_urgency else []))
    stem, _, number = name.rpartition("_")
    return f"input_{name}" if name in ours or (stem in REASON_COLUMNS and number.isdigit()) else name


def copies_in(output: Sequence[str], names: Sequence[str], grain: Grain) -> dict[str, str]:
    """`{an input's column: its copy}` among an output's columns. Neither ours nor an analyst's verdict is one."""
    has_urgency = URGENCY not in names or f"input_{URGENCY}" in output
    written = {output_name(name, grain, has_urgency): name for name in names}
    ours = (*_OF_GROUPS, "silenced", "source", "line")
    theirs = [
        name
        for name in output
        if name in written or (output_name(name, grain, has_urgency) == name and name not in ours)
    ]
    found = match_names(written, [name for name in theirs if loosely(name) != "verdict"])
    return {written[name]: column for name, column in found.items()}


def lines_text(places: Iterable[Mapping[str, Any]] | None) -> str:
    """`a.log:9-80; b.log:3-5`: in each file, the first and last line that has one of the records."""
    spans: dict[str, tuple[int, int]] = {}
    for place in places or ():
        first, last = spans.get(place["source"], (place["first"], place["last"]))
        spans[place["source"]] = min(first, place["first"]), max(last, place["last"])
    return "; ".join(f"{source}:{first}-{last}" for source, (first, last) in spans.items())


def files_in(lines: str) -> list[str]:
    return re.findall(r"(.+?):\d+-\d+(?:; |$)", lines)
