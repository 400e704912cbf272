"""Tables for the docs."""

from collections.abc import Sequence

from ocad.evaluation.report import TEMPLATES


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return TEMPLATES.get_template("table.md").render(header=header, rows=rows)
