"""Salted digests, which stand in a detector for names that it must know again but must not tell.

A digest carries its salt, so any stored list of names may hold some among plain ones.
"""

import hashlib
import re
from collections.abc import Iterable
from secrets import token_hex

import pyarrow as pa

_BYTES = 8
_DIGEST = re.compile(rf"#([0-9a-f]{{{2 * _BYTES}}})\.[0-9a-f]{{{2 * _BYTES}}}")


def new_salt() -> str:
    return token_hex(_BYTES)


def is_digest(name: str) -> bool:
    return bool(_DIGEST.fullmatch(name))


def digest(name: str, salt: str) -> str:
    """One that is a digest already stays as it is."""
    if is_digest(name):
        return name
    return f"#{salt}.{hashlib.blake2b(name.encode(), digest_size=_BYTES, key=salt.encode()).hexdigest()}"


class Digests:
    """Those among some stored names."""

    def __init__(self, stored: Iterable[str]) -> None:
        found = [match for match in map(_DIGEST.fullmatch, stored) if match]
        self._digests, self._salts = {match[0] for match in found}, {match[1] for match in found}

    def as_stored(self, name: str) -> str:
        """Its digest if that is one of these, and else the name itself."""
        for salt in self._salts:
            if (hidden := digest(name, salt)) in self._digests:
                return hidden
        return name

    def all_as_stored(self, names: pa.Array) -> pa.Array:
        if not self._digests:
            return names
        coded = names.dictionary_encode()
        return pa.array(map(self.as_stored, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)
