"""The data for the page's script, packed so that 100,000 entities fit: what it searches, and what can be marked.

Marks are lines for `data.feedback`, each with the alerts that it is about, and rules for `allow`. The browser keeps
them for later pages, so their secrets are masked even where this page shows them.
"""

import base64
import gzip
import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ocad.errors import printable
from ocad.features.stage import RECORDS
from ocad.features.times.clock import SECOND
from ocad.masking import masked, masked_cells
from ocad.scoring.fingerprints import Fingerprints
from ocad.scoring.output import URGENCY, output, output_name
from ocad.scoring.scored import Scored
from ocad.tables import Role
from ocad.tables.names import loosely
from ocad.tables.writer import TextForm, is_stream
from ocad.triage.allow import rule_for
from ocad.triage.page import rounds
from ocad.triage.page.command import entity_text
from ocad.triage.page.entries import Entries
from ocad.triage.page.outline import Outline
from ocad.triage.wording import on_the_clock

_MOST_ENTRIES = 250_000
_MOST_MARKED = 20_000
_MOST_OF_AN_ENTRY = 500
_MOST_LINES, _MOST_ALERTS = 20_000, 200_000
_MOST_FIELDS = 50
_UNNEEDED = ("priority", "windows", "alerts", "episodes", "episode_alerts", "urgency", "silenced")
_RESERVED = {loosely(name) for name in ("verdict", *rounds.COLUMNS)}


def quiet_entities(entries: Entries) -> np.ndarray:
    """Those that were seen, and have no alert."""
    outline = entries.outline
    if outline.kind != "entity":
        return np.empty(0, int)
    return np.setdiff1d(np.arange(len(outline.cases.timeline.names)), outline.owners)


def packed_index(entries: Entries, allowed: Collection[str], most_bytes: int) -> str:
    """In base64, in which no text from a log can end its element. To fit, marks go first, and then the last names."""
    marked, named = _MOST_MARKED, _MOST_ENTRIES
    while True:
        index = _index(entries, allowed, max(marked, entries.shown), max(named, entries.shown))
        text = base64.b64encode(gzip.compress(json.dumps(index, separators=(",", ":")).encode(), 6, mtime=0)).decode()
        if len(text) <= most_bytes or named <= entries.shown:
            return text
        if marked > entries.shown:
            marked //= 4
        else:
            named = min(named, max(len(index["titles"]), len(index["quiet"]["names"]))) * 3 // 4


