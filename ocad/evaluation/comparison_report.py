"""A comparison as tables for people, CSV files and a critical-difference plot."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from ocad.evaluation.comparison import ALPHA, Comparison
from ocad.evaluation.figures import as_svg, figure, picture
from ocad.tables.writer import table_writer

Table = tuple[list[str], list[list[str]]]
FILES = ("comparison.csv", "comparison_pairs.csv", "critical_difference.png")
CAPTION = (
    "Methods ranked by test AUPR on each data set. Wins and losses are against each other method on each data set. "
    "p is from Wilcoxon's test against the first, with Holm's correction over all pairs."
)


def ranking_table(comparison: Comparison) -> Table:
    def cells(row: dict[str, Any]) -> list[str]:
        counts = [str(row[name]) for name in ("wins", "losses", "ties")]
        p = "-" if row["p_holm"] is None else f"{row['p_holm']:.2g}"
        return [row["method"], f"{row['mean_rank']:.2f}", f"{row['mean_aupr']:.3f}", *counts, p]

    return ["method", "mean rank", "mean AUPR", "wins", "losses", "ties", "p"], list(map(cells, comparison.methods()))


def aupr_table(comparison: Comparison) -> Table:
    """A row for each data set, since there are usually more of those than of methods."""
    methods = list(dict.fromkeys([*comparison.ranked.columns, *comparison.aupr.columns]))
    rows = [
        [str(name), *("-" if np.isnan(value) else f"{value:.3f}" for value in row)]
        for name, row in comparison.aupr[methods].iterrows()
    ]
    return ["AUPR", *methods], rows


def tables(comparison: Comparison) -> list[Table]:
    return [aupr_table(comparison), ranking_table(comparison)] if comparison.has_ranking else [aupr_table(comparison)]


def section(comparison: Comparison) -> dict[str, Any]:
    """What the templates show."""
    plot = ""
    if comparison.has_ranking and comparison.is_tested:
        with figure(_size(comparison)) as drawing:
            _draw(drawing, comparison)
            plot = as_svg(drawing)
    sentences = [CAPTION, *comparison.remarks()] if comparison.has_ranking else comparison.remarks()
    return {"caption": " ".join(sentences), "tables": tables(comparison), "plot": plot}


def write_comparison(comparison: Comparison, folder: Path) -> None:
    methods, pairs, plot = (folder / name for name in FILES)
    with table_writer(methods) as write:
        write(pa.RecordBatch.from_pylist(comparison.methods()))
    if comparison.is_tested:
        with table_writer(pairs) as write:
            write(pa.RecordBatch.from_pylist(comparison.pairs.to_dict("records")))
        with picture(plot, _size(comparison)) as drawing:
            _draw(drawing, comparison)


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
    axes.set_yticks(heights, [f"{name[-48:]}  ({rank:.2f})" for name, rank in ranks.items()])
    axes.set_xticks(range(1, count + 1, 1 + count // 16))
    axes.set(xlim=(left, count + 0.1), ylim=(heights[-1] + 0.5, 0))
    axes.set_title(f"Mean rank over {len(comparison.ranked)} data sets")
    axes.set_xlabel(f"A bar joins methods that do not differ at p < {ALPHA}", color="C0")
    axes.tick_params(top=True, labeltop=True, bottom=False, labelbottom=False, left=False)
    axes.spines["top"].set_visible(True)
    axes.spines[["left", "bottom"]].set_visible(False)
