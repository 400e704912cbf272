"""A summary as CSV, Markdown, LaTeX and one self-contained page."""

import io
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import pyarrow as pa
from matplotlib.axes import Axes

from ocad.atomic import write_text
from ocad.evaluation.figures import figure
from ocad.evaluation.summary import METRICS, Setting, Summary, value_text
from ocad.tables.writer import table_writer

CAPTION = "Average precision (AUPR) and AUROC on the test rows: mean ± standard deviation over seeds."
_MOST_LINES = 10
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
    figures: dict[str, tuple[str, str | None]] = {"AUPR": ("aupr", None), "AUROC": ("auroc", None)}
    figures |= {f"AUPR {group}": ("aupr", group) for group in groups}
    figures |= {"fpr got": ("fpr", None)} | {name: (name, None) for name in summary.other_metrics[:-1]}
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


def write_report(summary: Summary, folder: Path) -> None:
    with table_writer(folder / "summary.csv") as write:
        write(pa.RecordBatch.from_pylist([_record(summary, setting) for setting in summary.settings]))
    header, rows = readable_table(summary)
    notes = {"Failures": failure_lines(summary), "Remarks": summary.remarks()}
    has_aupr = any(setting.spread("aupr") for setting in summary.settings)
    plots = {key: _plot(summary, key) for key in summary.keys} if has_aupr else {}
    content = {"summary": summary, "title": folder.resolve().name, "caption": CAPTION, "header": header, "rows": rows}
    for name in ("summary.md", "summary.tex", "report.html"):
        text = TEMPLATES.get_template(name).render(content, notes=notes, best=_best_aupr(summary), plots=plots)
        write_text(folder / name, text)


def _record(summary: Summary, setting: Setting) -> dict[str, Any]:
    record: dict[str, Any] = {key: value_text(value) for key, value in setting.values.items()}
    record |= {"runs": len(setting.runs), "failed": setting.failed}
    columns: list[tuple[str, str | None]] = [(metric, None) for metric in (*METRICS, *summary.other_metrics)]
    for metric, group in columns + [(metric, group) for group in summary.groups for metric in METRICS[:-1]]:
        name, spread = metric if group is None else f"{group}_{metric}", setting.spread(metric, group)
        record |= {f"{name}_mean": spread and spread.mean, f"{name}_std": spread and spread.std}
    return record | {"notes": summary.marks(setting)}


def _best_aupr(summary: Summary) -> list[bool]:
    """Which setting to mark, if all can be compared."""
    means = [spread.mean if (spread := setting.spread("aupr")) else 0 for setting in summary.settings]
    comparable = len(means) > 1 and len({summary.marks(setting) for setting in summary.settings}) == 1
    return [comparable and mean == max(means) > 0 for mean in means]


def _plot(summary: Summary, key: str) -> str:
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
            slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if len("".join(ticks)) > 100 / across else {}
            axes.set_xticks(range(len(ticks)), [tick[-24:] for tick in ticks], **slant)
            axes.set(title=group or "all", xlabel=key, ylabel="AUPR" * (position % across == 0))
            axes.set_xlim(-0.4, len(ticks) - 0.6)
        if named:
            drawing.legend(*drawing.axes[0].get_legend_handles_labels(), loc="outside lower left")
        svg = io.StringIO()
        drawing.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _line(axes: Axes, settings: Sequence[Setting], key: str, group: str | None, ticks: list[str], **style: Any) -> None:
    """Points are joined only along a numeric key."""
    spreads = ((ticks.index(value_text(each.values[key])), each.spread("aupr", group)) for each in settings)
    points = sorted((tick, spread.mean, spread.std or 0) for tick, spread in spreads if spread)
    joined = all(isinstance(each.values[key], int | float) for each in settings)
    if points:
        x, y, error = zip(*points, strict=True)
        axes.errorbar(x, y, error, fmt="o-" if joined else "o", capsize=3, **style)
