"""A short text for each row's values, by which a verdict can tell that its row is still the one that was scored."""

import json
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.encoding import Encoder
from ocad.features.stage import Stage
from ocad.features.stored import stage_to_json
from ocad.tables import Chunk

FINGERPRINT = "row_fingerprint"
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Fingerprints:
    """`x`, so that a spreadsheet leaves it alone, 4 hexadecimal digits for the features, and 12 for their values.

    Only those with the same `prefix` can be compared. A category counts by its name, and a window's entity counts too.
    """

    def __init__(self, stage: Stage, encoder: Encoder) -> None:
        features = [(column.name, column.is_scalar) for column in encoder.columns]
        self._kind = zlib.crc32(json.dumps([stage_to_json(stage), features]).encode()) & 0xFFFF
        self._texts = {index: name for index, (name, is_scalar) in enumerate(features) if not is_scalar}
        self._entity, self.prefix = stage.keys.entity, f"x{self._kind:04x}"

    def __call__(self, chunk: Chunk, values: np.ndarray) -> pa.Array:
        """In single precision, since the last bits of a window's sums depend on the order of its records."""
        with np.errstate(over="ignore"):
            singles = values.astype(np.float32) + np.float32(0)  # which makes one of 0 and -0
        words = np.where(np.isnan(singles), 1, singles.view(np.uint32))
        for index, name in self._texts.items():
            words[index] = _checksums(chunk, name) if len(chunk) else 0
        sums = np.zeros(len(chunk), np.uint64)
        if self._entity in chunk.names:
            sums += _checksums(chunk, self._entity)
        for column in words:
            sums += column
            sums *= _MIXER
        numbers = np.uint64(self._kind << 48) | sums >> np.uint64(16)
        digits = np.frombuffer(numbers.astype(">u8").tobytes().hex().encode(), "S16")
        return pc.binary_join_element_wise("x", pa.array(digits, pa.binary()).cast(pa.string()), "")


def _checksums(chunk: Chunk, column: str) -> np.ndarray:
    positions, names = chunk.categories(column)
    return np.array([zlib.crc32(name.encode()) for name in names], np.uint32)[positions]
