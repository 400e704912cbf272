"""A summary's AUPR against each of its keys."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from ocad.evaluation.figures import as_svg, figure
from ocad.evaluation.summary import Setting, Summary, value_text

_MOST_LINES = 10
_MOST_NUMBERS = 16  # along an axis, where a search has one for each trial


def plot_against(summary: Summary, key: str) -> str:
    """One panel overall and one for each group, with a line for each value of the other keys."""
    groups: list[str | None] = [None, *summary.groups[:9]] if len(summary.groups) > 1 else [None]
    values = [setting.values[key] for setting in summary.settings]
    is_numeric = all(isinstance(value, int | float) for value in values)
    ticks = list(dict.fromkeys(map(value_text, sorted(values) if is_numeric else values)))
    lines = defaultdict(list)
    for setting in summary.settings:
        lines[", ".join(f"{k}={value_text(v)}" for k, v in setting.values.items() if k != key)].append(setting)
    named = 1 < len(lines) <= _MOST_LINES
    colour = "0.4" if len(lines) > _MOST_LINES else None
    across = min(len(groups), 2 if len(ticks) > 8 else 5)
    down = -(-len(groups) // across)
    with figure((11 if len(groups) > 1 else 7, 3.1 * down + 0.2 * len(lines) * named)) as drawing:
        for position, group in enumerate(groups):
            axes = drawing.add_subplot(down, across, position + 1)
            for label, settings in lines.items():
                _line(axes, settings, key, group, ticks, label=label, color=colour)
            slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if len(" ".join(ticks)) > 100 / across else {}
            shown = range(0, len(ticks), 1 + len(ticks) // _MOST_NUMBERS if is_numeric else 1)
            axes.set_xticks(shown, [ticks[place][-24:] for place in shown], **slant)
            axes.set(title=group or "all", xlabel=key, ylabel="AUPR" * (position % across == 0))
            axes.set_xlim(-0.4, len(ticks) - 0.6)
        if named:
            drawing.legend(*drawing.axes[0].get_legend_handles_labels(), loc="outside lower left")
        return as_svg(drawing)


def _line(axes: Axes, settings: Sequence[Setting], key: str, group: str | None, ticks: list[str], **style: Any) -> None:
    """Points are joined only along a numeric key."""
    spreads = ((ticks.index(value_text(each.values[key])), each.spread("aupr", group)) for each in settings)
    points = sorted((tick, spread.mean, spread.std or 0) for tick, spread in spreads if spread)
    joined = all(isinstance(each.values[key], int | float) for each in settings)
    if points:
        x, y, error = zip(*points, strict=True)
        axes.errorbar(x, y, error, fmt="o-" if joined else "o", capsize=3, **style)
