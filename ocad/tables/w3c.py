"""The W3C's extended log format, as IIS and CloudFront write it. A line `#Fields:` names its columns."""

import re
from functools import partial

from ocad.errors import InputError
from ocad.tables.dialect import Dialect
from ocad.tables.names import check_width, unique_names

_FIELDS = r"(?m)^#Fields:[ \t]+(.*)"


def w3c_dialect(head: str, source: str) -> Dialect | None:
    above = re.match(r"(?:#.*\n)+", head)
    if not above or not (fields := re.search(_FIELDS, above[0])) or not fields[1].split():
        return None
    names, separator = unique_names(fields[1].split()), "\t" if "\t" in head[above.end() :] else " "
    check_width(len(names), source)
    tidy = partial(_rows_only, fields[1].split(), source)
    return Dialect(names, has_header=True, skip=0, separator=separator, has_quotes=False, tidy=tidy)


def _rows_only(names: list[str], source: str, block: bytes) -> bytes:
    """The header comes again whenever the server starts."""
    if any(fields.decode().split() != names for fields in re.findall(_FIELDS.encode(), block)):
        raise InputError(f"{source} changes its #Fields on the way. Split it there.")
    return re.sub(rb"(?m)^#.*| +$", b"", block)
