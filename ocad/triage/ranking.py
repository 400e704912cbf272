"""Which rows of a scored table make the list that was asked for: all, the worst alerts, or one for each entity."""

from collections.abc import Iterable, Iterator

import numpy as np

from ocad.features.stage import Grain
from ocad.scoring.output import URGENCY
from ocad.scoring.scored import Scored
from ocad.triage.casebook import Casebook
from ocad.triage.cases import highest_of

_HELD_VALUES = 1 << 21


def listed(
    stream: Iterable[Scored], grain: Grain, is_grouped: bool, top: int | None, casebook: Casebook | None = None
) -> Iterable[Scored]:
    """A `casebook` sees all rows in any case."""
    if is_grouped and grain.is_summary:  # an entity is ranked by all its windows, and not by its worst
        casebook = casebook or Casebook()
        for scored in stream:
            casebook.add(scored)
        cases = casebook.cases()
        return [cases.episodes.take(cases.leaders()[:top])]
    if casebook:
        stream = _seen_by(casebook, stream)
    return [shortlist(stream, top, is_grouped)] if is_grouped or top else stream


def _seen_by(casebook: Casebook, stream: Iterable[Scored]) -> Iterator[Scored]:
    for scored in stream:
        casebook.add(scored)
        yield scored


def shortlist(stream: Iterable[Scored], top: int | None, is_grouped: bool) -> Scored:
    """Worst first. If `is_grouped`, each entity's worst alert stands for it, and `alerts` counts all of them.

    Memory grows with the list, not with the stream.
    """
    parts: list[Scored] = []
    waiting = 0
    for scored in stream:
        alerts = scored.alerts()
        if len(alerts) or not parts:
            parts.append(alerts.with_columns({"alerts": np.ones(len(alerts), np.int64)}) if is_grouped else alerts)
        waiting += len(alerts)
        room = max(4 * len(parts[0]), _HELD_VALUES // len(alerts.values))  # so that a long list is seldom sorted
        if waiting > room:
            parts, waiting = [_worst(Scored.joined(parts), None if is_grouped else top, is_grouped)], 0
    return _worst(Scored.joined(parts), top, is_grouped)


def _worst(alerts: Scored, top: int | None, is_grouped: bool) -> Scored:
    """Rows that tie are in the order in which they came, and stay in it."""
    order = np.argsort(-alerts["score"], kind="stable")
    if is_grouped:
        entities = alerts.batch["entity"].dictionary_encode().indices.to_numpy()
        alerts = alerts.with_columns({"alerts": np.bincount(entities, alerts["alerts"]).astype(np.int64)[entities]})
        if URGENCY in alerts:
            alerts = alerts.with_columns({URGENCY: highest_of(entities, alerts[URGENCY])[entities]})
        _, firsts = np.unique(entities[order], return_index=True)
        order = order[np.sort(firsts)]
    return alerts.take(order[:top])
