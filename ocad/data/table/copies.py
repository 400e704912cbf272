"""Outputs of `ocad-score` whose fingerprints are of other features than this run's.

Only the columns that they copied show which row was scored.
"""

import logging
import re
import warnings
from collections.abc import Mapping
from decimal import Decimal, DecimalException

import numpy as np

from ocad.errors import listing
from ocad.features.stage import RECORDS, Grain
from ocad.features.windows.windows import WINDOW_START
from ocad.scoring.output import URGENCY, copies_in, output_name
from ocad.tables import Chunk, Role
from ocad.tables.cells import category_name, is_gap
from ocad.tables.names import find_columns
from ocad.tables.writer import inert

log = logging.getLogger(__name__)


def match_by_copies(
    alerts: Chunk, wanted: np.ndarray, rows: Chunk, keys: np.ndarray, grain: Grain, roles: Mapping[str, Role]
) -> np.ndarray:
    """For each alert, the position of the row with its key and with every cell that it copied, or -1."""
    names = [*grain.entity, RECORDS] if grain.is_summary else grain.entity
    needed = [output_name(name, grain, f"input_{URGENCY}" in alerts.names) for name in names]
    find_columns("data.feedback", needed, alerts.names, alerts.source)
    copied = copies_in(alerts.names, rows.names, grain)
    copied.pop(WINDOW_START, None)
    log.warning(
        "%s has no fingerprints of this run's features, so only these columns show that its rows are unchanged: %s.",
        *(alerts.source, listing(copied) or "none"),
    )
    hidden = rows.without_secrets(copied)
    theirs = zip(wanted, *(map(category_name, _as_written(alerts, copied[name])) for name in grain.entity), strict=True)
    index: dict[tuple[object, ...], int] = {}
    for form in (rows, hidden):
        ours = zip(keys, *(map(category_name, _as_written(form, name)) for name in grain.entity), strict=True)
        index |= {key: row for row, key in enumerate(ours)}
    matches = np.array([index.get(key, -1) for key in theirs])
    beside, masks = (form.take(matches.clip(min=0)) for form in (rows, hidden))
    for name, copy in copied.items():
        cells = zip(_as_written(alerts, copy), _as_written(beside, name), _as_written(masks, name), strict=True)
        is_time = roles.get(name) is Role.TIME
        matches[[shown != mask and not _may_be(shown, cell, is_time) for shown, cell, mask in cells]] = -1
    return matches


def _as_written(rows: Chunk, column: str) -> list[str]:
    """The same for a cell of the input and for its copy, which a CSV may have escaped."""
    return [cell.strip() for cell in inert(rows.text(column).fill_null("")).to_pylist()]


def _may_be(copy: str, cell: str, is_time: bool) -> bool:
    """A spreadsheet rounds long numbers, and writes times in its own form."""
    if category_name(copy) == category_name(cell) or (is_gap(copy) and is_gap(cell)):
        return True
    try:
        rounded, exact = Decimal(copy.replace(",", ".")), Decimal(cell.replace(",", "."))
        last_digit = max(rounded.adjusted() + 1 - len(rounded.as_tuple().digits), rounded.adjusted() - 14)
        return abs(rounded - exact) < Decimal(1).scaleb(last_digit)
    except DecimalException:
        is_respelt = re.sub(r"\d", "0", copy) != re.sub(r"\d", "0", cell)
        return is_time and is_respelt and _in_one_minute(copy, cell)


def _in_one_minute(copy: str, cell: str) -> bool:
    """Whether day or month comes first. A form that shows too little to be read, such as `34:24.7`, may be any time."""
    import pandas as pd

    with warnings.catch_warnings(action="ignore"):
        copies, times = (
            [pd.to_datetime(text, errors="coerce", dayfirst=order, utc=True) for order in (False, True)]
            for text in (copy, cell)
        )
    return any(pd.isna(one) or abs(one - other) < pd.Timedelta(minutes=1) for one in copies for other in times)
