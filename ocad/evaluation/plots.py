"""The pictures of one run."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ocad.evaluation.figures import legend, picture
from ocad.evaluation.metrics import precision_recall
from ocad.evaluation.results import Results

_MOST_GROUPS = 9
_MOST_POINTS = 20_000


def draw_results(results: Results, folder: Path, in_time_order: bool) -> list[Path]:
    """Draw what these results allow, and return the files."""
    plots = {"score_histogram.png": _histogram} if len(results.scores) else {}
    if results.metrics["aupr"] is not None:
        plots["precision_recall.png"] = _precision_recall
    if in_time_order and len(results.scores):
        plots["score_timeline.png"] = _timeline
    for name, draw in plots.items():
        with picture(folder / name) as drawing:
            draw(axes := drawing.subplots(), results)
            legend(axes)
    return [folder / name for name in plots]


def _largest_groups(results: Results) -> list[tuple[str, np.ndarray]]:
    sizes = {name: group["anomalies"] for name, group in results.metrics["groups"].items()}
    shown = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MOST_GROUPS]
    return [(name, rows) for name, rows in results.groups() if name in shown]


def _label(name: str, results: Results) -> str:
    # Matplotlib leaves out of a legend any label that starts with an underscore.
    return " " * name.startswith("_") + name[:30] + " (seen)" * (name in results.seen)


def _precision_recall(axes: Axes, results: Results) -> None:
    groups = _largest_groups(results)
    curves = [(_label(name, results), rows, results.metrics["groups"][name], None) for name, rows in groups]
    overall: list[Any] = [("all", slice(None), results.metrics, "black")] if len(groups) > 1 else []
    for label, rows, metrics, colour in [*curves, *overall]:
        precision, recall = precision_recall(results.scores[rows], results.test.is_anomaly[rows])
        shown = np.unique(np.linspace(0, len(recall) - 1, _MOST_POINTS).astype(int))
        text = f"{label}: AUPR {metrics['aupr']:.3f}"
        (line,) = axes.step(recall[shown], precision[shown], where="post", label=text, color=colour)
        axes.axhline(metrics["prevalence"], color=line.get_color(), linestyle=":", linewidth=0.8)
        if metrics["precision"] is not None:
            axes.plot(metrics["recall"], metrics["precision"], "o", color=line.get_color())
    axes.plot([], [], "o", color="grey", label="at the threshold")
    axes.plot([], [], ":", color="grey", label="chance")
    axes.set(title="Each group against normal rows", xlabel="Recall", ylabel="Precision")
    axes.set(xlim=(0, 1.01), ylim=(0, 1.02))


def _limits(results: Results) -> tuple[float, float]:
    """A range that holds the threshold and the bulk of the scores, however far the last of them lie."""
    low, quarter, three_quarters, high = np.quantile(results.scores, [0.001, 0.25, 0.75, 0.999])
    threshold = results.calibration.threshold
    reach = 10 * max(three_quarters - quarter, abs(threshold - quarter))
    low, high = min(max(low, quarter - reach), threshold), max(min(high, three_quarters + reach), threshold)
    margin = 0.02 * (high - low) or max(0.5, 0.02 * abs(high))
    return low - margin, high + margin


def _threshold_label(results: Results) -> str:
    return f"threshold for fpr={results.calibration.fpr:.3g}"


def _histogram(axes: Axes, results: Results) -> None:
    edges = np.linspace(*_limits(results), int(np.clip(np.sqrt(len(results.scores)) * 2, 10, 80)))
    scores = results.scores.clip(edges[0], edges[-1])

    def shares(rows: np.ndarray) -> np.ndarray:
        return np.histogram(scores[rows], edges)[0] / max(1, np.count_nonzero(rows))

    label = "rows" if results.test.groups is None else "normal"
    axes.stairs(shares(~results.test.is_anomaly), edges, fill=True, color="0.78", label=label)
    for name, rows in _largest_groups(results):
        axes.stairs(shares(rows & results.test.is_anomaly), edges, linewidth=1.4, label=_label(name, results))
    axes.axvline(results.calibration.threshold, color="black", linestyle="--", label=_threshold_label(results))
    axes.set(xlabel="Score (the end bins hold all beyond them)", ylabel="Share of the group", title="Test scores")


def _timeline(axes: Axes, results: Results) -> None:
    numbers, attacks, scores = results.test.rows.index, results.test.is_anomaly, results.scores.clip(*_limits(results))
    for rows, colour, label in ((~attacks, "0.55", "normal"), (attacks, "C3", "attack")):
        if rows.any():
            shown = np.flatnonzero(rows)[:: -(-np.count_nonzero(rows) // _MOST_POINTS)]
            axes.plot(numbers[shown], scores[shown], ".", markersize=2.5, color=colour, label=label, alpha=0.6)
    if attacks.any():
        first, last = numbers[attacks][[0, -1]]
        axes.axvspan(first, last, color="C3", alpha=0.07, linewidth=0, label="first to last attack")
    axes.axhline(results.calibration.threshold, color="black", linestyle="--", label=_threshold_label(results))
    axes.set(xlabel="Packet number", ylabel="Score (clipped to the plot)", title="Scores over time")
