"""`allow=FILE`: entities and values that are known, and raise no alert. A rule means what it says, or is refused."""

import ipaddress
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa

from ocad.errors import InputError, listing, quoted
from ocad.features.kinds import MessageKinds
from ocad.masking import has_mask, is_secret
from ocad.tables import Chunk, ReadOptions
from ocad.tables.cells import category_name, meaning
from ocad.tables.names import find_columns, match_names
from ocad.tables.streams import open_stream
from ocad.tables.text import text_blocks
from ocad.threads import PAUSE, Pause

_ADDRESS_LIKE = re.compile(r"(?:\d+(?:\.\d+){1,3}|[0-9a-f]*:[0-9a-f:.]*)/\d+|\d+\.\d+\.[\d.]*(?:\*|-\d).*", re.I)
_ADDRESS_AND_MORE = re.compile(r"(?:\d+(?:\.\d+){3}|[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*)(?:/\d+)?[\s,;].*", re.I)
_AND = re.compile(r"\s+&\s+|&(?=[\w.]+=)")
_OTHER_OPERATOR = re.compile(
    r"""^[!~=-].*= | ^= | ^[^=]*[!<>~^*+|]\s*=      # !a=1, a!=1, a>=1
    | ^[^=]*==                                      # a==1
    | ^[\w\s."]+[<>]+[\w\s."-]+$                    # a>1, a<>1
    | \s(?:and|or)\s+[\w."]+\s*=                    # a=1 or b=2""",
    re.I | re.X,
)
_EXACTLY = "exactly:"
_PLAIN = re.compile(r"[A-Za-z_][\w.@-]*|\d+|\d+(?:\.\d+){3}|[0-9a-f:]+", re.ASCII)
Address = ipaddress.IPv4Address | ipaddress.IPv6Address

log = logging.getLogger(__name__)


class Values:
    """Those that rules name for one column, or for the entity if that is None. Each knows its rules' lines."""

    def __init__(self, column: str | None) -> None:
        self.column, self.has_masks = column, False
        self._texts: dict[str, list[int]] = defaultdict(list)
        self._spans: list[tuple[int, int, int]] = []
        # By IP version and the number of bits that are free, and then by the other bits.
        self._ranges: dict[tuple[int, int], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))

    def add(self, value: str, line: int, place: str) -> None:
        self.has_masks |= has_mask(value)
        if value.startswith(_EXACTLY):
            self._texts[meaning(category_name(unquote(value.removeprefix(_EXACTLY))))].append(line)
            return
        if _ADDRESS_AND_MORE.fullmatch(value) and _address(re.split(r"[\s,;/]", value)[0]):
            raise InputError(
                f"{place}: {quoted(value)} goes on after its address. Write one a line, and # for a remark."
            )
        try:
            interface = ipaddress.ip_interface(value)
        except ValueError:
            if _ADDRESS_LIKE.fullmatch(value):
                raise InputError(f"{place}: {quoted(value)} is no address range. Write it as 10.0.0.0/24.") from None
            self._texts[meaning(category_name(value))].append(line)
            if span := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", value):
                self._spans.append((int(span[1]), int(span[2]), line))
            return
        network = interface.network
        if int(interface.ip) != int(network.network_address):
            raise InputError(
                f"{place}: {value} has host bits set. Write {interface.ip} for the host, or {network} for its range."
            )
        free = network.max_prefixlen - network.prefixlen
        self._ranges[network.version, free][int(network.network_address) >> free].append(line)

    def lines_with(self, cell: str) -> list[int]:
        lines = list(self._texts.get(meaning(cell), ()))
        if self._ranges and (address := _address(cell)):
            for (version, free), starts in self._ranges.items():
                if version == address.version:
                    lines += starts.get(int(address) >> free, ())
        if self._spans and re.fullmatch(r"[0-9]{1,18}(?:\.[0-9]+)?", cell):
            lines += [line for low, high, line in self._spans if low <= Decimal(cell) <= high]
        return lines


