"""Tables as SQL clients print them: in aligned columns, with a ruled line under the header."""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise

from ocad.tables.formats import first_lines
from ocad.tables.formats.delimited import Dialect, sniff
from ocad.tables.options import ReadOptions
from ocad.tables.producers import FOOTERS

_BARS = "|\u2502"
_RULE = re.compile(r"[-=+|: \u2500-\u257f]*")
_HEADER_LINES = 10

log = logging.getLogger(__name__)
Cutter = Callable[[str], list[str]]


def ruled_dialect(head: str, source: str, options: ReadOptions) -> Dialect | None:
    lines = first_lines(head)
    for at, (header, rule) in enumerate(pairwise(lines[:_HEADER_LINES])):
        cut = _cutter(header, rule, lines[at + 2 :]) if header.strip() and not _is_rule(header) else None
        if cut and not options.separator:
            rows = _rows_only(cut, header, source, "\n".join(lines[at + 1 :]).encode()).decode()
            plain = replace(options, separator="\t", quotes=False, header=True)
            plain = replace(plain, usual_decimal=options.usual_decimal or "point")
            dialect = sniff("\n" * at + _row(cut, header) + "\n" + rows, source, plain)
            return replace(dialect, tidy=partial(_rows_only, cut, header, source))
    return None


def _is_rule(line: str) -> bool:
    return bool(_RULE.fullmatch(line) and re.search("[-=\u2500]{3}", line))


def _is_footer(line: str) -> bool:
    return bool(re.fullmatch(FOOTERS, f"{line.strip()}\n".encode()))


def _cutter(header: str, rule: str, later: list[str]) -> Cutter | None:
    """Without bars, a column is as wide as its part of the rule."""
    if not _is_rule(rule):
        return None
    if any(bar in header for bar in _BARS):
        return partial(_between_bars, header.lstrip()[0] in _BARS)
    starts = [found.start() for found in re.finditer(r"(?<= )[-=]", rule.rstrip())][rule.startswith(" ") :]
    rows = [line for line in (header, *later) if not _is_footer(line)]
    if starts and not any(line[start - 1 : start].strip() for line in rows for start in starts):
        return partial(_at_positions, starts)
    return None


def _between_bars(has_frame: bool, line: str) -> list[str]:
    """A bar with no space beside it is part of a cell, if the others have spaces."""
    inner = f" {line.strip()[1:-1] if has_frame else line} "
    return re.split(rf"(?<= )[{_BARS}](?= )" if re.search(rf" [{_BARS}] ", inner) else f"[{_BARS}]", inner)


def _at_positions(starts: list[int], line: str) -> list[str]:
    return [line[start:end] for start, end in pairwise([0, *starts, len(line)])]


def _row(cut: Cutter, line: str) -> str:
    return "\t".join(cell.strip().replace("\t", " ") for cell in cut(line))


def _rows_only(cut: Cutter, header: str, source: str, block: bytes) -> bytes:
    rows = []
    for line in block.decode().split("\n"):
        if is_footer := _is_footer(line):
            log.warning("%s: skipped the lines that count the rows.", source)
        rows.append("" if is_footer or not line.strip() or line == header or _is_rule(line) else _row(cut, line))
    return "\n".join(rows).encode()
