"""The tables of docs/reproduction.md, from run folders."""

import re
from pathlib import Path

from benchmarks.markdown import markdown_table
from benchmarks.reproduce.published import Published
from ocad.atomic import write_text
from ocad.evaluation.summary import Setting, Summary
from ocad.runs.folder import read_runs


def settings_by(folder: Path, key: str) -> dict[object, Setting]:
    return {each.runs[0].settings[key]: each for each in Summary.of(read_runs([folder])).settings}


def comparison(published: Published, runs: Path) -> str:
    ours, groups = settings_by(runs / published.folder, "variant"), published.groups

    def figures(setting: Setting, metric: str) -> list[str]:
        return [str(setting.spread(metric, group)) for group in groups]

    rows = [["random", "paper", *(f"{value:.3f}" for value in published.random)]]
    if ours:
        rows.append(["", "ours", *(cell[:5] for cell in figures(next(iter(ours.values())), "prevalence"))])
    for variant, values in published.rows.items():
        rows.append([variant, "paper", *(f"{value:.3f}" for value in values)])
        if setting := ours.get(variant):
            rows.append(["", f"trapezoid, {len(setting.runs)} seeds", *figures(setting, "aupr_trapezoid")])
            rows.append(["", "average precision", *figures(setting, "aupr")])
        else:
            rows.append(["", "not run", *[""] * len(groups)])
    return markdown_table(["variant", "source", *(group or "all" for group in groups)], rows)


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
