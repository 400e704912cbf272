"""The papers' tables in docs/results.md, from run folders."""

import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks.markdown import markdown_table
from benchmarks.reproduce.published import Published
from ocad.atomic import write_text
from ocad.evaluation.summary import Setting, Spread, Summary
from ocad.runs.folder import read_runs


def settings_by(folder: Path, key: str) -> dict[object, Setting]:
    return {each.runs[0].settings[key]: each for each in Summary.of(read_runs([folder])).settings}


def comparison(published: Published, runs: Path) -> str:
    """A line for each of the paper's rows, with its figure and ours side by side for each group."""
    ours, groups = settings_by(runs / published.folder, "variant"), published.groups
    rows = []
    if published.random and ours:
        first = next(iter(ours.values()))
        chance = [f"{spread.mean:.3f}" for group in groups if (spread := first.spread("prevalence", group))]
        rows.append(["random", *_side_by_side([f"{value:.3f}" for value in published.random], chance)])
    for variant, values in published.rows.items():
        figures = [_figure(ours[variant], group) if variant in ours else "not run" for group in groups]
        rows.append([variant, *_side_by_side([str(Spread(*value)) for value in values], figures)])
    header = [name for group in groups for name in (f"{group or 'all'}: paper", "ours")]
    return markdown_table(["variant", *header], rows)


def _side_by_side(theirs: Sequence[str], ours: Sequence[str]) -> list[str]:
    return [cell for pair in zip(theirs, ours, strict=True) for cell in pair]


def _figure(setting: Setting, group: str | None) -> str:
    """The trapezoid, and after it the average precision if ties set the two apart."""
    trapezoid, precision = setting.spread("aupr_trapezoid", group), setting.spread("aupr", group)
    if trapezoid and precision and abs(trapezoid.mean - precision.mean) >= 0.01:
        return f"{trapezoid} ({precision.mean:.3f})"
    return str(trapezoid)


def margins(runs: Path) -> str:
    groups = ("dos", "probe", "u2r", "r2l", None)
    found = settings_by(runs / "margins", "model.margins")
    rows = [[str(count), *(str(setting.spread("aupr", group)) for group in groups)] for count, setting in found.items()]
    return markdown_table(["margins", *(group or "all" for group in groups)], rows)


def fill(page: Path, name: str, table: str) -> None:
    """Replace what stands between a page's two marks of this name. The prose around them stays."""
    pattern = rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)"
    write_text(
        page, re.sub(pattern, lambda marks: f"{marks[1]}\n{table}\n{marks[2]}", page.read_text(encoding="utf-8"))
    )
