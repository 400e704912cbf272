"""Zeek's logs, whose header declares their columns."""

import re
from functools import partial

from ocad.errors import InputError
from ocad.tables.chunk import Role
from ocad.tables.formats.delimited import Dialect
from ocad.tables.names import check_width, unique_names, words
from ocad.tables.options import ReadOptions
from ocad.tables.producers import PRODUCERS
from ocad.tables.roles import names_a_code

_ROLES = {
    "addr": Role.ADDRESS,
    "subnet": Role.ADDRESS,
    "time": Role.TIME,
    "port": Role.PORT,
    "enum": Role.CATEGORY,
    "bool": Role.CATEGORY,
} | dict.fromkeys(("count", "int", "double", "interval"), Role.NUMBER)


def zeek_dialect(head: str, source: str, options: ReadOptions) -> Dialect | None:
    if not re.match(r"\s*#(?:separator|fields)", head):
        return None
    code = re.match(r"\s*#separator \\x([0-7][0-9a-fA-F])", head)
    separator = chr(int(code[1], 16)) if code else "\t"
    if separator in '\0\n\r"':
        raise InputError(f"{source} starts as a Zeek log, but no log has its #separator.")
    head = re.split(r"\n[^#\s]", head, maxsplit=1)[0]
    others = [each.second_separator for each in PRODUCERS if each.second_separator]
    second = next((other for other in others if re.search(rf"(?m)^#fields.*\S{other}\S", head)), separator)
    header: dict[str, list[str]] = {}
    for line in re.findall(r"(?m)^[ \t]*#(.*)", head):
        key, *values = line.replace(second, separator).split(separator)
        header.setdefault(key, values)
    if not header.get("fields"):
        raise InputError(f"{source} starts as a Zeek log, but has no #fields line.")
    names = unique_names(header["fields"])
    check_width(len(names), source)
    types = zip(names, header.get("types", ()), strict=False)
    return Dialect(
        names,
        has_header=True,
        skip=0,
        separator=separator,
        has_quotes=False,
        gaps=("", *header.get("unset_field", ["-"]), *header.get("empty_field", ["(empty)"])),
        declared={name: role for name, kind in types if (role := _role(name, kind))},
        tidy=partial(_rows_only, names, separator, second, source),
        has_byte_escapes=True,
    )


def _role(name: str, kind: str) -> Role | None:
    """Zeek calls any whole number a count. Where the name says otherwise, the values decide, as in any table."""
    if kind == "count" and names_a_code(name):
        return Role.CATEGORY
    return None if kind == "count" and words(name)[-1:] == ["id"] else _ROLES.get(kind)


def _rows_only(names: list[str], separator: str, second: str, source: str, block: bytes) -> bytes:
    """Logs that were joined each bring their own header."""
    if second != separator:
        block = block.replace(second.encode(), separator.encode())
    if b"#" not in block:
        return block
    # Searching from each line break is many times faster than trying every place for the start of a line.
    block = b"\n" + block
    for fields in re.findall(rb"\n#fields.(.*)", block):
        if unique_names(fields.decode().split(separator)) != names:
            raise InputError(f"{source} joins Zeek logs with different #fields. Give them as separate files.")
    return re.sub(rb"\n(?:#|[ \t]+#separator).*", b"\n", block)[1:]
