"""`ocad-report`."""

import glob
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import yaml

from ocad.cli.arguments import Items, keyword_command
from ocad.cli.console import Exit, print_table, say
from ocad.errors import InputError, listing
from ocad.evaluation.published import Figure, read_published
from ocad.evaluation.report import best_lines, failure_lines, leader_lines, protocol_lines, subject, write_report
from ocad.evaluation.sheets import comparison_sheets, settings_sheet
from ocad.evaluation.summary import Summary
from ocad.runs.folder import read_runs


def run(
    *,
    runs: Items,
    metric: Items | None = None,
    published: Path | None = None,
    names: str | None = None,
    output_dir: Path | None = None,
) -> Exit:
    """Summarise runs: mean, standard deviation and count over seeds, for each setting and attack group.

    Runs on several data sets are also ranked and tested against each other, in comparison.csv.

    Keys:
      runs=DIR          a sweep's folder, or any folder with runs below it; also a list or a glob
      metric=NAME       any figure of metrics.json to rank by, such as auroc, dos_aupr or fit_seconds; of a list,
                        the others are shown too (default: the runs' own metric, which is usually aupr)
      published=FILE    other papers' figures to rank beside these: a CSV with the columns method, data and the
                        metric, or with a row for each data set and a column for each method
      names={OLD: NEW}  what the tables call a method, a data set, a key, a value or a metric; also a YAML file
      output_dir=DIR    where the tables, report.html and the PDF figures go (default: the first of runs)

    Examples:
      ocad-report runs=outputs/width
      ocad-report runs=[outputs/theory,outputs/knn] metric=auroc output_dir=comparison
      ocad-report runs=paper metric=auroc published=theirs.csv 'names={knn: 5-NN, 6_cardio: Cardio}'
    """
    folders: list[Path] = []
    for pattern in (Path(each).expanduser() for each in runs):
        matches = [pattern] if pattern.exists() else sorted(map(Path, glob.glob(str(pattern))))  # noqa: PTH207
        if not any(match.is_dir() for match in matches):
            raise InputError(f"There is no folder {pattern}.")
        folders += filter(Path.is_dir, matches)
    if not folders:
        raise InputError("runs=[] names no folder.")
    summary = Summary.of(read_runs(folders))
    if not summary.settings:
        reason = f"\n{failure_lines(summary)[0]}" if summary.failures else " Name a sweep's or a run's folder."
        raise InputError(f"There is no finished run in {listing(folders)}.{reason}")
    summary = replace(summary.ranked_by(metric or ()), names=_read_names(names) if names else {})
    theirs = read_published(published, summary.criteria[0].column, metric is not None) if published else []
    report(summary, output_dir or folders[0], theirs)
    return Exit.DONE


def _read_names(given: str) -> dict[str, str]:
    try:
        text = given if given.startswith("{") else Path(given).expanduser().read_bytes()
        names = yaml.load(text, yaml.BaseLoader)  # for which 0.5 and `no` are text too
    except (OSError, yaml.YAMLError):
        names = None
    if not isinstance(names, dict) or not all(isinstance(each, str) for each in names.values()):
        raise InputError(f"names={given} is neither of the form {{OLD: NEW, OLD: NEW}} nor a file with such lines.")
    return names


main = keyword_command(run)


def report(
    summary: Summary, output: Path, published: Sequence[Figure] = (), list_failures: bool = True, name_best: bool = True
) -> None:
    comparison = write_report(summary, output, published)
    sheet = settings_sheet(summary)
    print_table(sheet.header, sheet.rows, sheet.left)
    lines = [
        subject(summary),
        *protocol_lines(summary),
        *([*best_lines(summary), *leader_lines(summary)] if name_best else []),
    ]
    lines += [f"Failed: {each}" for each in failure_lines(summary) if list_failures]
    for line in [*lines, *summary.remarks()]:
        say(line)
    files = "summary.csv, summary.md and summary.tex"
    if comparison and name_best:  # a search names its own, by no test row
        for sheet in comparison_sheets(comparison):
            print_table(sheet.header, sheet.rows)
        for line in comparison.remarks():
            say(line)
        if comparison.has_ranking:
            files = f"comparison.csv, comparison.tex, {files}"
    say(f"Report: {shlex.quote(str(output / 'report.html'))}, beside {files}")
