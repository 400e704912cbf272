"""Columns to network inputs and back.

Numeric and binary columns come first, scaled so that the fitting rows span [0, 1]. One one-hot block follows for
each categorical column.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
import torch

from ocad.errors import InputError, quoted
from ocad.tables import Chunk, Role, Rows
from ocad.tables.cells import category_name, is_gap, looks_numeric, meaning, number_text, unescaped
from ocad.tables.memory import in_chunks
from ocad.tables.names import match_columns, match_names
from ocad.tables.options import DecimalMark
from ocad.tables.units import BOOLEAN

MAX_CATEGORIES = 5_000
UNSEEN = -1
_ENCODED_CELLS = 1 << 22
LOG_STEPS = 2.0**30
_MEDIAN_ROWS = 20_000
FEATURE_LIMIT = 1e12  # keeps float32 layers finite when the guard is off
DISTANCE_LIMIT = 1e300  # keeps a sum over all columns finite
INFINITE_DISTANCE = 1e6


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["numeric", "binary", "categorical", "port"]
    low: float = 0.0
    high: float = 1.0
    fill: float = 0.0
    """The median, which stands in for a gap or an infinity."""
    has_gaps: bool = False
    has_infinities: bool = False
    categories: tuple[str, ...] = ()
    unit: str = ""
    is_logarithmic: bool = False
    """Whether it is scaled by log(1 + x), as the counts and totals of windows are."""

    def bent(self, numbers: Any) -> Any:
        return np.sign(numbers) * np.log1p(np.abs(numbers)) if self.is_logarithmic else numbers

    @cached_property
    def halves(self) -> tuple[float, float]:
        """Of the range's low end and of its width, on its scale."""
        low, high = float(self.bent(self.low)), float(self.bent(self.high))
        return low / 2, (high / 2 - low / 2) or 0.5

    @property
    def notation(self) -> str:
        """The unit to read its cells with."""
        return self.unit or (BOOLEAN if self.kind == "binary" else "")

    @property
    def is_scalar(self) -> bool:
        return self.kind in ("numeric", "binary")

    @property
    def may_be_absent(self) -> bool:
        return self.has_gaps or any(map(is_gap, self.categories))

    @cached_property
    def has_only_words(self) -> bool:
        return self.kind == "categorical" and not any(looks_numeric(meaning(name)) for name in self.categories)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {category: code for code, category in enumerate(self.categories)}

    @cached_property
    def _other_spellings(self) -> dict[str, int]:
        """Detectors of format 1 and 2 hold Zeek's text with its escapes."""
        return {meaning(category_name(unescaped(category))): code for category, code in self._codes.items()}

    def code(self, category: str) -> int:
        """A gap matches however the fitting rows spelt theirs, and a rare port matches its range."""
        if category in self._codes:
            return self._codes[category]
        if is_gap(category):
            return next((code for known, code in self._codes.items() if is_gap(known)), UNSEEN)
        if (meant := meaning(category)) in self._other_spellings:
            return self._other_spellings[meant]
        return self._codes.get(port_range(meant), UNSEEN) if self.kind == "port" else UNSEEN

    def text(self, value: float) -> str:
        """What a number from `Encoder.read` stands for."""
        return number_text(value) if self.is_scalar else self.categories[int(value)] if value != UNSEEN else ""


@dataclass(frozen=True)
class Encoded:
    features: torch.Tensor
    """(rows, width), not clipped to the box."""
    outside: np.ndarray
    """(columns, rows): how many ranges each value lies outside the fitting rows' range."""


