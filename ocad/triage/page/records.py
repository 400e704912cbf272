"""What an entry's records are: how many, to what, and a few of them."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from ocad.features.stage import RECORDS
from ocad.features.windows import Windows
from ocad.features.windows.summaries import ColumnSummary
from ocad.masking import mask, masked
from ocad.scoring.scored import Scored
from ocad.scoring.trained import Trained
from ocad.tables import Role
from ocad.tables.cells import is_gap
from ocad.tables.names import words
from ocad.tables.roles import is_of_the_caller, role_by_name
from ocad.triage.page.outline import spread
from ocad.triage.page.wording import counted, moment, port, rounded

_SHOWN = 3
_MOST_COLUMNS = 24
_LONGEST_CELL = 120
_MOST_PHRASES = 3
_PEER_WORDS = {"resp", "dst", "dest", "destination", "peer", "server"}
_MANY = 10  # values in one window


@dataclass(frozen=True)
class Examples:
    header: list[str]
    rows: list[list[str]]


def short(text: str) -> str:
    return text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "..."


def examples(trained: Trained, alerts: Scored) -> Examples | None:
    """A few records of these alerts, which are in the order of time, in the columns that the detector reads."""
    if alerts.grain.is_summary:
        found = _of_windows(alerts.take(spread(np.flatnonzero(alerts.cells[RECORDS]), _SHOWN)))
    else:
        found = _of_rows(trained, alerts.take(spread(np.arange(len(alerts)), _SHOWN)))
    if not found:
        return None
    names = [name for name in found[0] if any(not is_gap(record[name]) for record in found)][:_MOST_COLUMNS]
    return Examples(names, [[short(record[name]) for name in names] for record in found])


def _of_windows(alerts: Scored) -> list[dict[str, str]]:
    kinds = {1: ("first", "middle", "last"), 2: ("first", "last")}.get(len(alerts), ("middle",))
    found = {}
    for record in (alerts.facts.records[kind][row].as_py() for row in range(len(alerts)) for kind in kinds):
        place = f"{record['source']}:{record['line']}"
        time = {"time ": f"{moment(record['time']):%Y-%m-%d %H:%M:%S}"} if alerts.grain.length else {}
        cells = {
            name: masked(value, name) if isinstance(value, str) else _cell(value)
            for name, value in record.get("cells", {}).items()
        }
        found[place] = time | cells | {"file and line": place}
    return list(found.values())


def _of_rows(trained: Trained, alerts: Scored) -> list[dict[str, str]]:
    measures = [name for name, role in trained.encoder.roles.items() if role is Role.MEASURE]
    found = []
    for row, number in enumerate(alerts["row"]):
        record = {name: _cell(cells[row].as_py()) for name, cells in alerts.cells.items()}
        for index, column in enumerate(trained.encoder.columns):
            value = alerts.values[index, row]
            if not trained.stage.feature(column.name).is_of_the_past:
                text = _cell(value) if column.is_scalar else column.text(value)
                record.setdefault(column.name, alerts.texts.get((number, index), text))
        record |= {name: _cell(alerts.facts.told[name].value[row].as_py()) for name in measures}
        found.append({"file and line": f"{alerts['source'][row]}:{alerts['line'][row]}"} | record)
    return found


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else rounded(value, 5)
    return "" if value is None else str(value)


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
    distinct = max(len(counts), *(window["distinct"] for window in windows))
    is_everybodys = _importance(summary) == 2 and summary.common in ((value,), (mask(value),))
    value = masked(value, summary.column)
    if share > 0.5 and not is_everybodys:
        how_many = "all" if share == 1 else "most"
        if _is_port(summary):
            return f"{how_many} to port {port(value)}"
        return f"{how_many} {'to' if _is_peer(summary) else f'with {summary.column}'} {short(value)}"
    if _is_port(summary) or (_importance(summary) == 1 and distinct > 1) or distinct >= _MANY:
        least = "at least " if len(windows) > 1 else ""
        if _is_port(summary) or _is_peer(summary):
            return f"to {least}{counted(distinct, 'port') if _is_port(summary) else f'{distinct:,} addresses'}"
        return f"with {least}{distinct:,} values of {summary.column}"
    return None
