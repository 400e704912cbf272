"""The user and the address that a log's message names, as the columns `message.user` and `message.address`."""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ocad.tables.chunk import Chunk
from ocad.tables.names import match_names

_NAME = r"""[^\s"'()\[\]<>:;,=]*[^\s"'()\[\]<>:;,=.]"""
_AROUND_USERS = (
    (r"^\s*", r" : .*\bCOMMAND="),  # sudo
    (r"^\(", r"\) [A-Z]+\b"),  # cron
    (r"\bsession opened for user ", r"(?:\(uid=[^)]*\))? by LOGIN\("),  # PAM, at a console
    (r"\bsession opened for user \S+ by ", r"\(uid="),
    (r"^(?:FAILED SU )?\(to \S+\) |\bsu for \S+ by | ruser=", ""),
    (r"""\b(?i:(?:for|invalid|illegal|authenticating|from|of|by) user) ["']?""", ""),
    (r"""\b(?:[Uu]ser(?:_?[Nn]ame)?|acct|Account Name)(?:=|:\s+)["'<]?""", r"$|[^=\w]"),
    (r"\bfor ", " from "),
    (r"\bnew user: name=|\bpassword changed for ", ""),
)
"""What stands before a user's name and after it. Whoever acts comes before whoever is acted on."""
_AROUND_LIKELY_USERS = (r"""(?:^|[:.] )[Uu]ser ["']?""", r"""["']? \w""")
_IPV4, _GROUP = r"\d{1,3}(?:\.\d{1,3}){3}", r"[0-9A-Fa-f]{1,4}"
_IPV6 = rf"(?:{_GROUP}:){{7}}{_GROUP}|(?:{_GROUP}(?::{_GROUP})*)?::{_GROUP}(?::{_GROUP})*"
_PATTERNS = {
    "user": [f"(?:{before})(?P<found>{_NAME})(?:{after})" for before, after in (*_AROUND_USERS, _AROUND_LIKELY_USERS)],
    "address": [
        rf"^.*\bfrom (?P<found>{_IPV4}|{_IPV6}) port \d",  # the last, since a client may choose any name before it
        rf"(?:^|[^\w./]|\W/)(?P<found>{_IPV4})\.?(?:$|[^\w.])",  # but no version, as in Chrome/120.0.0.0
        rf"(?:^|[^\w:])(?P<found>{_IPV6})(?:$|[^\w:])",
        r"\brhost=(?P<found>[\w.-]+)",
    ],
}
_ANY_USER = "|".join(f"(?:{before}){_NAME}(?:{after})" for before, after in _AROUND_USERS)


def is_mention(name: str) -> bool:
    return name.rpartition(".")[2] in _PATTERNS


def with_mentions(chunk: Chunk, named: Collection[str]) -> Chunk:
    """Only those that a caller has named, and that the chunk does not have itself."""
    columns = {}
    for name in named:
        column, _, what = name.rpartition(".")
        if is_mention(name) and (found := match_names([column, name], chunk.names)).keys() == {column}:
            columns[name] = _mentioned(chunk.text(found[column]), _PATTERNS[what])
    return chunk.with_columns(columns) if columns else chunk


def name_users(messages: pa.Array) -> pa.Array:
    """Whether each does."""
    return pc.match_substring_regex(messages, _ANY_USER)


def with_users_as(mask: str, messages: pa.Array) -> pa.Array:
    for before, after in _AROUND_USERS:
        messages = pc.replace_substring_regex(messages, f"({before}){_NAME}({after})", rf"\1{mask}\2")
    return messages


def _mentioned(messages: pa.Array, patterns: Sequence[str]) -> pa.Array:
    """What the first pattern that fits has found."""
    coded = messages.dictionary_encode()
    left, found = coded.dictionary, pa.nulls(len(coded.dictionary), pa.string())
    for pattern in patterns:
        groups = pc.extract_regex(left, pattern)
        found = pc.coalesce(found, pc.struct_field(groups, "found"))
        left = pc.if_else(groups.is_valid(), None, left)
    return found.take(coded.indices)