@dataclass(frozen=True)
class Encoder:
    columns: tuple[Column, ...]
    """The features, in the table's order."""
    roles: Mapping[str, Role]
    """Every column of the training table in order, which is how a file with no header is matched."""
    decimal: DecimalMark | None = None
    """The training table's mark, for files whose numbers read either way."""

    @classmethod
    def fit(
        cls,
        rows: Rows,
        roles: Mapping[str, Role],
        categories: Mapping[str, Sequence[str]] | None = None,
        held_out: Sequence[Rows] = (),
    ) -> Self:
        """Learn ranges and categories from `rows`. Other normal rows tell only whether gaps are normal."""
        names = [name for name, role in roles.items() if role is Role.NUMBER]
        columns = _scalar_columns(rows, names, held_out) if names else {}
        for name, role in roles.items():
            if role in (Role.CATEGORY, Role.PORT):
                columns[name] = _categorical_column(rows, name, role, (categories or {}).get(name))
        return cls(tuple(columns[name] for name in roles if name in columns), dict(roles), rows.table.decimal)

    @cached_property
    def scalars(self) -> list[int]:
        """The positions in `columns` of the numeric and binary ones."""
        return [index for index, column in enumerate(self.columns) if column.is_scalar]

    @cached_property
    def blocks(self) -> dict[int, slice]:
        """The one-hot features of each categorical column, by its position in `columns`."""
        blocks, start = {}, len(self.scalars)
        for index, column in enumerate(self.columns):
            if not column.is_scalar:
                blocks[index] = slice(start, start + len(column.categories))
                start = blocks[index].stop
        return blocks

    @cached_property
    def owners(self) -> list[int]:
        """For each feature, the position of its column."""
        return self.scalars + [index for index in self.blocks for _ in self.columns[index].categories]

    @property
    def width(self) -> int:
        return len(self.owners)

    @property
    def rows_at_once(self) -> int:
        return max(1, _ENCODED_CELLS // self.width)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def match(self, chunk: Chunk) -> dict[str, str]:
        """`{name in training: name in this file}`, checked on the file's first rows."""
        found = match_columns(chunk, self.names, list(self.roles))
        worded = [column for column in self.columns if column.has_only_words]
        chunk = chunk.renamed({column.name: found[column.name] for column in worded})
        coded = [column for column in worded if _all_numbers(chunk.categories(column.name)[1])]
        if coded and (len(chunk) >= 10 or len(coded) == len(worded) > 1):
            name, example = coded[0].name, max(coded[0].categories, key=len)
            raise InputError(
                f"{chunk.source}, column {name} holds numbers where the detector knows names such as {quoted(example)}."
                "\nIf the categories were encoded as integers, that cannot be undone: use the file with the names."
            )
        return found

    def with_usual_gaps(self, dicts: Chunk) -> Chunk:
        """A key that they all lack is a gap if training had gaps there. Any other is more likely a mistake."""
        present = match_names(self.names, dicts.names)
        absent = [each.name for each in self.columns if each.name not in present and each.may_be_absent]
        whole = dicts.renamed({name: name for name in (*dicts.names, *absent)}) if absent else dicts
        return replace(whole, sparse=False)

    def values(self, chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, np.ndarray]]:
        """Each chunk, cut to a size that encodes in little memory, with its values in these columns."""
        return (read() for read in self.readings(chunks) if read)

    def readings(self, chunks: Iterable[Chunk]) -> Iterator[Callable[[], tuple[Chunk, np.ndarray]] | None]:
        """The work of `values`, for any thread to do. None is a pause."""
        header, names = None, {}
        for chunk in chunks:
            if chunk.is_pause:
                yield None
                continue
            if header != (chunk.source, chunk.names):
                header, names = (chunk.source, chunk.names), self.match(chunk)
            for piece in in_chunks(chunk, self.rows_at_once):
                yield partial(piece.read_sound, partial(self._read_as, names))

    def _read_as(self, names: Mapping[str, str], chunk: Chunk) -> np.ndarray:
        return self.read(chunk.renamed(names))

    def encode_rows(self, rows: Rows) -> Encoded:
        """All at once, for a batch or a sample."""
        return self.encode(np.hstack([values for _, values in self.values(rows.chunks())]))

    def read(self, chunk: Chunk) -> np.ndarray:
        """(columns, rows) in float64: numbers as they are, and categories as their codes."""
        values = np.empty((len(self.columns), len(chunk)))
        for index, column in enumerate(self.columns):
            if column.is_scalar:
                values[index] = chunk.numbers(column.name, unit=column.notation)
            else:
                positions, names = chunk.categories(column.name)
                values[index] = np.array([column.code(name) for name in names])[positions]
        return values

    def encode(self, values: np.ndarray) -> Encoded:
        """An unseen category, or a gap where normal rows have none, lies one range outside the box.

        The network sees it as an even mix of all categories, the synthetic rows' mean. No category at all would
        be a point that it never trained near.
        """
        rows = values.shape[1]
        features, outside = np.zeros((rows, self.width), np.float32), np.zeros(values.shape)
        scaled = np.empty((len(self.scalars), rows), np.float32)
        for position, index in enumerate(self.scalars):
            scaled[position] = _scale(values[index], self.columns[index], outside[index])
        features[:, : len(scaled)] = scaled.T
        for index, block in self.blocks.items():
            outside[index] = values[index] == UNSEEN
            features[np.arange(rows), block.start + np.maximum(values[index], 0).astype(int)] = 1
            features[values[index] == UNSEEN, block] = 1 / (block.stop - block.start)
        return Encoded(torch.from_numpy(features), outside)

    def to_json(self) -> dict[str, Any]:
        columns = [asdict(column) for column in self.columns]
        return {"columns": columns, "roles": list(self.roles.items()), "decimal": self.decimal}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        columns = (Column(**column | {"categories": tuple(column["categories"])}) for column in content["columns"])
        return cls(tuple(columns), {name: Role(role) for name, role in content["roles"]}, content.get("decimal"))


