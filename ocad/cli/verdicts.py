"""Whether a file holds a person's verdicts, which no command may replace."""

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from ocad.cli.console import hiding_remarks
from ocad.errors import InputError
from ocad.tables import read_chunks
from ocad.tables.cells import is_gap
from ocad.tables.names import loosely
from ocad.tables.options import read_options

VERDICT = "verdict"


def has_verdicts(path: Path, copied: Sequence[str]) -> bool:
    """In any form that ocad reads, since a spreadsheet may have saved it. In JSON, any line may bring the key.

    `copied` are the input's columns that the file is to get. One of that name is no work done on the file.
    """
    if not path.is_file() or VERDICT in map(loosely, copied):
        return False
    chunks = (chunk for chunk in read_chunks([path], read_options(bad_rows="skip")))
    with hiding_remarks(), suppress(InputError), closing(chunks):
        for chunk in chunks:
            columns = [name for name in chunk.names if loosely(name) == VERDICT]
            if any(not is_gap(cell) for name in columns for cell in chunk.categories(name)[1]):
                return True
            if not columns and not chunk.sparse:
                return False
    return False
