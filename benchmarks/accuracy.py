"""Run ocad's models beside their peers, on identical splits.

Each finished fit is kept in the output folder, so the same command goes on where it stopped.
"""

import argparse
import logging
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks import cells
from benchmarks.datasets import ODDBENCH, PLANTED, SUITES, find_data_sets
from benchmarks.markdown import markdown_table
from benchmarks.peers import PEERS
from benchmarks.planted import KINDS
from benchmarks.trials import Trial, with_known
from ocad.atomic import write_text
from ocad.evaluation.comparison import Comparison
from ocad.evaluation.figures import picture
from ocad.evaluation.report import caption, write_comparison
from ocad.evaluation.sheets import ranking_sheet

_TIE = 0.005
_CELLS = "cells"
"""A suite of its own, in which the cells are listed and no peer takes part."""


def trials(arguments: argparse.Namespace, methods: list[str]) -> list[Trial]:
    data_sets = [
        each
        for each in find_data_sets(arguments.data)
        if each.suite in arguments.suites
        and (not arguments.only or each.name in arguments.only)
        and (each.is_matrix or not (arguments.known or arguments.unlabelled))
    ]
    if not data_sets:
        raise SystemExit(f"There is no such data set under {arguments.data}. Pass --data.")
    return [
        Trial(data_set, method, seed, arguments.output / "fits", arguments.known, arguments.unlabelled)
        for seed in range(arguments.seeds)
        for data_set in data_sets
        for method in methods
        if seed == 0 or data_set.suite not in ODDBENCH  # which has tables enough
    ]


def lead(ours: pd.Series, theirs: pd.Series) -> list[str]:
    """The mean lead over the tables with Student's 95% interval, and the tables won and lost by over 0.005."""
    leads = (ours - theirs).to_numpy()
    text = f"{leads.mean():+.3f}"
    if len(leads) > 1:
        text += f" ± {stats.t.ppf(0.975, len(leads) - 1) * stats.sem(leads):.3f}"
    return [text, str(np.sum(leads > _TIE)), str(np.sum(leads < -_TIE))]


def means(fits: pd.DataFrame, figure: str) -> pd.DataFrame:
    """Data sets by methods."""
    return fits.pivot_table(figure, "data", "method", sort=False)


def suite_table(fits: pd.DataFrame) -> str:
    aupr, auroc, seconds = means(fits, "aupr"), means(fits, "auroc").mean(), means(fits, "fit_seconds").median()
    first, ranks = aupr.columns[0], Comparison(aupr).mean_ranks
    rows = [
        [method, f"{aupr[method].mean():.3f}", f"{auroc[method]:.3f}", f"{ranks[method]:.2f}", f"{seconds[method]:.2f}"]
        + (["", "", ""] if method == first else lead(aupr[first], aupr[method]))
        for method in aupr
    ]
    return markdown_table(
        ["", "AUPR", "AUROC", "mean rank", "seconds to fit", "lead of the first", "won", "lost"], rows
    )


def planted_table(fits: pd.DataFrame) -> str:
    """By the kind of error, and for ocad's models how often the reasons name the wrong cell."""
    kinds = [kind for kind in KINDS if f"aupr_{kind}" in fits and fits[f"aupr_{kind}"].notna().any()]
    rows = []
    for method, own in fits.groupby("method", sort=False):
        alerts = own["true_alerts"].sum() if "true_alerts" in own else 0
        named = f"{own['named'].sum() / alerts:.1%}" if alerts else ""
        rows.append([str(method), *(f"{own[f'aupr_{kind}'].mean():.3f}" for kind in kinds), named])
    return markdown_table(["", *kinds, "among the first two reasons"], rows)


def summarise(fits: pd.DataFrame, output: Path) -> str:
    sections = []
    for suite, own in fits.groupby("suite", sort=False):
        sections.append(f"{SUITES[str(suite)]}: {own['data'].nunique()} table(s)\n\n{suite_table(own)}")
        if suite in PLANTED:
            sections.append(planted_table(own))
    aupr = means(fits, "aupr")
    if (comparison := Comparison(aupr)).has_ranking:
        write_comparison(comparison, output)
        ranking = ranking_sheet(comparison)
        sections.append(f"{caption(comparison)}\n\n{markdown_table(ranking.header, ranking.rows)}")
    rows = [[str(name), *(f"{value:.3f}" for value in row)] for name, row in aupr.iterrows()]
    return "\n".join([*sections, "AUPR on each\n\n" + markdown_table(["", *aupr.columns], rows)])


def draw(fits: pd.DataFrame, path: Path) -> None:
    """The first method against the best other one of each suite, with a point for each table."""
    with picture(path, (6.5, 5.5)) as drawing:
        axes = drawing.subplots()
        axes.plot([0, 1], [0, 1], color="0.7", linewidth=1)
        for (suite, rows), marker in zip(fits.groupby("suite", sort=False), "oxv+s^D*P", strict=False):
            aupr = means(rows, "aupr")
            first, best = aupr.columns[0], aupr.iloc[:, 1:].mean().idxmax()
            label = f"{SUITES[str(suite)]} ({best})"
            axes.plot(aupr[best], aupr[first], marker, fillstyle="none", markersize=5, label=label)
        axes.set(xlabel="Average precision of the suite's best peer", ylabel=f"Average precision of {first}")
        axes.legend(loc="lower right", fontsize="small")


def choosing(description: str | None, suites: Sequence[str] = tuple(SUITES)) -> argparse.ArgumentParser:
    """The options that say which trials."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path(os.environ.get("OCAD_DATA", "data")))
    parser.add_argument("--suites", nargs="+", default=suites, choices=suites)
    parser.add_argument("--only", nargs="+", metavar="DATA_SET")
    parser.add_argument("--known", type=int, default=0, help="run each model with and without so many known anomalies")
    parser.add_argument("--unlabelled", type=float, default=0.0, help="rank the training rows, with this share hidden")
    parser.add_argument("--seeds", type=int, default=3, help="OddBench gets one")
    parser.add_argument("--output", type=Path, default=Path("outputs/accuracy"))
    warnings.filterwarnings("ignore", module="sklearn|pyod|scipy")
    logging.getLogger("ocad").setLevel(logging.ERROR)
    return parser


def compare(arguments: argparse.Namespace) -> str:
    informed = list(map(with_known, arguments.models)) if arguments.known else []
    methods = [*informed, *arguments.models, *arguments.peers]
    fits = pd.DataFrame([trial.result() for trial in trials(arguments, methods)])
    name = "known" if arguments.known else "unlabelled" if arguments.unlabelled else "accuracy"
    fits.to_csv(arguments.output / f"{name}.csv", index=False)
    write_text(arguments.output / f"{name}.md", text := summarise(fits, arguments.output))
    if len(methods) > 1:
        draw(fits, arguments.output / f"{name}.png")
    return text


def main() -> None:
    parser = choosing(__doc__, [*SUITES, _CELLS])
    parser.add_argument("models", nargs="*", default=["graded"], help="such as theory, or graded,model.width=64")
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    if set(arguments.suites) != {_CELLS}:
        print(f"\n{compare(arguments)}")
    if _CELLS in arguments.suites and not (arguments.only or arguments.known or arguments.unlabelled):
        text = cells.report(arguments.data, arguments.seeds, arguments.output / "fits")
        write_text(arguments.output / "cells.md", text)
        print(f"\n{text}")
    print(f"Results are in {arguments.output}")


if __name__ == "__main__":
    main()
