"""NAB's standard score, as Lavin and Ahmad define it in "Evaluating Real-time Anomaly Detection Algorithms"."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.logs.bench import Bench, scored
from benchmarks.markdown import markdown_table

_FALSE_ALARM = 0.11


@dataclass(frozen=True)
class Judged:
    """The rows of one series after those that trained."""

    urgency: np.ndarray
    incidents: Sequence[tuple[int, int]]
    """The first and last row of each window."""

    def worth(self, threshold: float) -> float:
        alerts, total = np.flatnonzero(self.urgency >= threshold), 0.0
        for first, last in self.incidents:
            inside = alerts[(first <= alerts) & (alerts <= last)]
            total += _curve((inside[0] - last - 1) / (last - first + 1)) / _curve(-1) if len(inside) else -1
        for row in alerts:
            begun = [(first, last) for first, last in self.incidents if first <= row]
            if not begun:
                total -= _FALSE_ALARM
            elif row > begun[-1][1]:
                first, last = begun[-1]
                total += _FALSE_ALARM * _curve((row - last) / max(last - first, 1))
        return total


def _curve(place: float) -> float:
    return -1.0 if place > 3 else float(2 / (1 + np.exp(5 * place)) - 1)


def standard_score(series: Sequence[Judged], threshold: float) -> float:
    """0 without alerts, and 100 with one at the start of each window."""
    incidents = sum(len(each.incidents) for each in series)
    return 100 * (sum(each.worth(threshold) for each in series) + incidents) / (2 * incidents)


def best_threshold(series: Sequence[Judged]) -> float:
    """It can only be the urgency of an alert within a window."""
    inside = np.concatenate([each.urgency[first : last + 1] for each in series for first, last in each.incidents])
    return float(max(np.unique(inside[inside > 0]), key=lambda each: standard_score(series, each), default=np.inf))


def _judged(bench: Bench) -> Iterator[tuple[str, bool, Judged]]:
    """Each series by default, and with `adapt=false`."""
    folder = bench.root / "nab"
    windows = json.loads((folder / "windows.json").read_text())
    for part, path in bench.halves(list(folder.glob("*/*.csv.gz"))):
        rows = pd.read_csv(path)
        first = min(int(0.15 * len(rows)), 750)
        detector, later = bench.train(rows[:first], time="timestamp", holdout=0), rows[first:]
        times, incidents = pd.to_datetime(later.timestamp), []
        for start, end in windows[f"{path.parent.name}/{path.stem}"]:
            if len(inside := np.flatnonzero(times.between(start, end))):
                incidents.append((int(inside[0]), int(inside[-1])))
        for adapt in (True, False):
            yield part, adapt, Judged(scored(detector, later, adapt=adapt).urgency.to_numpy(), incidents)


def tables(bench: Bench) -> Iterator[str]:
    found, rows = list(_judged(bench)), []
    for adapt in (True, False):
        for name in (*bench.parts, "all"):
            series = [judged for part, adapts, judged in found if adapts == adapt and name in (part, "all")]
            threshold, incidents = best_threshold(series), sum(len(each.incidents) for each in series)
            notices = [sum(int((each.urgency > least).sum()) for each in series) for least in (0, threshold - 1e-9)]
            figures = [len(series), incidents, f"{standard_score(series, threshold):.1f}", f"{threshold:.2f}", *notices]
            rows.append([name, str(adapt).lower(), *map(str, figures)])
    header = ["NAB", "`adapt`", "Series", "Incidents", "Standard score", "Threshold", "Notices", "Above the threshold"]
    yield markdown_table(header, rows)
