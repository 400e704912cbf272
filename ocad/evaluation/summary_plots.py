"""The pictures of many runs: each key's main effect on a metric, heat maps of two keys, and the methods' ranks."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ocad.evaluation.comparison import ALPHA, Comparison
from ocad.evaluation.figures import as_svg, figure, save
from ocad.evaluation.summary import Criterion, Setting, Spread, Summary, key_titles, value_order, value_text
from ocad.settings import plain_key

_MOST_NUMBERS = 16  # along an axis, where a search has one for each trial
_MOST_NAMES = 30
_MOST_HEAT_MAPS = 6


@dataclass(frozen=True)
class Plot:
    title: str
    file: str
    svg: str


def draw_plots(summary: Summary, folder: Path) -> Iterator[Plot]:
    """Each is also saved there as PDF."""
    for criterion in filter(summary.has, summary.criteria):
        for key in summary.keys:
            settings = _varying(summary, [key], criterion)
            if settings and (_is_numeric(settings, key) or len(_ticks(settings, key)) <= _MOST_NAMES):
                panels = _panels(summary, criterion)
                across = min(len(panels), 2 if len(_ticks(settings, key)) > 8 else 5)
                with figure((11 if len(panels) > 1 else 5.5, 3.1 * -(-len(panels) // across))) as drawing:
                    _main_effects(drawing, settings, key, panels, across)
                    yield _finished(drawing, folder, criterion, [key])
        grids = (pair for pair in combinations(summary.keys, 2) if _is_grid(_varying(summary, pair, criterion), pair))
        for down, along in islice(grids, _MOST_HEAT_MAPS):
            settings = _varying(summary, (down, along), criterion)
            size = 3 + 0.6 * len(_ticks(settings, along)), 1.6 + 0.35 * len(_ticks(settings, down))
            with figure(size) as drawing:
                _heat_map(drawing.subplots(), settings, down, along, criterion)
                yield _finished(drawing, folder, criterion, [down, along])


def _finished(drawing: Figure, folder: Path, criterion: Criterion, keys: Sequence[str]) -> Plot:
    name = plain_key(f"{criterion.key}_by_{'_and_'.join(keys)}")[:200] + ".pdf"
    save(drawing, folder / name)
    return Plot(f"{criterion.title} against {' and '.join(keys)}", name, as_svg(drawing))


def _varying(summary: Summary, keys: Sequence[str], criterion: Criterion) -> list[Setting]:
    """Of several sweeps, only those that swept a key say what it does."""
    swept = {key for run in summary.runs for key in run.swept}.intersection(keys)
    measured = [each for each in summary.settings if each.spread(criterion.key)]
    return [each for each in measured if any(swept.issubset(run.swept) for run in each.runs)]


def _is_numeric(settings: Sequence[Setting], key: str) -> bool:
    return all(isinstance(setting.values[key], int | float) for setting in settings)


def _ticks(settings: Sequence[Setting], key: str) -> list[str]:
    return list(dict.fromkeys(map(value_text, sorted((each.values[key] for each in settings), key=value_order))))


def _is_grid(settings: Sequence[Setting], keys: Sequence[str]) -> bool:
    """Whether most combinations were run, as they are not in a search."""
    down, along = (len(_ticks(settings, key)) for key in keys)
    combined = {tuple(value_text(each.values[key]) for key in keys) for each in settings}
    return 1 < min(down, along) <= max(down, along) <= _MOST_NAMES and len(combined) > down * along / 2


def _panels(summary: Summary, criterion: Criterion) -> dict[str, Criterion]:
    groups = summary.groups[:9] if len(summary.groups) > 1 else []
    return {"": criterion} | {name: own for name in groups if summary.has(own := criterion.in_group(name))}


def _effect(settings: Sequence[Setting], criterion: Criterion) -> Spread | None:
    """The mean over these settings, and how it varies with the seed."""
    by_seed = defaultdict(list)
    for setting in settings:
        for seed, value in setting.by_seed(criterion.key).items():
            by_seed[seed].append(value)
    return Spread.of(list(map(statistics.fmean, by_seed.values()))) if by_seed else None


def _main_effects(
    drawing: Figure, settings: Sequence[Setting], key: str, panels: dict[str, Criterion], across: int
) -> None:
    """A panel overall and one for each group. Grey dots are the single settings, where other keys vary too."""
    ticks, is_numeric = _ticks(settings, key), _is_numeric(settings, key)
    at_tick = [[each for each in settings if value_text(each.values[key]) == tick] for tick in ticks]
    for position, (group, criterion) in enumerate(panels.items()):
        axes = drawing.add_subplot(-(-len(panels) // across), across, position + 1)
        dots = [(x, own.mean) for x, alike in enumerate(at_tick) for s in alike if (own := s.spread(criterion.key))]
        means = [(x, own.mean, own.std or 0) for x, alike in enumerate(at_tick) if (own := _effect(alike, criterion))]
        if len(dots) > len(means):
            axes.plot(*zip(*dots, strict=True), ".", color="0.7")
        if means:
            x, y, error = zip(*means, strict=True)
            is_line = is_numeric and len(ticks) <= _MOST_NUMBERS
            axes.errorbar(x, y, error, fmt="o-" if is_line else "o", capsize=3 if any(error) else 0)
        shown = range(0, len(ticks), 1 + len(ticks) // _MOST_NUMBERS if is_numeric else 1)
        names = [ticks[place][-24:] for place in shown]
        axes.set_xticks(shown, names, **_slant(names, room=(100 if len(panels) > 1 else 50) / across))
        axes.set(xlabel=key_titles([key])[0], xlim=(-0.4, len(ticks) - 0.6))
        axes.set(title=group or "all" * (len(panels) > 1), ylabel=panels[""].title * (position % across == 0))


def _slant(names: Sequence[str], room: float) -> dict[str, Any]:
    return {"rotation": 40, "ha": "right"} if len(names) * (max(map(len, names)) + 1) > room else {}


def _heat_map(axes: Axes, settings: Sequence[Setting], down: str, along: str, criterion: Criterion) -> None:
    """Each cell is the mean over the seeds and any other keys. Darker is better."""
    rows, columns, cells = _ticks(settings, down), _ticks(settings, along), defaultdict(list)
    for each in settings:
        cells[rows.index(value_text(each.values[down])), columns.index(value_text(each.values[along]))].append(each)
    means = np.full((len(rows), len(columns)), np.nan)
    for place, alike in cells.items():
        if effect := _effect(alike, criterion):
            means[place] = effect.mean
    merits = criterion.sign * means
    axes.imshow(merits, cmap="Blues", aspect="auto", interpolation="none")
    is_dark = merits > 0.4 * np.nanmin(merits) + 0.6 * np.nanmax(merits) + 1e-9
    for row, column in np.argwhere(~np.isnan(means)):
        colour = "white" if is_dark[row, column] else "black"
        axes.text(column, row, f"{means[row, column]:.3f}", ha="center", va="center", color=colour, size="small")
    names = [name[-24:] for name in columns]
    axes.set_xticks(range(len(columns)), names, **_slant(names, room=20 + 7 * len(columns)))
    axes.set_yticks(range(len(rows)), [name[-24:] for name in rows])
    y_title, x_title = key_titles([down, along])
    axes.set(xlabel=x_title, ylabel=y_title, title=criterion.title)


def draw_ranks(comparison: Comparison, *paths: Path) -> str:
    """Save the critical-difference plot, and return it as SVG."""
    height = 1.3 + 0.28 * len(comparison.ranked.columns) + 0.14 * len(comparison.cliques())
    with figure((8, height)) as drawing:
        _critical_difference(drawing, comparison)
        save(drawing, *paths)
        return as_svg(drawing)


def _critical_difference(drawing: Figure, comparison: Comparison) -> None:
    """Each method hangs from its mean rank, and a bar joins those that the test cannot tell apart."""
    axes, ranks, cliques = drawing.subplots(), comparison.mean_ranks, comparison.cliques()
    count, left = len(ranks), 0.9
    heights = 0.5 * len(cliques) + 1 + np.arange(count)
    for rank, height in zip(ranks, heights, strict=True):
        axes.plot([rank, rank, left], [0, height, height], color="0.35", linewidth=0.9)
    for place, (first, last) in enumerate(cliques, 1):
        axes.plot(ranks.iloc[[first, last]], [0.5 * place] * 2, color="C0", linewidth=4, solid_capstyle="round")
    axes.set_yticks(heights, [f"{comparison.label(name)[-48:]}  ({rank:.2f})" for name, rank in ranks.items()])
    axes.set_xticks(range(1, count + 1, 1 + count // 16))
    axes.set(xlim=(left, count + 0.1), ylim=(heights[-1] + 0.5, 0))
    axes.set_title(f"Mean rank over {len(comparison.ranked)} data sets")
    axes.set_xlabel(f"A bar joins methods that do not differ at p < {ALPHA}", color="C0")
    axes.tick_params(top=True, labeltop=True, bottom=False, labelbottom=False, left=False)
    axes.spines["top"].set_visible(True)
    axes.spines[["left", "bottom"]].set_visible(False)
