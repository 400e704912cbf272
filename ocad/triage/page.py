"""`report=FILE.html`: one page that needs nothing beside it, and runs no script."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ocad.atomic import write_text
from ocad.errors import printable
from ocad.features.times import SECOND, time_text
from ocad.scoring.calibration import MOST_SURPRISE
from ocad.scoring.output import output, output_name
from ocad.triage.cases import Cases
from ocad.triage.tally import Tally

ENTITIES, REASONS = 50, 3
_EPISODES = 5
_BARS = 288
_LONGEST_SHARED_AXIS = 31 * 86_400 * SECOND

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ocad.triage"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)


@dataclass(frozen=True)
class _Plot:
    """Places and heights run from 0 to 1."""

    bars: list[tuple[float, float, bool]]
    width: float
    first: str
    last: str


@dataclass(frozen=True)
class _Entity:
    name: str
    episodes: list[dict[str, Any]]
    plot: _Plot


def write_page(
    path: Path, cases: Cases, by: Sequence[str], top: int | None, reasons: int, tally: Tally, inputs: str, counts: str
) -> None:
    """`by` are the columns that name an entity. `inputs` and `counts` open the page."""
    leaders, calibration = cases.leaders(), tally.calibration
    reasons = min(reasons or REASONS, len(tally.columns))
    ends = np.r_[leaders[1:], len(cases.owners)]
    most = _EPISODES if by else top or ENTITIES  # without entities, the episodes are the list
    entities = []
    for first, end in list(zip(leaders, ends, strict=False))[: top or ENTITIES]:
        episodes = cases.episodes.take(np.arange(first, end)[:most])
        name = ", ".join(str(episodes.cells[column][0].as_py() or "(none)") for column in by) or "All rows"
        rows = output(episodes, reasons, is_located=True).to_pylist()
        entities.append(_Entity(name, rows, _plot(cases, cases.owners[first])))
    page = _TEMPLATES.get_template("alerts.html").render(
        inputs=inputs,
        counts=counts,
        tally=tally,
        has_windows=bool(cases.episodes.keys.count),
        has_context=cases.episodes.keys.is_timed,
        heading=", ".join(output_name(name, cases.episodes.keys) for name in by),
        entities=entities,
        flagged=len(leaders),
        seen=len(np.unique(cases.timeline.entities)),
        ranks=range(1, reasons + 1),
        threshold=_height(calibration.surprises(np.array([calibration.threshold])))[0],
        remarks=[*calibration.caveats(), *tally.remarks()],
    )
    write_text(path, page)


def _height(surprises: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(surprises, 0.1) / MOST_SURPRISE).round(3)


def _plot(cases: Cases, entity: int) -> _Plot:
    """Entities share one axis, unless their logs are from times so far apart that each would be a dot."""
    timeline, step = cases.timeline, cases.episodes.keys.length or 1
    rows = np.flatnonzero(timeline.entities == entity)
    axis = timeline.times if np.ptp(timeline.times) <= _LONGEST_SHARED_AXIS else timeline.times[rows]
    first, end = int(axis.min()), int(axis.max()) + step
    width = step * math.ceil((end - first) / (step * _BARS))
    bars, count = (timeline.times[rows] - first) // width, math.ceil((end - first) / width)
    heights = np.zeros(count)
    np.maximum.at(heights, bars, _height(timeline.surprises[rows]))
    flagged = set(bars[timeline.flags[rows]].tolist())
    ends = time_text(np.array([first, end])).to_pylist() if timeline.has_clock else [f"row {first}", f"row {end - 1}"]
    shown = [(bar / count, float(heights[bar]), bar in flagged) for bar in np.flatnonzero(heights).tolist()]
    return _Plot(shown, 1 / count, *ends)
