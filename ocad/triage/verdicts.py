"""The column in which a person judges alerts. No command replaces a file in which that has been done."""

import re
from contextlib import closing, suppress
from pathlib import Path

from ocad.errors import InputError
from ocad.quiet import without_notes
from ocad.tables import read_chunks
from ocad.tables.cells import is_gap
from ocad.tables.chunk import Skipped
from ocad.tables.names import loosely
from ocad.tables.options import ReadOptions

VERDICT = "verdict"
_MEANINGS = {
    True: r"1|t|true(?: (?:alert|alarm|positive))?|tp|y|yes|anomaly|attack|malicious|bad",
    False: r"0|f|false(?: (?:alert|alarm|positive))?|fp|n|no|normal|benign|ok",
    None: r"|-|\?|unknown|unsure",
}


def meanings(cell: str) -> list[bool | None]:
    """Whether it says that an alert is true, or None if it is undecided. It is empty for a word that is not known."""
    text = re.sub(r"[\s_]+", " ", cell.strip().lower()).removesuffix(".0")
    return [verdict for verdict, form in _MEANINGS.items() if re.fullmatch(form, text)]


def refuse_if_judged(path: Path, is_copied: bool = False) -> None:
    if has_verdicts(path, is_copied):
        raise InputError(f"{path} has verdicts, which would be lost. Choose another name, or move it first.")


def has_verdicts(path: Path, is_copied: bool = False) -> bool:
    """In any form that ocad reads, since a spreadsheet may have saved it. In JSON, any line may bring the key.

    If a column of that name `is_copied` from the input, as a firewall's is, only the words of feedback count.
    """
    if not path.is_file():
        return False
    skipped, has_column = Skipped(), False
    chunks = (chunk for chunk in read_chunks([path], ReadOptions(skipped=skipped)))
    with without_notes(), suppress(InputError), closing(chunks):
        for chunk in chunks:
            columns = [name for name in chunk.names if loosely(name) == VERDICT]
            cells = (cell for name in columns for cell in chunk.categories(name)[1] if not is_gap(cell))
            if any(not is_copied or meanings(cell) in ([True], [False]) for cell in cells):
                return True
            has_column |= bool(columns)
            if not has_column and not chunk.sparse:
                break
    return has_column and skipped.count > 0  # a remark with a comma in it makes its row too long