class Allowed:
    """A row is covered if it meets all conditions of any rule.

    Args:
        entities: The columns in which a value without a column is looked for.
        has_windows: Then a rule about any other column is about records, which are left out before they are counted.
        kinds: Of the columns of text. A rule may name a kind in place of a value.
    """

    def __init__(
        self, path: Path, entities: Sequence[str], has_windows: bool, kinds: Mapping[str, MessageKinds]
    ) -> None:
        self._path, self._entities, self._unmatched = path, entities, _rule_lines(path)
        self.silenced_records, self._has_windows, self._kinds = 0, has_windows, kinds
        rules, single = [], dict[str | None, Values]()  # rules of one condition share it, however many they are
        for line, text in self._unmatched.items():
            place = f"{path}, line {line}"
            parts = list(_conditions(text, place))
            rule = [Values(column) for column, _ in parts]
            if len(rule) > 1:
                rules.append(rule)
            else:
                rule = [single.setdefault(rule[0].column, rule[0])]
            for values, (column, value) in zip(rule, parts, strict=True):
                if column is None and not entities:
                    raise InputError(f"{place} names no column, and the rows have no entity. Write COLUMN=VALUE.")
                values.add(value, line, place)
        self._of_rows: list[list[Values]] = []
        self._of_records: list[list[Values]] = []
        for rule in [*rules, *([values] for values in single.values())]:
            is_of_entity = all(not each.column or match_names([each.column], entities) for each in rule)
            (self._of_records if has_windows and not is_of_entity else self._of_rows).append(rule)

    def covers(self, rows: Chunk) -> np.ndarray:
        return self._covers(rows, self._of_rows)

    def marked(self, chunks: Iterable[Chunk | Pause]) -> Iterator[Chunk | Pause]:
        """For a stage. Windows leave the covered records out, and single rows do not learn their values."""
        for chunk in chunks:
            if chunk is not PAUSE and (is_covered := self._covers(chunk, self._rules_for(chunk))).any():
                self.silenced_records += int(is_covered.sum()) if self._has_windows else 0
                chunk = chunk.with_facts(is_allowed=pa.array(is_covered))
            yield chunk

    def _rules_for(self, records: Chunk) -> list[list[Values]]:
        """A rule about single rows may name a column that only their stage makes."""
        if self._has_windows:
            return self._of_records
        present = {None, *match_names(self.columns, records.names)}
        return [rule for rule in self._of_rows if all(values.column in present for values in rule)]

    @property
    def columns(self) -> list[str]:
        """Those that the rules name."""
        return [values.column for rule in (*self._of_rows, *self._of_records) for values in rule if values.column]

    def remarks(self) -> list[str]:
        entity = next(filter(is_secret, self._entities), "")  # of which a rule may be a bare value
        rules = [f"{quoted(text, column=entity)} (line {line})" for line, text in self._unmatched.items()]
        return [f"Nothing matched these rules of {self._path}: {listing(rules)}."] if rules else []

    def _covers(self, chunk: Chunk, rules: Sequence[Sequence[Values]]) -> np.ndarray:
        is_covered = np.zeros(len(chunk), bool)
        for rule in rules:
            masks, lines = zip(*(self._meets(chunk, values) for values in rule), strict=True)
            is_met = np.all(masks, axis=0)
            is_covered |= is_met
            if is_met.any():
                for line in lines[0]:
                    self._unmatched.pop(line, None)
        return is_covered

    def _meets(self, chunk: Chunk, values: Values) -> tuple[np.ndarray, set[int]]:
        """Which rows have one of the values, and the lines that name those."""
        wanted = [values.column] if values.column else self._entities
        if values.column and not chunk.sparse:
            find_columns("allow", wanted, chunk.names, chunk.source)
        elif values.column and not match_names(wanted, [*chunk.names, *chunk.optional]):
            log.warning("allow: %s does not start with a key %s. Is it spelt so?", chunk.source, values.column)
        is_met, lines = np.zeros(len(chunk), bool), set[int]()
        for column in match_names(wanted, chunk.names).values():
            forms = [chunk, chunk.without_secrets([column])] if values.has_masks else [chunk]
            if column in self._kinds:
                forms.append(chunk.with_columns({column: self._kinds[column].of(chunk.text(column))}))
            for form in forms:
                positions, names = form.categories(column)
                lines_by_name = [values.lines_with(name) for name in names]
                is_met |= np.array([bool(each) for each in lines_by_name])[positions]
                lines.update(*lines_by_name)
        return is_met, lines


def _conditions(rule: str, place: str) -> Iterator[tuple[str | None, str]]:
    """Each one's column and value. Quotes make any sign a mere character."""
    if re.fullmatch(r'"[^"]*=[^"]*"', rule):  # as a spreadsheet saves a whole line
        rule = _unquoted(rule)
    signs = _masked(rule)
    if "&&" in signs or "||" in signs or any(map(_OTHER_OPERATOR.search, _AND.split(signs))):
        raise InputError(
            f"{place}: {quoted(rule)} is no rule. There are only COLUMN=VALUE, spans as in 80-443, and & to join them."
            "\nIf other signs are part of a name or a value, put that in double quotes."
        )
    edges = [0, *(edge for joint in _AND.finditer(signs) for edge in joint.span()), len(rule)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        equals = signs.find("=", start, end)
        column = _unquoted(rule[start:equals]) if equals >= 0 else None
        yield column, _unquoted(rule[max(start, equals + 1) : end])


def rule_for(cells: Mapping[str, str]) -> str:
    """It covers just these values, even if one looks like a range or holds a rule's own signs."""
    parts = []
    for column, cell in cells.items():
        name = column if re.fullmatch(r"[\w.]+", column) else '"{}"'.format(column.replace('"', ""))
        parts.append(f"{name}={cell if _PLAIN.fullmatch(cell) else _EXACTLY + quote(cell, safe='')}")
    return " & ".join(parts)


def _rule_lines(path: Path) -> dict[int, str]:
    """By their numbers, without remarks."""
    if path.is_file() and not path.stat().st_size:
        return {}
    with open_stream(path) as stream:
        lines = b"".join(text_blocks(stream, ReadOptions())).decode().split("\n")
    rules = (line[: len(re.sub(r"(?:^|\s)#.*", "", _masked(line)))].strip() for line in lines)
    return {number: rule for number, rule in enumerate(rules, 1) if rule}


def _masked(text: str) -> str:
    """Of the same length, with letters in place of all that is in quotes."""
    return re.sub(r'"[^"]*"', lambda found: "q" * len(found[0]), text)


def _unquoted(text: str) -> str:
    return text.strip().strip('"')


@lru_cache(maxsize=1 << 16)
def _address(cell: str) -> Address | None:
    try:
        address = ipaddress.ip_address(cell)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
