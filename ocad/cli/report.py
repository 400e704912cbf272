"""`ocad-report`."""

import glob
import shlex
from pathlib import Path

from ocad.cli.arguments import Items, keyword_command
from ocad.cli.console import Exit, print_table, say
from ocad.errors import InputError, listing
from ocad.evaluation.comparison_report import tables
from ocad.evaluation.report import best_lines, failure_lines, readable_table, write_report
from ocad.evaluation.summary import Summary
from ocad.runs.folder import read_runs


def run(*, runs: Items, output_dir: Path | None = None) -> Exit:
    """Summarise runs: mean, standard deviation and count over seeds, for each setting and attack group.

    Runs on several data sets are also ranked and tested against each other, in comparison.csv.

    Keys:
      runs=DIR          a sweep's folder, or any folder with runs below it; also a list or a glob
      output_dir=DIR    where summary.csv, summary.md, summary.tex and report.html go (default: the first of runs)

    Examples:
      ocad-report runs=outputs/width
      ocad-report runs=[outputs/theory,outputs/knn] output_dir=comparison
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
    report(summary, output_dir or folders[0])
    return Exit.DONE


main = keyword_command(run)


def report(summary: Summary, output: Path, list_failures: bool = True, name_best: bool = True) -> None:
    comparison = write_report(summary, output)
    print_table(*readable_table(summary), left=len(summary.keys))
    lines = best_lines(summary) if name_best else []
    lines += [f"Failed: {each}" for each in failure_lines(summary) if list_failures]
    for line in [*lines, *summary.remarks()]:
        say(line)
    files = "summary.csv, summary.md and summary.tex"
    if comparison:
        for table in tables(comparison):
            print_table(*table)
        for line in comparison.remarks():
            say(line)
        if comparison.has_ranking:
            files = f"comparison.csv, {files}"
    say(f"Report: {shlex.quote(str(output / 'report.html'))}, beside {files}")
