"""The page's charts. Each is drawn in a box of 1,000 by 100, and its labels are placed in per cent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ocad.features.times.clock import DAY, SECOND
from ocad.scoring.calibration import MOST_SURPRISE
from ocad.triage.cases import Timeline
from ocad.triage.wording import moment, on_the_clock, rounded_apart

_WIDTH, _HEIGHT = 1000, 100
_BARS, _POINTS = 200, 160
_MOST_TICKS = 5
_LONGEST_SHARED_AXIS = 31 * DAY
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200)
_TICK_DAYS = (1, 2, 4, 7, 14, 28, 56, 91, 182)


@dataclass(frozen=True)
class Axis:
    start: int
    length: int
    zone: str | None

    def places(self, times: np.ndarray) -> np.ndarray:
        return np.asarray(((times - self.start) / self.length).clip(0, 1) * _WIDTH)

    @property
    def ticks(self) -> list[tuple[float, str, str]]:
        """Each one's place, its time of day, and its date if that is new."""
        steps = [*(SECOND * each for each in _TICK_SECONDS), *(DAY * each for each in _TICK_DAYS)]
        years = 365 * DAY * math.ceil(self.length / _MOST_TICKS / (365 * DAY))
        step = next((step for step in steps if self.length / step < _MOST_TICKS), years)
        form = "" if step >= DAY else "%H:%M" if step >= 60 * SECOND else "%H:%M:%S"
        ticks, day = [], None
        first, last = (on_the_clock(time, self.zone) for time in (self.start, self.start + self.length))
        for tick in range(-(-first // step) * step, last + 1, step):
            near = tick - (first - self.start)  # the clocks may have changed since the start
            time = tick - (on_the_clock(near, self.zone) - near)
            shown, place = moment(time, self.zone), round(100 * (time - self.start) / self.length, 1)
            ticks.append((place, f"{shown:{form}}" if form else "", "" if shown.date() == day else str(shown.date())))
            day = shown.date()
        return ticks


@dataclass(frozen=True)
class Bars:
    axis: Axis
    quiet: str
    flagged: str
    """These two are paths."""


@dataclass(frozen=True)
class BandPlot:
    name: str
    axis: Axis
    line: str
    band: str
    episode: tuple[float, float]
    """Its left edge and its width."""
    lowest: str
    highest: str


def height(surprises: np.ndarray) -> np.ndarray:
    return np.asarray((_HEIGHT * np.sqrt(np.maximum(surprises, 0.1) / MOST_SURPRISE)).round())


def timelines(timeline: Timeline, entities: Sequence[int], step: int, zone: str | None) -> list[Bars]:
    """All span the same length. They also start together, unless they are so far apart that each would be a dot."""
    rows = [np.flatnonzero(timeline.entities == entity) for entity in entities]
    if not rows:
        return []
    starts, length = [int(timeline.times.min())] * len(rows), int(np.ptp(timeline.times)) + step
    if length > _LONGEST_SHARED_AXIS:
        starts = [int(timeline.times[each].min()) for each in rows]
        length = max(int(np.ptp(timeline.times[each])) for each in rows) + step
    width = step * math.ceil(length / (step * _BARS))
    length = max(width * math.ceil(length / width), SECOND)
    axes = [Axis(start, length, zone) for start in starts]
    return [_bars(timeline, each, axis, width) for each, axis in zip(rows, axes, strict=True)]


def _bars(timeline: Timeline, rows: np.ndarray, axis: Axis, width: int) -> Bars:
    bars = (timeline.times[rows] - axis.start) // width
    heights, is_flagged = np.zeros(bars.max() + 1), np.zeros(bars.max() + 1, bool)
    np.maximum.at(heights, bars, height(timeline.surprises[rows]))
    is_flagged[bars[timeline.flags[rows]]] = True
    size = _WIDTH * width / axis.length

    def path(chosen: np.ndarray) -> str:
        return "".join(f"M{bar * size:.0f} 100v-{heights[bar]:.0f}h{0.85 * size:.1f}V100z" for bar in chosen.tolist())

    return Bars(axis, path(np.flatnonzero((heights > 0) & ~is_flagged)), path(np.flatnonzero(is_flagged)))


def course(name: str, times: np.ndarray, figures: np.ndarray, episode: np.ndarray, zone: str | None) -> BandPlot:
    """`figures` is (3, times): the value, and the low and high ends of its normal band."""
    axis = Axis(int(times[0]), max(int(times[-1] - times[0]), SECOND), zone)
    lowest, highest = float(figures.min()), float(figures.max())
    kept = _extremes(figures[0])
    across = axis.places(times[kept])
    values, lows, highs = 96 - 92 * (figures[:, kept] / 2 - lowest / 2) / ((highest / 2 - lowest / 2) or 1)

    def points(xs: np.ndarray, ys: np.ndarray) -> str:
        return " ".join(f"{x:.0f},{y:.1f}" for x, y in zip(xs.tolist(), ys.tolist(), strict=True))

    band = points(np.r_[across, across[::-1]], np.r_[highs, lows[::-1]])
    left, right = axis.places(episode).round().tolist()
    marked = min(left, _WIDTH - 4), max(right - left, 4)
    return BandPlot(name, axis, points(across, values), band, marked, *rounded_apart(lowest, highest))


def _extremes(values: np.ndarray) -> np.ndarray:
    """Of many points, each stretch's lowest and highest, so that no spike is lost."""
    if len(values) <= _POINTS:
        return np.arange(len(values))
    stretches = np.array_split(np.arange(len(values)), _POINTS // 2)
    found = [each[find(values[each])] for each in stretches for find in (np.argmin, np.argmax)]
    return np.unique([0, *found, len(values) - 1])
