"""How a text file's lines become rows. Its first lines show that."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum

from ocad.errors import InputError
from ocad.tables.arff import arff_dialect
from ocad.tables.chunk import Chunk
from ocad.tables.delimited import delimited_chunks
from ocad.tables.dialect import Dialect, sniff
from ocad.tables.json_lines import is_document, json_chunks, starts_as_json
from ocad.tables.options import ReadOptions
from ocad.tables.zeek import zeek_dialect
from ocad.threads import Pause


class Json(Enum):
    LINES = "an object on each line"
    DOCUMENT = "one value, which is read whole"


Form = Dialect | Json


def form_of(head: str, source: str, options: ReadOptions) -> Form:
    if starts_as_json(head):
        return Json.DOCUMENT if is_document(head) else Json.LINES
    if re.match(r"\s*<(?:!doctype|html|\?xml)", head, re.I):
        raise InputError(f"{source} is a web page or XML, not a table. Did its download fail?")
    if head.startswith("version https://git-lfs."):
        raise InputError(f"{source} is a Git LFS pointer, not the table itself. Run `git lfs pull`.")
    return zeek_dialect(head, source) or arff_dialect(head, source) or sniff(head, source, options)


def text_chunks(
    form: Form, blocks: Iterable[bytes], source: str, options: ReadOptions, first_line: int = 1
) -> Iterator[Chunk | Pause]:
    """`blocks` are whole lines from `first_line` on, and an empty one is a pause."""
    if isinstance(form, Dialect):
        return delimited_chunks(blocks, form, source, options, first_line)
    return json_chunks(blocks, source, options.skipped, first_line, is_array=form is Json.DOCUMENT)


def is_read_whole(start: bytes) -> bool:
    text = start.decode("utf-8-sig", errors="ignore")
    return starts_as_json(text) and is_document(text)


def ends_in_header(text: bytes) -> bool:
    """Whether the last line is blank, a comment, or one of the many lines in a Zeek or ARFF header."""
    return text.rstrip().rpartition(b"\n")[2][:1] in (b"", b"#", b"%", b"@") and not re.search(rb"(?m)^#types", text)
