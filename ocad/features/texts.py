"""Text with many values, such as a query or a path, as three numbers."""

import zlib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.features.feature import Feature, Kind
from ocad.tables import Chunk
from ocad.tables.cells import are_gaps

_MOST_KNOWN = 4096
_LEAST_KNOWN = 5  # or a training row would vouch for itself, and seem less rare than a new row like it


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

    @classmethod
    def fit(cls, sample: Chunk, column: str) -> Self:
        counts = Counter(_checksums(_trimmed(sample.text(column)))).most_common(_MOST_KNOWN)
        return cls(column, tuple(sorted(each for each in counts if each[1] >= _LEAST_KNOWN)), len(sample))

    @property
    def features(self) -> list[Feature]:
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
