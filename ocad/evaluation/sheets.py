"""The tables that people read, whether in a terminal, on a page or in print."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from ocad.evaluation.comparison import Comparison
from ocad.evaluation.summary import Criterion, Summary, key_titles, mean_epochs, value_text

_AT_THRESHOLD = {"default": "fpr", "published": "f1_at_k"}


@dataclass(frozen=True)
class Sheet:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1
    """So many columns are text, and the others numbers."""
    best: Collection[tuple[int, int]] = ()
    """By row and column."""
    footer: Sequence[Sequence[str]] = ()


def settings_sheet(summary: Summary, for_print: bool = False) -> Sheet:
    """A row for each setting. In print, the header has words in place of the keys."""
    columns, left = shown_criteria(summary), len(summary.keys)
    has_epochs = mean_epochs(summary.runs) is not None and all(each.key != "epochs" for each in columns)
    titles = ["runs", *(each.title for each in columns), *(["epochs"] if has_epochs else []), "notes"]
    usual = [*key_titles(summary.keys), *map(_capital, titles)] if for_print else [*summary.keys, *titles]
    nameable = [*summary.keys, "runs", *(each.column for each in columns)]
    header = [summary.names.get(name, title) for name, title in zip_longest(nameable, usual, fillvalue="")]
    rows = [
        [
            *(summary.shown(value_text(value)) for value in setting.values.values()),
            str(len(setting.runs)) + (f" (+{setting.failed} failed)" if setting.failed else ""),
            *(str(setting.spread(each.key) or "-") for each in columns),
            *([_epochs_text(mean_epochs(setting.runs))] if has_epochs else []),
            summary.marks(setting),
        ]
        for setting in summary.settings
    ]
    best = {
        (row, column)
        for column, criterion in enumerate(columns, left + 1)
        if criterion.key != "fpr" or criterion in summary.criteria  # it should be as asked, and not low
        for row in _best_rows(summary, criterion)
    }
    if not any(row[-1] for row in rows):
        header, rows = header[:-1], [row[:-1] for row in rows]
    return Sheet(header, rows, left, best)


def _epochs_text(mean: float | None) -> str:
    return "-" if mean is None else f"{mean:.1f}".removesuffix(".0")


def shown_criteria(summary: Summary) -> list[Criterion]:
    """With one group of anomalies, its figures are the overall ones."""
    groups = summary.groups if len(summary.groups) > 1 else []
    overall = [*summary.criteria, Criterion.of("aupr"), Criterion.of("auroc")]
    of_groups = [each.in_group(group) for each in summary.criteria for group in groups]
    others = [Criterion.of(name) for name in summary.other_metrics if name != "fit_seconds"]
    first = [each for each in others if each.key == "dev_aupr"]
    by_protocol = [Criterion.of(_AT_THRESHOLD[name]) for name in sorted({run.protocol for run in summary.runs})]
    shown: dict[str, Criterion] = {}
    for each in (*first, *overall, *filter(summary.has, of_groups), *by_protocol, *others):
        shown.setdefault(each.key, each)
    return list(shown.values())


def _best_rows(summary: Summary, criterion: Criterion) -> list[int]:
    """On each data set that has several settings."""
    places, rows = {id(setting): row for row, setting in enumerate(summary.settings)}, []
    for contest in summary.contests:
        spreads = [each.spread(criterion.key) for each in contest]
        merits = [criterion.sign * spread.mean if spread else np.nan for spread in spreads]
        rows += [places[id(contest[place])] for place in _highest(merits)]
    return rows


def _highest(merits: Sequence[float]) -> list[int]:
    """All that look the same as the highest, in the digits that are shown."""
    shown = [round(each, 3) or each for each in merits]
    known = [each for each in shown if not np.isnan(each)]
    return [place for place, each in enumerate(shown) if len(known) > 1 and each == max(known)]


def _capital(title: str) -> str:
    return "False alarms" if title == "fpr got" else title[0].upper() + title[1:]


def data_sets_sheet(comparison: Comparison, for_print: bool = False) -> Sheet:
    """A row for each data set, since there are usually more of those than of methods. In print, the ranking follows."""
    methods = list(dict.fromkeys([*comparison.ranked.columns, *comparison.figures.columns]))
    figures, criterion = comparison.figures[methods], comparison.criterion
    rows = [[comparison.shown(data), *(_cell(comparison, data, each) for each in methods)] for data in figures.index]
    merits = (criterion.sign * figures).to_numpy().tolist()
    best = {(row, 1 + place) for row, values in enumerate(merits) for place in _highest(values)}
    footer = []
    if for_print and comparison.has_ranking:
        ranking, unranked = ranking_sheet(comparison), ["-"] * (len(methods) - len(comparison.ranked.columns))
        titles = {2: f"Mean {criterion.title}", 1: "Mean rank", 6: "p against the first"}
        titles |= {column: _capital(title) for column, title in enumerate(ranking.header) if column > 6}
        footer = [[title, *(row[column] for row in ranking.rows), *unranked] for column, title in titles.items()]
        best |= {(len(rows), 1 + place) for place in _highest((criterion.sign * comparison.ranked.mean()).tolist())}
        best |= {(len(rows) + 1, 1 + place) for place in _highest((-comparison.mean_ranks).tolist())}
    return Sheet(["Data set" if for_print else criterion.title, *map(comparison.label, methods)], rows, 1, best, footer)


def _cell(comparison: Comparison, data: str, method: str) -> str:
    spread = comparison.spread(data, method) or "-"
    return f"{spread}*" if comparison.is_cut_off(data, method) else str(spread)


def ranking_sheet(comparison: Comparison) -> Sheet:
    methods, rows = comparison.methods(), []
    for row in methods:
        counts = [str(row[name]) for name in ("wins", "losses", "ties")]
        p = "-" if row["p_holm"] is None else f"{row['p_holm']:.2g}"
        rows.append([row["label"], f"{row['mean_rank']:.2f}", str(comparison.mean_spread(row["method"])), *counts, p])
    header = ["method", "mean rank", f"mean {comparison.criterion.title}", "wins", "losses", "ties", "p"]
    if any(method["epochs"] for method in methods):
        header.append("epochs")
        rows = [[*row, _epochs_text(method["epochs"])] for row, method in zip(rows, methods, strict=True)]
    if any(method["cut_off"] for method in methods):
        header.append("runs that hit max_epochs")
        rows = [[*row, str(method["cut_off"])] for row, method in zip(rows, methods, strict=True)]
    return Sheet(header, rows)


def comparison_sheets(comparison: Comparison) -> list[Sheet]:
    return [data_sets_sheet(comparison), *([ranking_sheet(comparison)] if comparison.has_ranking else [])]
