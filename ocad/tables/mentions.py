"""The user and the address that a log's message names, as the columns `message.user` and `message.address`.

The patterns are in the syntax that RE2 and Python share.
"""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ocad.tables.chunk import Chunk
from ocad.tables.names import match_names

_NAME = r"""(?P<found>[^\s"'()\[\]<>:;,=]*[^\s"'()\[\]<>:;,=.]|<\*>)"""
SURE_USERS = (
    rf"\bby {_NAME}\(uid=",  # PAM, where one user becomes another
    rf"^\s*{_NAME} : .*\bCOMMAND=",  # sudo
    rf"^\({_NAME}\) [A-Z]+\b",  # cron
    rf"\(to \S+\) {_NAME} on |\bsu for \S+ by {_NAME.replace('found', 'other')}",
    rf"""(?i)\b(?:user|username|user_name|acct|account name)(?:=|: +)["'<]?{_NAME}(?:$|[^=\w])""",
    rf"""(?i)\b(?:for|invalid|illegal|authenticating|from|of|by) user +["']?{_NAME}""",
    rf"\bfor {_NAME} from ",
    rf"\bnew user: name={_NAME}|\bpassword changed for {_NAME.replace('found', 'other')}",
)
"""Whoever acts comes before whoever is acted on."""
_USERS = (*SURE_USERS, rf"""(?i)(?:^|[:.] )user ["']?{_NAME}["']? \w""")
_GROUP = r"[0-9A-Fa-f]{1,4}"
_ADDRESSES = (
    r"(?:^|[^\w./])(?P<found>\d{1,3}(?:\.\d{1,3}){3})\.?(?:$|[^\w.])|[\s:]/(?P<other>\d{1,3}(?:\.\d{1,3}){3}):",
    rf"(?:^|[^\w:])(?P<found>(?:{_GROUP}:){{7}}{_GROUP}|(?:{_GROUP}(?::{_GROUP})*)?::{_GROUP}(?::{_GROUP})*)(?:$|[^\w:])",
    r"\brhost=(?P<found>[\w.-]+)",
)
MENTIONS = {"user": _USERS, "address": _ADDRESSES}


def with_mentions(chunk: Chunk, named: Collection[str]) -> Chunk:
    """Only those that a caller has named, and that the chunk does not have itself."""
    columns = {}
    for name in named:
        column, _, what = name.rpartition(".")
        if what in MENTIONS and (found := match_names([column, name], chunk.names)).keys() == {column}:
            columns[name] = _mentioned(chunk.text(found[column]), MENTIONS[what])
    return chunk.with_columns(columns) if columns else chunk


def _mentioned(messages: pa.Array, patterns: Sequence[str]) -> pa.Array:
    """What the first pattern that fits has found."""
    coded = messages.dictionary_encode()
    left, found = coded.dictionary, pa.nulls(len(coded.dictionary), pa.string())
    for pattern in patterns:
        groups = pc.extract_regex(left, pattern)
        found = pc.coalesce(found, pc.binary_join_element_wise(*groups.flatten(), ""))
        left = pc.if_else(groups.is_valid(), None, left)
    return found.take(coded.indices)
