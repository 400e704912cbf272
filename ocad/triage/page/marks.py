"""What can be marked on a page: lines for `data.feedback`, each with the alerts that it is about, and rules."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ocad.errors import printable
from ocad.features.times import SECOND
from ocad.scoring.fingerprints import Fingerprints
from ocad.scoring.output import output
from ocad.scoring.scored import Scored
from ocad.tables import Role
from ocad.tables.names import loosely
from ocad.tables.writer import TextForm
from ocad.triage.page import rounds
from ocad.triage.page.entries import Entries
from ocad.triage.page.outline import Outline
from ocad.triage.rules import rule_for

_MOST_OF_AN_ENTRY = 500
_MOST_LINES, _MOST_ALERTS = 20_000, 200_000
_MOST_FIELDS = 50
_PRINT = 0xFFFFFF  # enough of a fingerprint to tell two alerts in one place apart
_UNNEEDED = ("priority", "windows", "alerts", "episodes", "episode_alerts", "urgency", "silenced")
_RESERVED = {loosely(name) for name in ("verdict", rounds.ROUND, rounds.TIME, rounds.FOLDER, rounds.CHECKSUM)}


def feedback(entries: Entries, count: int) -> dict[str, Any]:
    """For the script: the lines of the first entries, as a CSV's cells. A line is an episode of windows, or a row."""
    outline, trained, source = entries.outline, entries.trained, entries.source
    chosen = _chosen(outline, count)
    rows = np.concatenate([np.empty(0, int), *chosen])
    table = (outline.cases.episodes if outline.alerts.keys.count else outline.alerts).take(rows)
    batch = output(table, 0, is_located=True)
    batch = batch.drop_columns([name for name in _UNNEEDED if name in table and name not in table.cells])
    batch = batch.drop_columns([name for name in batch.column_names if loosely(name) in _RESERVED])
    batch = batch.add_column(len(batch.columns) - 1, rounds.FOLDER, pa.repeat(printable(str(Path.cwd())), len(batch)))
    if not table.keys.count and trained.time_column not in table.cells:
        batch = batch.add_column(len(batch.columns) - 1, rounds.CHECKSUM, _checksums(table, source.is_watched))
    form = TextForm(",")
    columns = [batch.select([name]) for name in batch.column_names]
    cells = zip(*(form.rows(column).to_pylist() for column in columns), strict=True)
    lines = zip(cells, _owners(entries, table), _alerts(outline, rows), strict=True)
    return {
        "fields": list(trained.reader.layout[:_MOST_FIELDS]),
        "features": Fingerprints(trained.stage, trained.encoder).prefix,
        "inputs": _hash(Path.cwd(), *source.inputs) if all(path.is_file() for path in source.inputs) else "",
        "columns": [form.header(column).decode().rstrip("\n") for column in columns],
        "lines": [[next(lines) for _ in each] for each in chosen],
    }


def _chosen(outline: Outline, count: int) -> list[np.ndarray]:
    """For each entry, the positions of its episodes if the alerts are windows, and else those of its alerts."""
    chosen: list[np.ndarray] = []
    lines, alerts, scores = 0, 0, outline.alerts["score"]
    for entry in range(min(count, outline.size)):
        members = outline.members(outline.parts(entry))
        if outline.alerts.keys.count:
            rows = np.unique(outline.cases.members[members])
            alerts += len(members)
        else:
            rows = members[np.argsort(-scores[members], kind="stable")]
        chosen.append(rows[:_MOST_OF_AN_ENTRY])
        lines += len(chosen[-1])
        if lines >= _MOST_LINES or alerts >= _MOST_ALERTS:
            break
    return chosen


def _checksums(rows: Scored, is_watched: bool) -> pa.Array:
    """A watch's file may have been rotated since the row was read."""
    names = rows.batch["source"].to_pylist()
    sums = {name: rounds.UNKNOWN if is_watched else rounds.checksum(Path(name)) for name in set(names)}
    return pa.array([sums[name] for name in names], pa.string())


def _owners(entries: Entries, table: Scored) -> list[str]:
    """Who each line is about, in terms that neither a new model, `keep` nor a file's name changes."""
    keys, roles = table.keys, entries.trained.encoder.roles
    telling = (Role.IDENTIFIER, Role.ADDRESS, Role.TIME)
    names = keys.entity if keys.count else sorted(name for name in table.cells if roles.get(name) in telling)
    cells = [table.cells[name].to_pylist() for name in names]
    return [_hash(keys.count, keys.length, *(column[row] for column in cells)) for row in range(len(table))]


def _alerts(outline: Outline, rows: np.ndarray) -> list[list[list[int]]]:
    """Each line's alerts: a window's start or a row's line, its number of records, and a part of its fingerprint."""
    alerts, keys = outline.alerts, outline.alerts.keys
    prints = (alerts["fingerprint"] & np.uint64(_PRINT)).astype(int)
    if not keys.count:
        return [[[line, 1, each]] for line, each in np.stack([alerts["line"], prints], axis=1)[rows].tolist()]
    starts = outline.times // SECOND if keys.length else np.zeros(len(alerts), int)
    figures = np.stack([starts, alerts.cells[keys.count].to_numpy(), prints], axis=1)
    order = np.argsort(outline.cases.members, kind="stable")
    edges = np.r_[0, np.cumsum(np.bincount(outline.cases.members))]
    return [figures[order[edges[row] : edges[row + 1]]].tolist() for row in rows]


def _hash(*parts: object) -> str:
    return hashlib.blake2s(ascii(list(map(str, parts))).encode(), digest_size=4).hexdigest()


def rules(worst: Scored, columns: Sequence[str]) -> list[str]:
    """For each row, the rule that covers its entity."""
    cells = (worst.cells[name].cast("string").fill_null("").to_pylist() for name in columns)
    return [rule_for(dict(zip(columns, values, strict=True))) for values in zip(*cells, strict=True)]
