"""Weka's ARFF, whose header declares its columns."""

import logging
import re
from functools import partial

from ocad.errors import InputError
from ocad.tables.chunk import Role
from ocad.tables.formats.delimited import Dialect
from ocad.tables.names import check_width, unique_names
from ocad.tables.options import ReadOptions

_ROLES = {"{": Role.CATEGORY, "date": Role.TIME} | dict.fromkeys(("real", "numeric", "integer"), Role.NUMBER)
_START = re.compile(r"(?:\s|%.*+)*+@relation\b", re.I)
_QUOTED = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"^[ \t]*@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{|\w+)", re.I | re.M)
_REST = r"(?:[^\s,%]|%(?=,|\s*$))*+"  # a value may end in a per cent sign, which else starts a comment
_TOKEN = re.compile(rf"""{_QUOTED}|%.*|,|[^\s,%]{_REST}(?: ++[^\s,%'"]{_REST})*+""")
_WORD = re.compile(rf"{_QUOTED}|%.*|[^\s%]{_REST}")
_WEIGHT = re.compile(r"[\s,]*\{[^{}]*\}$")
_ESCAPES = {"n": "\\n", "r": "\\r", "t": "\t"}  # a line break stays spelt out, so that a row is one line

log = logging.getLogger(__name__)


def arff_dialect(head: str, source: str, options: ReadOptions) -> Dialect | None:
    if not _START.match(head):
        return None
    data = re.search(r"^[ \t]*@data\b.*\n", head, re.I | re.M)
    attributes = _ATTRIBUTE.findall(head, 0, data.start()) if data else []
    if not data or not attributes:
        raise InputError(f"{source} starts as an ARFF file, but lacks its @attribute or @data lines.")
    if re.match(r"(?:\s|%.*+)*+\{", head[data.end() :]):
        raise InputError(f"{source} is sparse ARFF. Save it as dense ARFF or as CSV.")
    names = unique_names(_unquoted(name) for name, _ in attributes)
    check_width(len(names), source)
    kinds = zip(names, (kind.lower() for _, kind in attributes), strict=True)
    return Dialect(
        names,
        has_header=True,
        skip=head.count("\n", 0, data.end()),
        gaps=("", "?"),
        declared={name: _ROLES[kind] for name, kind in kinds if kind in _ROLES},
        tidy=partial(_as_csv, len(names), source),
    )


def _as_csv(width: int, source: str, block: bytes) -> bytes:
    if not re.search(rb"""['"%{\t ]""", block):
        return block
    return "\n".join(_row(line, width, source) for line in block.decode().split("\n")).encode()


def _row(line: str, width: int, source: str) -> str:
    """Commas or tabs part the cells, or failing both, spaces."""
    tokens = [token for token in _TOKEN.findall(line) if token[0] != "%"]
    if "," not in tokens and len(tokens) < width:
        tokens = [token for token in _WORD.findall(line) if token[0] != "%"]
    if tokens and _WEIGHT.search(tokens[-1]):
        log.warning("%s gives its rows weights, which are not used.", source)
        last = _WEIGHT.sub("", tokens.pop())
        if last:
            tokens.append(last)
        elif tokens[-1:] == [","]:
            tokens.pop()
    cells, is_open = [], False
    for token in tokens:
        if token != ",":
            cells.append('"{}"'.format(_unquoted(token).replace('"', '""')))
        elif is_open or not cells:
            cells.append("")
        is_open = token == ","
    return ",".join([*cells, ""] if is_open and len(cells) < width else cells)


def _unquoted(token: str) -> str:
    if not re.fullmatch(_QUOTED, token):
        return token
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])
