"""The lines that an analyst's marks become: rows for `data.feedback`, and rules for `allow`."""

from collections.abc import Sequence

import numpy as np

from ocad.scoring.output import output
from ocad.scoring.scored import Scored
from ocad.tables.names import loosely
from ocad.tables.writer import TextForm
from ocad.triage.page.outline import Outline
from ocad.triage.rules import rule_for

_MOST_OF_AN_ENTRY = 500
_MOST_LINES = 20_000
_UNNEEDED = ("priority", "windows", "alerts", "episodes", "episode_alerts", "urgency", "silenced")


def feedback(outline: Outline, entries: int) -> tuple[str, list[list[str]]]:
    """A CSV's header, and the lines of each of the first entries. All lack the last column, `verdict`."""
    chosen: list[np.ndarray] = []
    lines, scores = 0, outline.alerts["score"]
    are_episodes = bool(outline.alerts.keys.count)  # whose row stands for all of its windows
    for entry in range(min(entries, outline.size)):
        parts = outline.parts(entry)
        if are_episodes:
            rows = np.unique(outline.cases.members[outline.members(parts)])
        else:
            rows = outline.members(parts)
            rows = rows[np.argsort(-scores[rows], kind="stable")]
        chosen.append(rows[:_MOST_OF_AN_ENTRY])
        lines += len(chosen[-1])
        if lines >= _MOST_LINES:
            break
    table = outline.cases.episodes if are_episodes else outline.alerts
    batch = output(table.take(np.concatenate([np.empty(0, int), *chosen])), 0, is_located=True)
    batch = batch.drop_columns([name for name in _UNNEEDED if name in table and name not in table.cells])
    batch = batch.drop_columns([name for name in batch.column_names if loosely(name) == "verdict"])
    form = TextForm(",")
    texts = iter(form.rows(batch).to_pylist())
    return form.header(batch).decode().rstrip("\n"), [[next(texts) for _ in rows] for rows in chosen]


def rules(worst: Scored, columns: Sequence[str]) -> list[str]:
    """For each row, the rule that covers its entity."""
    cells = (worst.cells[name].cast("string").fill_null("").to_pylist() for name in columns)
    return [rule_for(dict(zip(columns, values, strict=True))) for values in zip(*cells, strict=True)]
