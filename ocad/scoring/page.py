"""`report=FILE.html`: one page that needs nothing beside it, and runs no script."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ocad.atomic import write_text
from ocad.errors import listing, printable
from ocad.features.times import SECOND, time_text
from ocad.scoring.cases import Cases
from ocad.scoring.job import Job
from ocad.scoring.priority import MOST_SURPRISE, surprise
from ocad.scoring.reasons import with_reasons

ENTITIES, REASONS = 50, 3
_EPISODES = 5
_BARS = 288
_LONGEST_SHARED_AXIS = 31 * 86_400 * SECOND

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ocad.scoring"),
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


def write_page(path: Path, cases: Cases, job: Job, inputs: Sequence[Path], top: int | None, reasons: int) -> None:
    detector, leaders = job.detector, cases.leaders()
    reasons = min(reasons or REASONS, len(detector.encoder.columns))
    ends = np.r_[leaders[1:], len(cases.owners)]
    most = _EPISODES if cases.columns else top or ENTITIES  # without entities, the episodes are the list
    entities = []
    for first, end in list(zip(leaders, ends, strict=False))[: top or ENTITIES]:
        episodes = with_reasons(cases.episodes.take(np.arange(first, end)[:most]), detector, reasons).to_pylist()
        name = ", ".join(episodes[0][column] or "(none)" for column in cases.columns) or "All rows"
        entities.append(_Entity(name, episodes, _plot(cases, cases.owners[first], job)))
    page = _TEMPLATES.get_template("alerts.html").render(
        inputs=listing(inputs, most=2),
        job=job,
        has_windows=bool(detector.stage.windows),
        heading=", ".join(cases.columns),
        entities=entities,
        flagged=len(leaders),
        seen=len(np.unique(cases.timeline.entities)),
        ranks=range(1, reasons + 1),
        threshold=_height(surprise(np.array([detector.threshold]), detector.calibration.scores))[0],
        remarks=[*detector.calibration.caveats(), *job.tally.remarks()],
    )
    write_text(path, page)


def _height(surprises: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(surprises, 0.1) / MOST_SURPRISE).round(3)


def _plot(cases: Cases, entity: int, job: Job) -> _Plot:
    """Entities share one axis, unless their logs are from times so far apart that each would be a dot."""
    timeline, windows = cases.timeline, job.detector.stage.windows
    rows = np.flatnonzero(timeline.entities == entity)
    axis = timeline.times if np.ptp(timeline.times) <= _LONGEST_SHARED_AXIS else timeline.times[rows]
    step = (windows and windows.length) or 1
    first, end = int(axis.min()), int(axis.max()) + step
    width = step * -(-(end - first) // (step * _BARS))
    bars, count = (timeline.times[rows] - first) // width, -(-(end - first) // width)
    heights = np.zeros(count)
    np.maximum.at(heights, bars, _height(timeline.surprises[rows]))
    flagged = set(bars[timeline.flags[rows]].tolist())
    ends = time_text(np.array([first, end])).to_pylist() if timeline.has_clock else [f"row {first}", f"row {end - 1}"]
    shown = [(bar / count, float(heights[bar]), bar in flagged) for bar in np.flatnonzero(heights).tolist()]
    return _Plot(shown, 1 / count, *ends)
