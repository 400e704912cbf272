"""Tables for the docs."""

from collections.abc import Sequence

from ocad.evaluation.report import TEMPLATES
from ocad.evaluation.sheets import Sheet


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return TEMPLATES.get_template("table.md").render(sheet=Sheet(list(header), list(rows)))