def port_range(port: str) -> str:
    """IANA's three ranges (RFC 6335)."""
    if not (port.isascii() and port.isdigit()) or len(port) > 5:
        return port
    return "0-1023" if int(port) < 1024 else "1024-49151" if int(port) < 49152 else "49152-65535"


def _all_numbers(names: Collection[str]) -> bool:
    return any(map(looks_numeric, names)) and all(looks_numeric(name) or is_gap(name) for name in names)


def _scale(numbers: np.ndarray, column: Column, outside: np.ndarray) -> np.ndarray:
    """Min-max scaling in float64, in halves so that no difference overflows. Writes the distances to `outside`."""
    finite = np.isfinite(numbers)
    clean = numbers if finite.all() else np.where(finite, numbers, column.fill)
    half_low, half_range = column.halves
    with np.errstate(over="ignore"):
        scaled = (column.bent(clean) / 2 - half_low) / half_range
    if column.is_logarithmic:  # libraries differ in a logarithm's last bit, which must not make a known value new
        scaled = np.round(scaled * LOG_STEPS) / LOG_STEPS
    if scaled.min(initial=0) < 0 or scaled.max(initial=1) > 1:
        outside[:] = np.minimum(np.abs(scaled - scaled.clip(0, 1)), DISTANCE_LIMIT)
        scaled = scaled.clip(-FEATURE_LIMIT, FEATURE_LIMIT)
    if clean is not numbers:
        outside[np.isnan(numbers)] = 0 if column.has_gaps else 1
        outside[np.isinf(numbers)] = 0 if column.has_infinities else INFINITE_DISTANCE
    return scaled


def _scalar_columns(rows: Rows, names: Sequence[str], held_out: Sequence[Rows]) -> dict[str, Column]:
    low, high = np.full(len(names), np.inf), np.full(len(names), -np.inf)
    binary, gaps, infinities = np.ones(len(names), bool), np.zeros(len(names), bool), np.zeros(len(names), bool)
    stride, samples = -(-len(rows) // _MEDIAN_ROWS), []
    for part in (rows, *held_out):
        for chunk in part.chunks():
            numbers = np.stack([chunk.numbers(name) for name in names])
            if not np.isfinite(numbers).all():
                gaps |= np.isnan(numbers).any(axis=1)
                infinities |= np.isinf(numbers).any(axis=1)
                numbers[np.isinf(numbers)] = np.nan
            if part is rows:
                low, high = np.fmin(low, np.fmin.reduce(numbers, 1)), np.fmax(high, np.fmax.reduce(numbers, 1))
                binary &= ((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all(axis=1)
                samples.append(numbers[:, ::stride].copy())
    columns = {}
    for index, (name, sample) in enumerate(zip(names, np.hstack(samples), strict=True)):
        column = Column(name, "binary", has_gaps=bool(gaps[index]), has_infinities=bool(infinities[index]))
        column = replace(column, unit=rows.table.units.get(name, ""))
        if not binary[index]:
            column = replace(column, kind="numeric", low=float(low[index]), high=float(high[index]))
        known = np.sort(sample[~np.isnan(sample)])
        is_set_or_absent = column.kind == "binary" and low[index] == 1  # as a log writes its flags
        fill = float(known[len(known) // 2]) if len(known) and not (is_set_or_absent and gaps[index]) else column.low
        columns[name] = replace(column, fill=fill)
    return columns


def _categorical_column(rows: Rows, name: str, role: Role, declared: Sequence[str] | None) -> Column:
    if declared is not None:
        return Column(name, "categorical", categories=tuple(declared))
    counts: Counter[str] = Counter()
    for chunk in rows.chunks():
        positions, names = chunk.categories(name)
        for category, count in zip(names, np.bincount(positions).tolist(), strict=True):
            counts[category] += count
        if role is Role.CATEGORY and len(counts) > MAX_CATEGORIES:
            raise InputError(
                f"{rows.table.source}, column {name} has over {MAX_CATEGORIES:,} categories, which is the limit.\n"
                "Group its values, or leave it out."
            )
    if role is Role.CATEGORY:
        return Column(name, "categorical", categories=tuple(sorted(counts)))
    # A client's port is drawn at random and means nothing, so only system ports and common ones keep their number.
    common = max(5, len(rows) // 200)
    ports = {p if count >= common or port_range(p) == "0-1023" else port_range(p) for p, count in counts.items()}
    return Column(name, "port", categories=tuple(sorted(ports)))
