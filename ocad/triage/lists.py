"""Which rows of a scored table make the list that was asked for."""

from collections import deque
from collections.abc import Iterable

from ocad.features.stage import Grain
from ocad.scoring.scored import Scored
from ocad.triage.casebook import Casebook
from ocad.triage.shortlist import shortlist


def listed(
    stream: Iterable[Scored], grain: Grain, is_grouped: bool, top: int | None, casebook: Casebook | None = None
) -> Iterable[Scored]:
    """All rows, or the worst alerts, or one for each entity. A `casebook` sees all rows in any case."""
    if is_grouped and grain.is_summary:  # an entity is ranked by all its windows, and not by its worst
        casebook = casebook or Casebook()
        deque(casebook(stream), maxlen=0)
        cases = casebook.cases()
        return [cases.episodes.take(cases.leaders()[:top])]
    if casebook:
        stream = casebook(stream)
    return [shortlist(stream, top, is_grouped)] if is_grouped or top else stream
