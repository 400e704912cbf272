"""Text with many values, such as a query or a path, as three numbers and a kind."""

import zlib
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.features.feature import Feature, Kind
from ocad.features.kinds import MessageKinds
from ocad.tables import Chunk, Rows
from ocad.tables.cells import are_gaps
from ocad.tables.roles import recur

_MOST_KNOWN = 4096
_LEAST_KNOWN = 5  # or a training row would vouch for itself, and seem less rare than a new row like it
_MOSTLY = 0.5


class TextMeasures(NamedTuple):
    length: np.ndarray
    entropy: np.ndarray
    """The bits in each byte."""
    rarity: np.ndarray
    """-log of the share of training rows with that value."""


@dataclass(frozen=True)
class Text:
    column: str
    counts: tuple[tuple[int, int], ...]
    """The checksum of each value that training rows often had, and how often."""
    total: int
    kinds: MessageKinds | None = None
    """It has none if new ones would keep coming."""
    is_message: bool = False
    """Whether it is sentences of some kinds. Those are judged by their kind, and not measured."""

    @classmethod
    def fit(cls, normal: Rows, sample: Chunk, column: str) -> Self:
        """`sample` is of the normal rows."""
        from ocad.features.kinds.fit import fit_kinds  # it brings a compiler with it

        cells = _trimmed(sample.text(column))
        counts = Counter(_checksums(cells)).most_common(_MOST_KNOWN)
        text = cls(column, tuple(sorted(each for each in counts if each[1] >= _LEAST_KNOWN)), len(sample))
        kinds, cells = fit_kinds(chunk.text(column) for chunk in normal.chunks()), cells.filter(pc.not_equal(cells, ""))
        codes = kinds.of(cells).indices.drop_null().to_numpy()
        if pc.match_substring(cells, " ").true_count <= _MOSTLY * len(cells):  # paths and names, or mere tokens
            return replace(text, kinds=kinds) if recur(codes) else text
        are_few = np.count_nonzero(np.bincount(codes) == 1) < _MOSTLY * len(cells)
        return replace(text, kinds=kinds, is_message=True) if are_few else text

    @property
    def features(self) -> list[Feature]:
        if self.is_message:
            return [Feature(f"kind of {self.column}", self.column, Kind.MESSAGE)]
        return [Feature(f"{measure} of {self.column}", self.column, Kind.STATISTIC) for measure in TextMeasures._fields]

    @cached_property
    def _counts(self) -> dict[int, int]:
        return dict(self.counts)

    def measures(self, cells: pa.Array) -> TextMeasures:
        coded = cells.dictionary_encode(null_encoding="encode")
        texts = _trimmed(coded.dictionary)
        counts = np.array([self._counts.get(each, 1) for each in _checksums(texts)])
        measures = np.stack([pc.utf8_length(texts).to_numpy(), _entropies(texts), np.log(self.total / counts)])
        return TextMeasures(*measures.round(6)[:, coded.indices.to_numpy()])


def _trimmed(cells: pa.Array) -> pa.Array:
    """Every way to write a gap is the empty text."""
    cells = pc.utf8_trim_whitespace(cells.fill_null(""))
    return pc.if_else(are_gaps(cells), "", cells)


def _checksums(texts: pa.Array) -> list[int]:
    return list(map(zlib.crc32, texts.cast(pa.binary()).to_pylist()))


def _entropies(texts: pa.Array) -> np.ndarray:
    lengths = pc.binary_length(texts).to_numpy()
    content = np.frombuffer(b"".join(texts.cast(pa.binary()).to_pylist()), np.uint8)
    pairs, counts = np.unique(np.repeat(np.arange(len(texts)) << 8, lengths) + content, return_counts=True)
    shares = counts / lengths[pairs >> 8]
    return np.bincount(pairs >> 8, -shares * np.log2(shares), len(texts))
