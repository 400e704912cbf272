"""The W3C's extended log format, as IIS and CloudFront write it. A line `#Fields:` names its columns."""

import logging
import re
from collections.abc import Iterable, Iterator

from ocad.errors import listing
from ocad.tables.chunk import Chunk
from ocad.tables.formats import Earlier, first_lines
from ocad.tables.formats.delimited import Dialect
from ocad.tables.names import check_width, unique_names
from ocad.tables.options import ReadOptions
from ocad.threads import Pause

_FIELDS = r"(?m)^#Fields:[ \t]+(.*)"

log = logging.getLogger(__name__)


class W3cDialect(Dialect):
    """A later header may name other columns."""

    def chunks(
        self, blocks: Iterable[bytes], source: str, options: ReadOptions, first_line: int, earlier: Earlier
    ) -> Iterator[Chunk | Pause]:
        blocks = _in_one_layout(blocks, self, source, earlier.fields)
        return super().chunks(blocks, source, options, first_line, earlier)


def w3c_dialect(head: str, source: str, options: ReadOptions) -> Dialect | None:
    """The format has its times in UTC. Windows' firewall says so if it departs from that."""
    if options.wants_numbered_columns:
        return None
    above = re.match(r"(?:#.*\n)+", head)
    if not above or not (first := re.search(_FIELDS, above[0])) or not first[1].split():
        return None
    names = list(dict.fromkeys(name for fields in re.findall(_FIELDS, head) for name in unique_names(fields.split())))
    check_width(len(names), source)
    rows = [line for line in first_lines(head[above.end() :]) if line.strip()]
    has_tabs = 2 * sum(row.count("\t") >= max(len(first[1].split()) - 1, 1) for row in rows) > len(rows)
    is_utc = not re.search(r"(?mi)^#Time Format: *Local", above[0])
    separator = "\t" if has_tabs else " "
    return W3cDialect(names, True, 0, separator, has_quotes=False, tidy=_rows_only, is_utc=is_utc)


def _rows_only(block: bytes) -> bytes:
    return re.sub(rb"(?m)^#.*| +$", b"", block)


def _in_one_layout(blocks: Iterable[bytes], dialect: Dialect, source: str, fields: list[str]) -> Iterator[bytes]:
    """The header comes again whenever the server starts, and may name other fields. `fields` keeps the latest."""
    for block in blocks:
        parts = re.split(_FIELDS.encode(), block)
        rows = [_rearranged(parts[0], fields, dialect)]
        for names, lines in zip(parts[1::2], parts[2::2], strict=True):
            fields[:] = unique_names(names.decode().split())
            if new := [name for name in fields if name not in dialect.names]:
                log.warning("%s: left out %s, which its first #Fields do not have.", source, listing(new))
            rows.append(_rearranged(lines, fields, dialect))
        yield b"".join(rows)


def _rearranged(lines: bytes, fields: list[str], dialect: Dialect) -> bytes:
    """A line with the wrong number of cells must not come to fit by chance, so it gets too many."""
    if not fields or fields == dialect.names:
        return lines
    separator, rows = dialect.separator.encode(), []
    for line in _rows_only(lines).split(b"\n"):
        cells = line.split(separator)
        if len(cells) == len(fields):
            by_name = dict(zip(fields, cells, strict=True))
            line = separator.join(by_name.get(name, b"-") for name in dialect.names)
        elif line and len(cells) == len(dialect.names):
            line += separator + b"-"
        rows.append(line)
    return b"\n".join(rows)
