"""A comparison as CSV files and a critical-difference plot."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from ocad.evaluation.comparison import ALPHA, Comparison
from ocad.evaluation.figures import as_svg, figure, save
from ocad.tables.writer import table_writer

FILES = ("comparison.csv", "comparison_pairs.csv", "critical_difference.png", "critical_difference.pdf")


def caption(comparison: Comparison) -> str:
    method = (
        f"Methods ranked by {comparison.criterion.title} on each data set. Wins and losses are against each other "
        "method on each data set. p is from Wilcoxon's test against the first, with Holm's correction over all pairs."
    )
    return " ".join([method, *comparison.remarks()] if comparison.has_ranking else comparison.remarks())


def write_comparison(comparison: Comparison, folder: Path) -> str:
    """Returns the plot as SVG, if there is one."""
    methods, pairs, *plots = (folder / name for name in FILES)
    with table_writer(methods) as write:
        write(pa.RecordBatch.from_pylist(comparison.methods()))
    if not comparison.is_tested:
        return ""
    with table_writer(pairs) as write:
        write(pa.RecordBatch.from_pylist(comparison.pairs.to_dict("records")))
    with figure(_size(comparison)) as drawing:
        _draw(drawing, comparison)
        save(drawing, *plots)
        return as_svg(drawing)


def _size(comparison: Comparison) -> tuple[float, float]:
    return 8, 1.3 + 0.28 * len(comparison.ranked.columns) + 0.14 * len(comparison.cliques())


def _draw(drawing: Figure, comparison: Comparison) -> None:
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
