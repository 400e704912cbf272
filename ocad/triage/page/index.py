"""What the page's script searches: every entry and entity, packed so that 100,000 of them fit."""

import base64
import gzip
import json
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ocad.errors import printable
from ocad.features.times.clock import SECOND
from ocad.tables import Role
from ocad.triage.page.entries import Entries
from ocad.triage.page.marks import feedback, labels, rules
from ocad.triage.page.source import entity_text
from ocad.triage.rules import rule_for

_MOST_ENTRIES = 250_000
_MOST_MARKED = 20_000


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
    spans = (outline.spans[:parts] // SECOND - origin) * outline.has_time
    reasons: dict[str, int] = {}
    blamed = [[reasons.setdefault(printable(each.name), len(reasons)) for each in found] for found in entries.findings]
    markable, who = feedback(entries, marked), _who(entries)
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
        "feedback": markable,
        "rules": rules(worst, who),
        "labels": labels(entries, worst),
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
