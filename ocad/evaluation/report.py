"""A summary as CSV, Markdown, LaTeX and one self-contained page."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2
import pyarrow as pa

from ocad.atomic import write_text
from ocad.errors import InputError, listing, suggestion
from ocad.evaluation.comparison import Comparison, leads, verdict
from ocad.evaluation.protocol import PROTOCOLS, treatment_lines
from ocad.evaluation.published import Figure
from ocad.evaluation.sheets import comparison_sheets, data_sets_sheet, settings_sheet, shown_criteria
from ocad.evaluation.summary import METRICS, Setting, Summary, mean_epochs, value_text
from ocad.evaluation.summary_plots import draw_plots, draw_ranks
from ocad.tables.writer import table_writer

_CAPTION = "Figures on the test rows, as mean ± standard deviation over seeds. AUPR is average precision."
_DEVELOPMENT = " dev AUPR is on the training file's anomalies, and uses no test row."
_COMPARISON_FILES = ("comparison.csv", "comparison_pairs.csv", "critical_difference.png", "critical_difference.pdf")
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "\n": " "}
_LATEX |= {"*": "{*}"}  # at the start of a row, it would join the line break before it
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ocad.evaluation"),
    autoescape=jinja2.select_autoescape(),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters["latex"] = lambda text: text.translate(str.maketrans(_LATEX))
TEMPLATES.filters["markdown"] = lambda text: re.sub(r"[\\|`*<>\[\]&]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def subject(summary: Summary) -> str:
    """What the figures were measured on."""
    names = dict.fromkeys(" ".join(filter(None, [run.settings.get("data"), run.table])) for run in summary.runs)
    rates = dict.fromkeys(value_text(run.settings.get("fpr")) for run in summary.runs)
    return f"Data set{'s' * (len(names) > 1)}: {listing(names, most=4)}. Asked for fpr={listing(rates)}."


def protocol_lines(summary: Summary) -> list[str]:
    """Each protocol that was used, and how the methods were treated under it."""
    lines = []
    for protocol in sorted({run.protocol for run in summary.runs}):
        treatments = defaultdict(list)
        for run in summary.runs:
            if run.protocol == protocol and run.treatment:
                treatments[summary.shown(run.model)].append(run.treatment)
        lines += [PROTOCOLS[protocol], *treatment_lines(treatments)]
    return lines


def leader_lines(summary: Summary) -> list[str]:
    """One for each data set."""
    verdicts = [(found[0].data, verdict(found, summary.criteria[0])) for found in leads(summary)]
    return [f"{summary.shown(data)}: {said}" if len(summary.contests) > 1 else said for data, said in verdicts]


def failure_lines(summary: Summary) -> list[str]:
    return [f"{run.name}: {' '.join((run.error or 'Not finished.').split())}" for run in summary.failures]


def best_lines(summary: Summary) -> list[str]:
    lines = []
    for setting in summary.best():
        keys = " ".join(f"{key}={value_text(value)}" for key, value in setting.values.items() if value is not None)
        figures = f"dev {setting.spread('dev_aupr')}, test {setting.spread('aupr') or 'not measured'}"
        lines.append(f"Best by dev AUPR: {keys} ({figures})")
    return lines


def write_report(summary: Summary, folder: Path, published: Sequence[Figure] = ()) -> Comparison | None:
    """Returns the comparison over data sets, if the runs make one."""
    comparison = Comparison.of(summary, published)
    _refuse_idle_names(summary, comparison)
    _write_table(folder / "summary.csv", [_record(summary, setting) for setting in summary.settings])
    _remove_earlier_files(folder)
    best, plots = summary.best(), list(draw_plots(summary, folder))
    files = [plot.file for plot in plots]
    if paired := [asdict(lead) for found in leads(summary) for lead in found if lead.p is not None]:
        files.append("paired.csv")
        _write_table(folder / "paired.csv", paired)
    content = {
        "summary": summary,
        "title": folder.resolve().name,
        "subject": subject(summary),
        "caption": f"{subject(summary)} {_CAPTION}" + (_DEVELOPMENT if "dev_aupr" in summary.other_metrics else ""),
        "sheet": settings_sheet(summary),
        "printed": settings_sheet(summary, for_print=True),
        "chosen": [row for row, setting in enumerate(summary.settings) if any(setting is each for each in best)],
        "notes": {
            "Protocol": protocol_lines(summary),
            "Best": [*best_lines(summary), *leader_lines(summary)],
            "Failures": failure_lines(summary),
            "Remarks": summary.remarks(),
        },
        "plots": plots,
        "files": files,
        "comparison": None,
    }
    pages = ["summary.md", "summary.tex", "report.html"]
    if comparison:
        content["comparison"] = _section(comparison, folder)
        files += [*_COMPARISON_FILES, "comparison.tex"]
        pages += ["comparison.tex"] if comparison.has_ranking else []
    for name in pages:
        write_text(folder / name, TEMPLATES.get_template(name).render(content))
    return comparison


def _refuse_idle_names(summary: Summary, comparison: Comparison | None) -> None:
    known = [*summary.keys, *(value_text(value) for each in summary.settings for value in each.values.values())]
    known += [*(run.model for run in summary.runs), *(each.column for each in shown_criteria(summary))]
    if comparison:
        known += [*comparison.figures.index, *(comparison.labels.get(each, each) for each in comparison.figures)]
        known += [figure.method for figure in comparison.published.values()]
    for name in summary.names:
        if name not in known:
            advice = suggestion(name, dict.fromkeys(filter(None, known)))
            raise InputError(f"names: the report has nothing that is called {name}. {advice}")


def _section(comparison: Comparison, folder: Path) -> dict[str, Any]:
    return {
        "caption": caption(comparison),
        "legend": [f"{comparison.criterion.title}, ± its standard deviation over seeds.", *comparison.caveats],
        "sheets": comparison_sheets(comparison),
        "printed": data_sets_sheet(comparison, for_print=True),
        "plot": write_comparison(comparison, folder) if comparison.has_ranking else "",
    }


def caption(comparison: Comparison) -> str:
    method = (
        f"Methods ranked by {comparison.criterion.title} on each data set. Wins and losses are against each other "
        "method on each data set. p is from Wilcoxon's test against the first, with Holm's correction over all pairs."
    )
    return " ".join([method, *comparison.remarks()] if comparison.has_ranking else comparison.remarks())


def write_comparison(comparison: Comparison, folder: Path) -> str:
    """Returns the plot as SVG, if there is one."""
    methods, pairs, *plots = (folder / name for name in _COMPARISON_FILES)
    _write_table(methods, comparison.methods())
    if not comparison.is_tested:
        return ""
    _write_table(pairs, comparison.pairs.to_dict("records"))
    return draw_ranks(comparison, *plots)


def _write_table(path: Path, rows: list[dict[str, Any]]) -> None:
    with table_writer(path) as write:
        write(pa.RecordBatch.from_pylist(rows))


def _remove_earlier_files(folder: Path) -> None:
    """They would pass for part of this report. The earlier page says which are ours."""
    page = (folder / "report.html").read_text("utf-8", "replace") if (folder / "report.html").exists() else ""
    for name in re.findall(r'<meta name="ocad-file" content="(\w+\.\w+)">', page):
        (folder / name).unlink(missing_ok=True)


def _record(summary: Summary, setting: Setting) -> dict[str, Any]:
    record: dict[str, Any] = {key: value_text(value) for key, value in setting.values.items()}
    record |= {"runs": len(setting.runs), "failed": setting.failed}
    record |= {"epochs": mean_epochs(setting.runs), "cut_off": len(setting.cut_off)}
    columns: list[tuple[str, str | None]] = [(metric, None) for metric in (*METRICS, *summary.other_metrics)]
    for metric, group in columns + [(metric, group) for group in summary.groups for metric in METRICS[:-1]]:
        name, spread = metric if group is None else f"{group}_{metric}", setting.spread(metric, group)
        record |= {f"{name}_mean": spread and spread.mean, f"{name}_std": spread and spread.std}
    for criterion in summary.criteria:
        for each in filter(summary.has, [criterion, *map(criterion.in_group, summary.groups)]):
            name, spread = each.column, setting.spread(each.key)
            record |= {f"{name}_mean": spread and spread.mean, f"{name}_std": spread and spread.std}
    return record | {"protocol": setting.runs[0].protocol, "notes": summary.marks(setting)}
