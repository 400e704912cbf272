"""How a text file's lines become rows. Its first lines show that."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ocad.errors import InputError
from ocad.tables.arff import arff_dialect
from ocad.tables.chunk import Chunk
from ocad.tables.delimited import delimited_chunks
from ocad.tables.dialect import Dialect, sniff
from ocad.tables.json_lines import Json, is_document, json_chunks, json_form, starts_as_json
from ocad.tables.log_formats import line_pattern
from ocad.tables.options import ReadOptions
from ocad.tables.patterns import LinePattern, pattern_chunks
from ocad.tables.producers import PRODUCERS
from ocad.tables.ruled import ruled_dialect
from ocad.tables.syslog_repeats import LastMessages, with_repeats
from ocad.tables.w3c import in_one_layout, w3c_dialect
from ocad.tables.zeek import zeek_dialect
from ocad.threads import PAUSE, Pause

Form = Dialect | Json | LinePattern


@dataclass
class Earlier:
    """What a file's earlier lines say about those to come."""

    fields: list[str] = field(default_factory=list)
    messages: LastMessages = field(default_factory=dict)


def form_of(head: str, source: str, options: ReadOptions) -> Form:
    if pattern := line_pattern(head, source, options):
        return pattern
    head = head.replace("\r", "\n")
    if starts_as_json(head):
        return json_form(head, source, options)
    if re.match(r"\s*<(?:!doctype|html|\?xml)", head, re.I):
        raise InputError(f"{source} is a web page or XML, not a table. Did its download fail?")
    for producer in PRODUCERS:
        if producer.unreadable and re.match(producer.unreadable, head):
            raise InputError(f"{source} {producer.advice}")
    declared = zeek_dialect(head, source) or arff_dialect(head, source)
    if not declared and not options.wants_numbered_columns:
        declared = w3c_dialect(head, source)
    return declared or ruled_dialect(head, source, options) or sniff(head, source, options)


def text_chunks(
    form: Form,
    blocks: Iterable[bytes],
    source: str,
    options: ReadOptions,
    first_line: int = 1,
    earlier: Earlier | None = None,
) -> Iterator[Chunk | Pause]:
    """`blocks` are whole lines from `first_line` on, and an empty one is a pause. Only in a log does a CR end none."""
    earlier = earlier or Earlier()
    if isinstance(form, LinePattern):
        chunks = pattern_chunks(blocks, form, source, options, first_line)
        is_syslog = "message" in form.declared
        return _with_repeats(chunks, earlier) if is_syslog and options.conventions.expands_repeats else chunks
    blocks = (block.replace(b"\r", b"\n") for block in blocks)
    if isinstance(form, Json):
        return json_chunks(blocks, form, source, options, first_line)
    if form.changes_fields:
        blocks = in_one_layout(blocks, form, source, earlier.fields)
    return delimited_chunks(blocks, form, source, options, first_line)


def _with_repeats(chunks: Iterable[Chunk | Pause], earlier: Earlier) -> Iterator[Chunk | Pause]:
    for chunk in chunks:
        if chunk is PAUSE:
            yield chunk
        else:
            yield from with_repeats(chunk, earlier.messages)


def is_read_whole(start: bytes) -> bool:
    text = start.decode("utf-8-sig", errors="ignore").replace("\r", "")
    return starts_as_json(text) and is_document(text)


def ends_in_header(text: bytes) -> bool:
    """Whether the last line is blank, a comment, or one of the many lines in a Zeek or ARFF header."""
    return text.rstrip().rpartition(b"\n")[2][:1] in (b"", b"#", b"%", b"@") and not re.search(rb"(?m)^#types", text)
