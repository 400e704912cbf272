"""Text formats whose header declares their columns: Zeek's logs and Weka's ARFF."""

import re

from ocad.errors import InputError
from ocad.tables.chunk import Role
from ocad.tables.dialect import Dialect
from ocad.tables.names import check_width, unique_names

_ZEEK_ROLES = {
    "addr": Role.ADDRESS,
    "subnet": Role.ADDRESS,
    "time": Role.TIME,
    "port": Role.PORT,
    "enum": Role.CATEGORY,
    "bool": Role.CATEGORY,
} | dict.fromkeys(("count", "int", "double", "interval"), Role.NUMBER)
_ARFF_ROLES = {"{": Role.CATEGORY, "date": Role.TIME} | dict.fromkeys(("real", "numeric", "integer"), Role.NUMBER)
_ARFF_START = re.compile(r"(?:\s|%.*+)*+@relation\b", re.I)
_ARFF_ATTRIBUTE = re.compile(r"""^[ \t]*@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))\s*(\{|\w+)""", re.I | re.M)


def declared_dialect(head: str, source: str) -> Dialect | None:
    if head.startswith(("#separator", "#fields")):
        return _zeek(head, source)
    return _arff(head, source) if _ARFF_START.match(head) else None


def _zeek(head: str, source: str) -> Dialect:
    code = re.match(r"#separator \\x([0-9a-fA-F]{2})", head)
    separator = chr(int(code[1], 16)) if code else "\t"
    header: dict[str, list[str]] = {}
    for line in re.findall(r"^#(.*)", head, re.M):
        key, *values = line.split(separator)
        header.setdefault(key, values)
    if "fields" not in header:
        raise InputError(f"{source} starts as a Zeek log, but has no #fields line.")
    names = unique_names(header["fields"])
    check_width(len(names), source)
    types = zip(names, header.get("types", ()), strict=False)
    return Dialect(
        names,
        has_header=True,
        skip=0,
        separator=separator,
        quote=None,
        gaps=("", *header.get("unset_field", ["-"]), *header.get("empty_field", ["(empty)"])),
        comment="#",
        declared={name: _ZEEK_ROLES[kind] for name, kind in types if kind in _ZEEK_ROLES},
    )


def _arff(head: str, source: str) -> Dialect:
    data = re.search(r"^[ \t]*@data\b.*\n", head, re.I | re.M)
    attributes = _ARFF_ATTRIBUTE.findall(head, 0, data.start()) if data else []
    if not data or not attributes:
        raise InputError(f"{source} starts as an ARFF file, but lacks its @attribute or @data lines.")
    body = re.sub(r"(?m)^%.*", "", head[data.end() :])
    if body.lstrip().startswith("{"):
        raise InputError(f"{source} is sparse ARFF. Save it as dense ARFF or as CSV.")
    names = unique_names("".join(attribute[:3]) for attribute in attributes)
    check_width(len(names), source)
    kinds = zip(names, (attribute[3].lower() for attribute in attributes), strict=True)
    return Dialect(
        names,
        has_header=True,
        skip=head.count("\n", 0, data.end()),
        quote='"' if re.search(r'(?m)(?:^|,)\s*"', body) else "'",
        escape="\\",
        gaps=("", "?"),
        comment="%",
        declared={name: _ARFF_ROLES[kind] for name, kind in kinds if kind in _ARFF_ROLES},
    )