def _index(entries: Entries, allowed: Collection[str], marked: int, named: int) -> dict[str, Any]:
    outline, timeline = entries.outline, entries.outline.cases.timeline
    parts, quiet = int(outline.first_parts[min(named, outline.size)]), quiet_entities(entries)
    origin = int(timeline.times.min()) // SECOND if len(timeline.times) else 0
    spans = outline.spans[:parts] * outline.has_time
    if zone := entries.trained.time_zone:  # the script knows only what the clocks show
        spans = np.array([on_the_clock(time, zone) for time in spans.ravel().tolist()], int).reshape(-1, 2)
    spans = (spans // SECOND - origin) * outline.has_time
    reasons: dict[str, int] = {}
    blamed = [[reasons.setdefault(printable(each.name), len(reasons)) for each in found] for found in entries.findings]
    markable, who = _feedback(entries, marked), _who(entries)
    worst = outline.alerts.take(outline.worst[outline.first_parts[: len(markable["lines"])]])
    return {
        "titles": list(map(printable, entries.titles[:named])),
        "partCounts": np.diff(outline.first_parts)[:named].tolist(),
        "origin": origin,
        "starts": spans[:, 0].tolist(),
        "lengths": (spans[:, 1] - spans[:, 0]).tolist(),
        "alerts": outline.sizes[:parts].tolist(),
        "reasons": list(reasons),
        "blamed": blamed,
        "command": printable(entries.command([])),
        "feedback": markable,
        "rules": _rules(worst, who),
        "labels": _labels(entries, worst),
        "ruleStart": rule_for({who[0]: "0"}).removesuffix("0") if len(who) == 1 else None,
        "quiet": {
            "names": list(map(entity_text, timeline.names.take(quiet[:named]).to_pylist())),
            "records": np.bincount(timeline.entities, timeline.records).astype(int)[quiet[:named]].tolist(),
        },
        "allowed": sorted(map(entity_text, allowed))[:named] if outline.kind == "entity" else [],
        "leftOut": sum(max(count - named, 0) for count in (outline.size, len(quiet), len(allowed))),
    }


def _who(entries: Entries) -> Sequence[str]:
    """The columns that a rule names. An episode of all rows has none."""
    if entries.outline.kind != "row":
        return entries.by
    roles = entries.trained.encoder.roles
    return [name for name in entries.outline.alerts.cells if roles.get(name) in (Role.IDENTIFIER, Role.ADDRESS)]


def _feedback(entries: Entries, count: int) -> dict[str, Any]:
    """For the script: the lines of the first entries, as a CSV's cells. A line is an episode of windows, or a row."""
    outline, trained, source = entries.outline, entries.trained, entries.source
    chosen = _chosen(outline, count)
    rows = np.concatenate([np.empty(0, int), *chosen])
    table = _masked((outline.cases.episodes if outline.alerts.grain.is_summary else outline.alerts).take(rows))
    alerts, checksums = _alerts(outline, rows), _checksums(table, source.is_watched)
    batch = output(table, 0, is_located=True)
    batch = batch.drop_columns([name for name in _UNNEEDED if name in table and name not in table.cells])
    batch = batch.drop_columns([name for name in batch.column_names if loosely(name) in _RESERVED])
    batch = batch.add_column(len(batch.columns) - 1, rounds.FOLDER, pa.repeat(printable(str(Path.cwd())), len(batch)))
    if not table.grain.is_summary and trained.time_column not in table.cells:
        batch = batch.add_column(len(batch.columns) - 1, rounds.CHECKSUM, pa.array(checksums, pa.string()))
    if table.grain.length:
        inputs = json.dumps(list(source.patterns))
        needed = [None if all(records for _, records, _ in windows) else inputs for windows in alerts]
        batch = batch.add_column(len(batch.columns) - 1, rounds.INPUTS, pa.array(needed, pa.string()))
    form = TextForm(",")
    columns = [batch.select([name]) for name in batch.column_names]
    cells = zip(*(form.rows(column).to_pylist() for column in columns), strict=True)
    lines = zip(cells, _owners(table), alerts, checksums, strict=True)
    headers = {column.column_names[0]: form.header(column).decode().rstrip("\n") for column in columns}
    return {
        "fields": list(map(masked, trained.reader.layout[:_MOST_FIELDS])),
        "features": Fingerprints(trained.stage, trained.encoder).prefix,
        "inputs": "" if any(map(is_stream, source.inputs)) else _hash(Path.cwd(), *source.inputs),
        "columns": list(headers.values()),
        "identifiers": _copies(entries, headers, Role.IDENTIFIER, Role.ADDRESS),
        "times": _copies(entries, headers, Role.TIME),
        "hasEpisodes": bool(table.grain.length),
        "lines": [[next(lines) for _ in each] for each in chosen],
    }


def _chosen(outline: Outline, count: int) -> list[np.ndarray]:
    """For each entry, the positions of its episodes if the alerts are windows, and else those of its alerts."""
    chosen: list[np.ndarray] = []
    lines, alerts, scores = 0, 0, outline.alerts["score"]
    for entry in range(min(count, outline.size)):
        members = outline.members(outline.parts(entry))
        if outline.alerts.grain.is_summary:
            rows = np.unique(outline.cases.members[members])
            alerts += len(members)
        else:
            rows = members[np.argsort(-scores[members], kind="stable")]
        chosen.append(rows[:_MOST_OF_AN_ENTRY])
        lines += len(chosen[-1])
        if lines >= _MOST_LINES or alerts >= _MOST_ALERTS:
            break
    return chosen


def _masked(rows: Scored) -> Scored:
    counted = RECORDS if rows.grain.is_summary else None
    texts = {name: masked_cells(cells, name) for name, cells in rows.cells.items() if name != counted}
    return replace(rows, cells={**rows.cells, **texts})


def _checksums(rows: Scored, is_watched: bool) -> list[str]:
    """Windows need none. A watch's file may have been rotated since the row was read."""
    if rows.grain.is_summary:
        return [""] * len(rows)
    names = rows.batch["source"].to_pylist()
    sums = {name: rounds.UNKNOWN if is_watched else rounds.checksum(Path(name)) for name in set(names)}
    return [sums[name] for name in names]


def _owners(table: Scored) -> list[str]:
    """Whose windows each line is about. A row has no owner, since the next detector may have other identifiers."""
    grain = table.grain
    if not grain.is_summary:
        return [_hash(None, None)] * len(table)
    cells = [table.cells[name].to_pylist() for name in grain.entity]
    return [_hash(RECORDS, grain.length, *(column[row] for column in cells)) for row in range(len(table))]


def _copies(entries: Entries, headers: Mapping[str, str], *roles: Role) -> list[str]:
    """The headers of the single rows' columns that have these roles."""
    alerts, known = entries.outline.alerts, entries.trained.encoder.roles
    names = [output_name(name, alerts.grain, URGENCY in alerts) for name in alerts.cells if known.get(name) in roles]
    return [] if alerts.grain.is_summary else [headers[name] for name in names if name in headers]


def _alerts(outline: Outline, rows: np.ndarray) -> list[list[list[int]]]:
    """Each line's alerts: a window's start or a row's line, its number of records, and a part of its fingerprint."""
    alerts, grain = outline.alerts, outline.alerts.grain
    prints = (alerts["fingerprint"] & np.uint64(rounds.PRINT)).astype(int)
    if not grain.is_summary:
        return [[[line, 1, each]] for line, each in np.stack([alerts["line"], prints], axis=1)[rows].tolist()]
    starts = outline.times // SECOND if grain.length else np.zeros(len(alerts), int)
    figures = np.stack([starts, alerts.cells[RECORDS].to_numpy(), prints], axis=1)
    order = np.argsort(outline.cases.members, kind="stable")
    edges = np.r_[0, np.cumsum(np.bincount(outline.cases.members))]
    return [figures[order[edges[row] : edges[row + 1]]].tolist() for row in rows]


def _hash(*parts: object) -> str:
    return hashlib.blake2s(ascii(list(map(str, parts))).encode(), digest_size=4).hexdigest()


def _rules(worst: Scored, columns: Sequence[str]) -> list[str]:
    """For each row, the rule that covers its entity."""
    return [rule_for(dict(zip(columns, values, strict=True))) for values in _cells(_masked(worst), columns)]


def _labels(entries: Entries, worst: Scored) -> dict[int, str]:
    """By entry, what its marks are called in place of a title that may show a secret."""
    if entries.outline.kind == "episode":
        return {}
    is_row = entries.outline.kind == "row"
    columns = list(worst.cells) if is_row else entries.by
    both = zip(_cells(worst, columns), _cells(_masked(worst), columns), worst["line"], strict=False)
    return {
        entry: f"Line {line}" if is_row else printable(entity_text("\0".join(hidden)))
        for entry, (shown, hidden, line) in enumerate(both)
        if shown != hidden
    }


def _cells(rows: Scored, columns: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(rows.cells[name].cast("string").fill_null("").to_pylist() for name in columns), strict=True)
