"""A summary as CSV, Markdown, LaTeX and one self-contained page."""

import re
from pathlib import Path
from typing import Any

import jinja2
import pyarrow as pa

from ocad.atomic import write_text
from ocad.evaluation import comparison_report
from ocad.evaluation.comparison import Comparison
from ocad.evaluation.summary import METRICS, Setting, Summary, value_text
from ocad.evaluation.summary_plots import plot_against
from ocad.tables.writer import table_writer

CAPTION = "Average precision (AUPR) and AUROC on the test rows: mean ± standard deviation over seeds."
_DEVELOPMENT = " dev AUPR is on the training file's anomalies, and uses no test row."
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "\n": " "}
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


def readable_table(summary: Summary) -> tuple[list[str], list[list[str]]]:
    """The header and the rows that people get. With one group, its figures are the overall ones."""
    groups = summary.groups if len(summary.groups) > 1 else []
    figures: dict[str, tuple[str, str | None]] = {}
    if "dev_aupr" in summary.other_metrics:
        figures["dev AUPR"] = ("dev_aupr", None)
    figures |= {"AUPR": ("aupr", None), "AUROC": ("auroc", None)}
    figures |= {f"AUPR {group}": ("aupr", group) for group in groups}
    figures["fpr got"] = ("fpr", None)
    figures |= {name: (name, None) for name in summary.other_metrics if name not in ("fit_seconds", "dev_aupr")}
    header = [*summary.keys, "runs", *figures, "notes"]
    rows = [
        [
            *map(value_text, setting.values.values()),
            str(len(setting.runs)) + (f" (+{setting.failed} failed)" if setting.failed else ""),
            *(str(setting.spread(*which) or "-") for which in figures.values()),
            summary.marks(setting),
        ]
        for setting in summary.settings
    ]
    if any(row[-1] for row in rows):
        return header, rows
    return header[:-1], [row[:-1] for row in rows]


def failure_lines(summary: Summary) -> list[str]:
    return [f"{run.name}: {' '.join((run.error or 'Not finished.').split())}" for run in summary.failures]


def best_lines(summary: Summary) -> list[str]:
    lines = []
    for setting in summary.best():
        keys = " ".join(f"{key}={value_text(value)}" for key, value in setting.values.items() if value is not None)
        figures = f"dev {setting.spread('dev_aupr')}, test {setting.spread('aupr') or 'not measured'}"
        lines.append(f"Best by dev AUPR: {keys} ({figures})")
    return lines


def write_report(summary: Summary, folder: Path) -> Comparison | None:
    """Returns the comparison over data sets, if the runs make one."""
    with table_writer(folder / "summary.csv") as write:
        write(pa.RecordBatch.from_pylist([_record(summary, setting) for setting in summary.settings]))
    header, rows = readable_table(summary)
    best, has_aupr = summary.best(), any(setting.spread("aupr") for setting in summary.settings)
    content = {
        "summary": summary,
        "title": folder.resolve().name,
        "caption": CAPTION + (_DEVELOPMENT if "dev AUPR" in header else ""),
        "header": header,
        "rows": rows,
        "best": [any(setting is each for each in best) for setting in summary.settings],
        "notes": {"Best": best_lines(summary), "Failures": failure_lines(summary), "Remarks": summary.remarks()},
        "plots": {key: plot_against(summary, key) for key in summary.keys} if has_aupr else {},
        "comparison": None,
    }
    _remove_earlier_comparison(folder)
    if comparison := Comparison.of(summary):
        content["comparison"] = comparison_report.section(comparison)
        if comparison.has_ranking:
            comparison_report.write_comparison(comparison, folder)
    for name in ("summary.md", "summary.tex", "report.html"):
        write_text(folder / name, TEMPLATES.get_template(name).render(content))
    return comparison


def _remove_earlier_comparison(folder: Path) -> None:
    """Its files would pass for part of this report. The earlier page says whether they are ours."""
    page = folder / "report.html"
    if page.exists() and b'<h2 id="comparison">' in page.read_bytes():
        for name in comparison_report.FILES:
            (folder / name).unlink(missing_ok=True)


def _record(summary: Summary, setting: Setting) -> dict[str, Any]:
    record: dict[str, Any] = {key: value_text(value) for key, value in setting.values.items()}
    record |= {"runs": len(setting.runs), "failed": setting.failed}
    columns: list[tuple[str, str | None]] = [(metric, None) for metric in (*METRICS, *summary.other_metrics)]
    for metric, group in columns + [(metric, group) for group in summary.groups for metric in METRICS[:-1]]:
        name, spread = metric if group is None else f"{group}_{metric}", setting.spread(metric, group)
        record |= {f"{name}_mean": spread and spread.mean, f"{name}_std": spread and spread.std}
    return record | {"notes": summary.marks(setting)}
