"""`allow=FILE`: entities and values that are known, and raise no alert."""

import ipaddress
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from ocad.errors import InputError, quoted
from ocad.scoring.scored import Scored
from ocad.tables import Chunk, ReadOptions
from ocad.tables.cells import category_name, meaning
from ocad.tables.names import find_columns, match_names
from ocad.tables.streams import open_stream
from ocad.tables.text import text_blocks
from ocad.threads import PAUSE, Pause

_ADDRESS_LIKE = re.compile(r"(?:\d+(?:\.\d+){1,3}|[0-9a-f]*:[0-9a-f:.]*)/\d+|\d+\.\d+\.[\d.]*(?:\*|-\d).*", re.I)
_ADDRESS_AND_MORE = re.compile(r"(?:\d+(?:\.\d+){3}|[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*)(?:/\d+)?[\s,;].*", re.I)
_AND = re.compile(r"\s+&\s+|&(?=[\w.]+=)")
Address = ipaddress.IPv4Address | ipaddress.IPv6Address

log = logging.getLogger(__name__)


@dataclass
class _Values:
    """Of one column, or of the entity if that is None."""

    column: str | None
    texts: set[str] = field(default_factory=set)
    ranges: dict[tuple[int, int], set[int]] = field(default_factory=lambda: defaultdict(set))
    """By IP version and the number of bits that are free, the other bits."""
    spans: list[range] = field(default_factory=list)

    def add(self, value: str, place: str) -> None:
        if span := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", value):
            self.spans.append(range(int(span[1]), int(span[2]) + 1))
        if _ADDRESS_AND_MORE.fullmatch(value) and _address(re.split(r"[\s,;/]", value)[0]):
            raise InputError(
                f"{place}: {quoted(value)} goes on after its address. Write one a line, and # for a remark."
            )
        try:
            network = ipaddress.ip_network(value if re.search("[.:]", value) else "", strict=False)
        except ValueError:
            if _ADDRESS_LIKE.fullmatch(value):
                raise InputError(f"{place}: {quoted(value)} is no address range. Write it as 10.0.0.0/24.") from None
            self.texts.add(meaning(category_name(value)))
        else:
            free = network.max_prefixlen - network.prefixlen
            self.ranges[network.version, free].add(int(network.network_address) >> free)

    def has(self, cell: str) -> bool:
        if self.ranges and (address := _address(cell)):
            return any(
                version == address.version and int(address) >> free in starts
                for (version, free), starts in self.ranges.items()
            )
        if self.spans and re.fullmatch("[0-9]{1,18}", cell) and any(int(cell) in span for span in self.spans):
            return True
        return meaning(cell) in self.texts


@lru_cache(maxsize=1 << 16)
def _address(cell: str) -> Address | None:
    try:
        address = ipaddress.ip_address(cell)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


@dataclass
class Allowed:
    """A row is covered if it meets all conditions of any rule."""

    rules: list[list[_Values]]
    entities: Sequence[str]
    """The columns in which a value without a column is looked for."""
    records: int = 0
    """How many `without_records` has left out."""

    @classmethod
    def read(cls, path: Path, entities: Sequence[str]) -> Self:
        single: dict[str | None, _Values] = {}  # rules of one condition share it, however many they are
        rules = []
        for number, line in enumerate(_lines(path), 1):
            parts = [part for part in _AND.split(re.sub(r"(?:^|\s)#.*", "", line).strip()) if part]
            place, rule = f"{path}, line {number}", []
            for part in parts:
                *names, value = (each.strip().strip('"') for each in part.split("=", 1))
                column = names[0] if names else None
                if column is None and not entities:
                    raise InputError(f"{place} names no column, and the rows have no entity. Write COLUMN=VALUE.")
                rule.append(single.setdefault(column, _Values(column)) if len(parts) == 1 else _Values(column))
                rule[-1].add(value, place)
            if len(rule) > 1:
                rules.append(rule)
        return cls([*rules, *([values] for values in single.values())], entities)

    def split(self) -> tuple[Self, Self]:
        """The rules about the entity alone, and those about other columns, which a window does not have."""
        of_entity, of_others = type(self)([], self.entities), type(self)([], self.entities)
        for rule in self.rules:
            is_of_entity = all(not each.column or match_names([each.column], self.entities) for each in rule)
            (of_entity if is_of_entity else of_others).rules.append(rule)
        return of_entity, of_others

    def covers(self, chunk: Chunk) -> np.ndarray:
        is_covered = np.zeros(len(chunk), bool)
        for rule in self.rules:
            is_covered |= np.all([self._meets(chunk, values) for values in rule], axis=0)
        return is_covered

    def silence(self, scored: Scored) -> Scored:
        """A covered row is `silenced`, and no anomaly."""
        is_covered = self.covers(scored.input) if scored.input else np.zeros(0, bool)
        flags = np.where(is_covered, 0, scored["anomaly"])
        return scored.with_columns({"anomaly": flags.astype(np.int8), "silenced": is_covered.astype(np.int8)})

    def without_records(self, chunks: Iterable[Chunk | Pause]) -> Iterator[Chunk | Pause]:
        for chunk in chunks:
            if chunk is not PAUSE and (is_covered := self.covers(chunk)).any():
                self.records += int(is_covered.sum())
                chunk = chunk.take(np.flatnonzero(~is_covered))
            yield chunk

    def _meets(self, chunk: Chunk, values: _Values) -> np.ndarray:
        wanted = [values.column] if values.column else self.entities
        if values.column and not chunk.sparse:
            find_columns("allow", wanted, chunk.names, chunk.source)
        elif values.column and not match_names(wanted, chunk.names):
            log.warning("allow: %s does not start with a key %s. Is it spelt so?", chunk.source, values.column)
        is_met = np.zeros(len(chunk), bool)
        for column in match_names(wanted, chunk.names).values():
            positions, names = chunk.categories(column)
            is_met |= np.array(list(map(values.has, names)))[positions]
        return is_met


def _lines(path: Path) -> list[str]:
    if path.is_file() and not path.stat().st_size:
        return []
    with open_stream(path) as stream:
        return b"".join(text_blocks(stream, ReadOptions())).decode().split("\n")
