"""A summary as CSV, Markdown, LaTeX and one self-contained page."""

import io
import re
from collections import defaultdict
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import Any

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
    write_text(folder / "summary.md", _markdown(summary))
    write_text(folder / "summary.tex", _latex(summary))
    write_text(folder / "report.html", _page(summary, folder.resolve().name))


def _record(summary: Summary, setting: Setting) -> dict[str, Any]:
    record: dict[str, Any] = {key: value_text(value) for key, value in setting.values.items()}
    record |= {"runs": len(setting.runs), "failed": setting.failed}
    columns: list[tuple[str, str | None]] = [(metric, None) for metric in (*METRICS, *summary.other_metrics)]
    for metric, group in columns + [(metric, group) for group in summary.groups for metric in METRICS[:-1]]:
        name, spread = metric if group is None else f"{group}_{metric}", setting.spread(metric, group)
        record |= {f"{name}_mean": spread and spread.mean, f"{name}_std": spread and spread.std}
    return record | {"notes": summary.marks(setting)}


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [" | ".join(map(_plain, row)) for row in (header, ["---"] * len(header), *rows)]
    return "".join(f"| {line} |\n" for line in lines)


def _plain(text: str) -> str:
    return re.sub(r"[\\|`*<>\[\]&]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def _markdown(summary: Summary) -> str:
    text = f"{CAPTION}\n\n{markdown_table(*readable_table(summary))}"
    for title, lines in (("Failures", failure_lines(summary)), ("Remarks", summary.remarks())):
        text += f"\n## {title}\n\n" * bool(lines) + "".join(f"- {_plain(line)}\n" for line in lines)
    return text


def _latex(summary: Summary) -> str:
    header, rows = readable_table(summary)
    lines = [" & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in (header, *rows)]
    columns = "l" * len(summary.keys) + "r" * (len(header) - len(summary.keys))
    notes = [f"% {' '.join(line.split())}" for line in (CAPTION, *failure_lines(summary), *summary.remarks())]
    table = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\hline",
        lines[0],
        r"\hline",
        *lines[1:],
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join([*notes, *table, ""])


def _page(summary: Summary, title: str) -> str:
    header, rows = readable_table(summary)
    means = [spread.mean if (spread := setting.spread("aupr")) else -1 for setting in summary.settings]
    comparable = len(rows) > 1 and len({summary.marks(setting) for setting in summary.settings}) == 1

    def cells(tag: str, row: Sequence[str]) -> str:
        return "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)

    def section(name: str, lines: Sequence[str]) -> str:
        return f"<h2>{name}</h2><ul>{cells('li', lines)}</ul>" if lines else ""

    best = [' class="best"' * (comparable and mean == max(means) > 0) for mean in means]
    plotted = [key for key in summary.keys if max(means) >= 0]
    return Template((Path(__file__).parent / "report.html").read_text(encoding="utf-8")).substitute(
        title=escape(title),
        counts=f"{len(summary.runs)} finished run(s) in {len(rows)} setting(s), {len(summary.failures)} failed.",
        caption=CAPTION + " The highest AUPR is marked." * any(best),
        header=cells("th", header),
        rows="\n".join(f"<tr{mark}>{cells('td', row)}</tr>" for mark, row in zip(best, rows, strict=True)),
        sections=section("Failures", failure_lines(summary)) + section("Remarks", summary.remarks()),
        plots="\n".join(f"<h2>AUPR against {escape(key)}</h2>{_plot(summary, key)}" for key in plotted),
    )


def _plot(summary: Summary, key: str) -> str:
    """One panel overall and one for each group, with a line for each value of the other keys."""
    groups: list[str | None] = [None, *summary.groups[:9]] if len(summary.groups) > 1 else [None]
    ticks = list(dict.fromkeys(value_text(value) for value in _sorted_values(summary, key)))
    lines = defaultdict(list)
    for setting in summary.settings:
        lines[", ".join(f"{k}={value_text(v)}" for k, v in setting.values.items() if k != key)].append(setting)
    named = 1 < len(lines) <= _MOST_LINES
    across = min(len(groups), 2 if len(ticks) > 8 else 5)
    down = -(-len(groups) // across)
    with figure((11 if len(groups) > 1 else 7, 3.1 * down + 0.2 * len(lines) * named)) as drawing:
        for position, group in enumerate(groups):
            axes = drawing.add_subplot(down, across, position + 1)
            for label, settings in lines.items():
                _line(axes, settings, key, group, ticks, label if named else None, len(lines) > _MOST_LINES)
            slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if len("".join(ticks)) > 100 / across else {}
            axes.set_xticks(range(len(ticks)), [tick[-24:] for tick in ticks], **slant)
            axes.set(title=group or "all", xlabel=key, ylabel="AUPR" * (position % across == 0))
            axes.set_xlim(-0.4, len(ticks) - 0.6)
        if named:
            drawing.legend(*drawing.axes[0].get_legend_handles_labels(), loc="outside lower left")
        drawing.savefig(
            svg := io.StringIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _sorted_values(summary: Summary, key: str) -> list[Any]:
    values = [setting.values[key] for setting in summary.settings]
    return sorted(values) if all(isinstance(value, int | float) for value in values) else values


def _line(
    axes: Axes,
    settings: Sequence[Setting],
    key: str,
    group: str | None,
    ticks: list[str],
    label: str | None,
    grey: bool,
) -> None:
    """Points are joined only along a numeric key."""
    spreads = ((ticks.index(value_text(each.values[key])), each.spread("aupr", group)) for each in settings)
    points = sorted((tick, spread.mean, spread.std or 0) for tick, spread in spreads if spread)
    joined = all(isinstance(each.values[key], int | float) for each in settings)
    if points:
        x, y, error = zip(*points, strict=True)
        axes.errorbar(x, y, error, fmt="o-" if joined else "o", capsize=3, label=label, color="0.4" if grey else None)
