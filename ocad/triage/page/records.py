"""What an entry's records are: how many, to what, and a few of them."""

from collections import Counter
from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np
import pyarrow.compute as pc

from ocad.features.stage import RECORDS
from ocad.features.windows import Windows
from ocad.features.windows.groups import SKETCHED
from ocad.features.windows.summaries import ColumnSummary
from ocad.masking import mask, masked
from ocad.scoring.scored import Scored
from ocad.scoring.trained import Trained
from ocad.tables import Role
from ocad.tables.cells import is_gap, number_text
from ocad.tables.names import words
from ocad.tables.roles import is_of_the_caller, role_by_name
from ocad.tables.units import BOOLEAN
from ocad.triage.page.outline import spread
from ocad.triage.wording import counted, moment, port

_SHOWN = 3
_MOST_FIELDS = 60
_LONGEST_CELL = 120
_MOST_PHRASES = 3
_PEER_WORDS = {"resp", "dst", "dest", "destination", "peer", "server"}
_MANY = 10  # values in one window


class Field(NamedTuple):
    name: str
    text: str
    kind: Literal["cell", "blamed", "time", "place", "note"] = "cell"


Record = list[Field]


def short(text: str) -> str:
    return text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "..."


def examples(trained: Trained, alerts: Scored, blamed: Collection[str]) -> list[Record]:
    """A few records of these alerts, which are in the order of time, in the columns that the detector reads."""
    if alerts.grain.is_summary:
        found = _of_windows(trained, alerts.take(spread(np.flatnonzero(alerts.cells[RECORDS]), _SHOWN)))
    else:
        found = _of_rows(trained, alerts.take(spread(np.arange(len(alerts)), _SHOWN)))
    return [_fitted(record, blamed) for record in found]


def _fitted(record: Record, blamed: Collection[str]) -> Record:
    """Of a very wide one, the first fields and all that are blamed. A gap is shown only if it is."""
    kept, left_out = [], 0
    for name, text, kind in record:
        if kind == "cell" and name in blamed:
            kept.append(Field(name, short(text) or "(missing)", "blamed"))
        elif kind == "cell" and len(kept) >= _MOST_FIELDS:
            left_out += not is_gap(text)
        elif not is_gap(text):
            kept.append(Field(name, short(text), kind))
    return [*kept, Field("", f"and {counted(left_out, 'more field')}", "note")] if left_out else kept


def _of_windows(trained: Trained, alerts: Scored) -> list[Record]:
    kinds = {1: ("first", "middle", "last"), 2: ("first", "last")}.get(len(alerts), ("middle",))
    found, units = {}, trained.reader.units
    for record in (alerts.facts.records[kind][row].as_py() for row in range(len(alerts)) for kind in kinds):
        place = f"{record['source']}:{record['line']}"
        time = f"{moment(record['time'], trained.time_zone):%Y-%m-%d %H:%M:%S}" if alerts.grain.length else ""
        cells = [
            Field(name, masked(cell, name) if isinstance(cell, str) else _number(cell, units.get(name, "")))
            for name, cell in record.get("cells", {}).items()
        ]
        found[place] = [Field("time", time, "time"), *cells, Field("file and line", place, "place")]
    return list(found.values())


def _number(number: float | None, unit: str) -> str:
    """A window keeps its records' numbers, and not how they were spelt."""
    return "" if number is None else f"{number_text(number)} {'' if unit == BOOLEAN else unit}".strip()


def _of_rows(trained: Trained, alerts: Scored) -> list[Record]:
    columns, roles = {**alerts.cells, **alerts.facts.written}, trained.encoder.roles
    texts = {
        name: columns[name].fill_null("").to_pylist() for name in dict.fromkeys([*roles, *columns]) if name in columns
    }
    return [
        [
            Field("file and line", f"{alerts['source'][row]}:{alerts['line'][row]}", "place"),
            *(
                Field(name, each[row], "time" if roles.get(name) is Role.TIME else "cell")
                for name, each in texts.items()
            ),
        ]
        for row in range(len(alerts))
    ]


def targets(trained: Trained, alerts: Scored) -> list[str]:
    """Phrases for what the windows' records mostly have in common, or are spread over. Ports and addresses lead."""
    windows = trained.stage.without_context()
    if not isinstance(windows, Windows):
        return []
    summaries = [each for each in windows.summaries if not each.is_numeric and not is_of_the_caller(each.column)]
    phrases = (_phrase(each, alerts) for each in sorted(summaries, key=_importance))
    return list(filter(None, phrases))[:_MOST_PHRASES]


def _is_port(summary: ColumnSummary) -> bool:
    return role_by_name(summary.column) is Role.PORT


def _is_peer(summary: ColumnSummary) -> bool:
    return summary.kind == "address" and not _PEER_WORDS.isdisjoint(words(summary.column))


def _importance(summary: ColumnSummary) -> int:
    return 0 if _is_port(summary) else 1 if summary.kind in ("address", "text") else 2


def _distinct(alerts: Scored, column: str, counts: list[int]) -> tuple[int, str]:
    """How many values these windows have together, and the words before that if it is not exact."""
    sketches = alerts.facts.sketches.get(column)
    if len(counts) == 1 or sketches is None or len(sketches) - sketches.null_count < len(counts):
        return max(counts), "" if len(counts) == 1 else "at least "
    lowest = np.unique(sketches.flatten())
    if max(counts) <= SKETCHED:
        return len(lowest), ""
    return max(int(float(f"{(SKETCHED - 1) * 2**32 / int(lowest[SKETCHED - 1]):.2g}")), *counts), "about "


def _phrase(summary: ColumnSummary, alerts: Scored) -> str | None:
    """A window tells only of its commonest value, so each share is a lower bound."""
    windows = list(filter(None, alerts.facts.commonest[summary.column].to_pylist()))
    counts: Counter[str] = Counter()
    for window in windows:
        counts[window["value"]] += window["count"]
    if not counts.total():
        return None
    ((value, count),) = counts.most_common(1)
    share = count / pc.sum(alerts.cells[RECORDS]).as_py()
    distinct, roughly = _distinct(alerts, summary.column, [window["distinct"] for window in windows])
    is_everybodys = _importance(summary) == 2 and summary.common in ((value,), (mask(value),))
    value = masked(value, summary.column)
    if share > 0.5 and not is_everybodys:
        how_many = "all" if share == 1 else "most"
        if _is_port(summary):
            return f"{how_many} to port {port(value)}"
        return f"{how_many} {'to' if _is_peer(summary) else f'with {summary.column}'} {short(value)}"
    if _is_port(summary) or (_importance(summary) == 1 and distinct > 1) or distinct >= _MANY:
        if _is_port(summary) or _is_peer(summary):
            return f"to {roughly}{counted(distinct, 'port') if _is_port(summary) else f'{distinct:,} addresses'}"
        return f"with {roughly}{distinct:,} values of {summary.column}"
    return None
