"""All feature columns of a table: finding them in a file, reading them and encoding them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from ocad.encoding.column import UNSEEN, Column, categorical_column, scalar_columns, signed_log
from ocad.errors import InputError, quoted
from ocad.tables import Chunk, Role, Rows
from ocad.tables.cells import category_name, is_gap
from ocad.tables.memory import in_chunks
from ocad.tables.names import match_columns, match_names
from ocad.tables.numbers import looks_numeric
from ocad.tables.options import DecimalMark, ReadOptions, Remembered
from ocad.threads import PAUSE, Pause, without_pauses

LOG_STEPS = 2.0**30
FEATURE_LIMIT = 1e12  # keeps float32 layers finite when the guard is off
DISTANCE_LIMIT = 1e300  # keeps a sum over all columns finite
_INFINITE_DISTANCE = 1e6
_ENCODED_CELLS = 1 << 22
_ENCODED_ROWS = 4096
_SCALED_CELLS = 1 << 16  # which fit in a processor's cache

Matches = dict[tuple[str, ...], dict[str, str]]
"""The latest file and its columns, with their names in training. A file is matched once, on its first rows."""


class Scaling:
    """Min-max scaling of all numeric columns together. Each array is (columns, 1)."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.fill = np.array([[column.fill] for column in columns])
        self.half_low = np.array([[column.halves[0]] for column in columns])
        self.half_range = np.array([[column.halves[1]] for column in columns])
        self.is_logarithmic = np.array([[column.is_logarithmic] for column in columns])
        self.of_gap = np.array([[0.0 if column.has_gaps else 1.0] for column in columns])
        self.of_infinity = np.array([[0.0 if column.has_infinities else _INFINITE_DISTANCE] for column in columns])

    def __call__(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features and distances of (columns, rows) numbers. It works in halves, so no difference overflows."""
        is_finite, logs = np.isfinite(numbers), np.flatnonzero(self.is_logarithmic)
        scaled = numbers.copy() if is_finite.all() else np.where(is_finite, numbers, self.fill)
        scaled[logs] = signed_log(scaled[logs])
        scaled /= 2
        scaled -= self.half_low
        with np.errstate(over="ignore"):
            scaled /= self.half_range
            # Libraries differ in a logarithm's last bit, which must not make a known value new.
            scaled[logs] = np.round(scaled[logs] * LOG_STEPS) / LOG_STEPS
        outside = np.zeros(numbers.shape)
        leaving = np.flatnonzero((scaled.min(axis=1) < 0) | (scaled.max(axis=1) > 1))
        outside[leaving] = np.minimum(np.abs(scaled[leaving] - scaled[leaving].clip(0, 1)), DISTANCE_LIMIT)
        scaled[leaving] = scaled[leaving].clip(-FEATURE_LIMIT, FEATURE_LIMIT)
        if not is_finite.all():
            outside = np.where(is_finite, outside, np.where(np.isnan(numbers), self.of_gap, self.of_infinity))
        return scaled, outside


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
    marks_gaps: bool = False
    """Whether each number in which gaps are normal has a further feature, which is 1 for a gap."""
    remembered: Remembered = field(default_factory=Remembered)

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
        columns = scalar_columns(rows, names, held_out) if names else {}
        for name, role in roles.items():
            if role in (Role.CATEGORY, Role.PORT):
                columns[name] = categorical_column(rows, name, role, (categories or {}).get(name))
        return cls(tuple(columns[name] for name in roles if name in columns), dict(roles), rows.table.decimal)

    @cached_property
    def scalars(self) -> list[int]:
        """The positions in `columns` of the numeric and binary ones."""
        return [index for index, column in enumerate(self.columns) if column.is_scalar]

    @cached_property
    def are_binary(self) -> np.ndarray:
        """For each of the `scalars`."""
        return np.array([self.columns[index].kind == "binary" for index in self.scalars], bool)

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling([self.columns[index] for index in self.scalars])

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
    def marked(self) -> list[int]:
        """The features whose gaps are marked. An infinity counts as a gap."""
        numbers = [self.columns[index] for index in self.scalars] if self.marks_gaps else []
        return [position for position, column in enumerate(numbers) if column.has_gaps or column.has_infinities]

    @cached_property
    def owners(self) -> list[int]:
        """For each feature, the position of its column."""
        one_hot = [index for index in self.blocks for _ in self.columns[index].categories]
        return self.scalars + one_hot + [self.scalars[position] for position in self.marked]

    @cached_property
    def cells(self) -> list[int]:
        """The positions of the columns, in the order of their features."""
        return [*self.scalars, *self.blocks]

    @cached_property
    def keys(self) -> frozenset[str]:
        """Those of its columns that say who or when, and so are bound to have new values. Most encoders have none."""
        return frozenset()

    @property
    def width(self) -> int:
        return len(self.owners)

    @property
    def rows_at_once(self) -> int:
        return max(1, min(_ENCODED_CELLS // self.width, _ENCODED_ROWS))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def layout(self) -> list[str]:
        return list(self.roles)

    @property
    def units(self) -> dict[str, str]:
        return {column.name: column.notation for column in self.columns if column.is_scalar}

    def like_training(self, options: ReadOptions, layout: Sequence[str]) -> ReadOptions:
        """For a later file. `layout` has the columns of training's."""
        return replace(self.remembered.added_to(options), usual_decimal=self.decimal, named=(*options.named, *layout))

    def plain_numbers(self, header: Chunk) -> list[str]:
        return [column.name for column in self.columns if column.is_scalar and not column.unit]

    def match(self, chunk: Chunk) -> dict[str, str]:
        """`{name in training: name in this file}`, checked on the file's first rows."""
        found = match_columns(chunk, self.names, self.layout)
        worded = [column for column in self.columns if column.has_only_words and not chunk.is_occasional(column.name)]
        present = [column for column in worded if found[column.name] in chunk.names]
        coded = [column for column in present if _all_numbers(chunk, found[column.name])]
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
        """Each of the `pieces`, with its values in these columns."""
        return (piece.read_sound(self.read) for piece in without_pauses(self.pieces(chunks, {})))

    def pieces(self, chunks: Iterable[Chunk | Pause], matches: Matches) -> Iterator[Chunk | Pause]:
        """Cut to a size that encodes in little memory. They also have their columns under the names of training."""
        for chunk in chunks:
            if chunk is PAUSE:
                yield chunk
                continue
            header = (chunk.source, *chunk.names)
            if header not in matches:
                matches.clear()
                matches[header] = {name: name for name in chunk.names} | self.match(chunk)
            yield from in_chunks(chunk.renamed(matches[header]), self.rows_at_once)

    def encode_rows(self, rows: Rows) -> Encoded:
        """All at once, for a batch or a sample."""
        return self.encode(np.hstack([values for _, values in self.values(rows.chunks())]))

    def read(self, chunk: Chunk) -> np.ndarray:
        """(columns, rows) in float64: numbers as they are, and categories as their codes."""
        values = np.empty((len(self.columns), len(chunk)))
        for index, column in enumerate(self.columns):
            if column.is_scalar:
                values[index] = self.numbers(chunk, index)
            else:
                positions, names = chunk.categories(column.name)
                values[index] = np.array([column.code(name) for name in names])[positions]
        return values

    def numbers(self, chunk: Chunk, index: int) -> np.ndarray:
        return chunk.numbers(self.columns[index].name, unit=self.columns[index].notation)

    def encode(self, values: np.ndarray) -> Encoded:
        """An unseen category, or a gap where normal rows have none, counts as lying outside the box.

        The network sees that category as an even mix of all, the synthetic rows' mean. No category at all would be a
        point that it never trained near.
        """
        rows = values.shape[1]
        features, outside = np.zeros((rows, self.width), np.float32), np.zeros(values.shape)
        if self.scalars:
            step = max(1, _SCALED_CELLS // len(self.scalars))
            for part in (slice(start, start + step) for start in range(0, rows, step)):
                scaled, outside[self.scalars, part] = self.scaling(values[self.scalars, part])
                features[part, : len(scaled)] = scaled.T
        for index, block in self.blocks.items():
            codes, stand_in = values[index], self.columns[index].stand_in
            if stand_in is not None:
                codes = np.where(codes == UNSEEN, stand_in, codes)
            is_unseen = codes == UNSEEN
            outside[index] = is_unseen * self.columns[index].unseen_distance
            features[np.arange(rows), block.start + np.maximum(codes, 0).astype(int)] = 1
            features[is_unseen, block] = 1 / (block.stop - block.start)
        if self.marked:
            features[:, -len(self.marked) :] = ~np.isfinite(values[self.owners[-len(self.marked) :]]).T
        return Encoded(torch.from_numpy(features), outside)


def _all_numbers(chunk: Chunk, column: str) -> bool:
    first = chunk.text(column)[0].as_py() if len(chunk) else None
    if first and first[0].isalpha() and not is_gap(first) and not looks_numeric(category_name(first)):
        return False
    names = chunk.categories(column)[1]
    return any(map(looks_numeric, names)) and all(looks_numeric(name) or is_gap(name) for name in names)
