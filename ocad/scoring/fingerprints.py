"""A short text for each row's values, by which a verdict can tell that its row is still the one that was scored."""

import json
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.encoding import Encoder
from ocad.features.memory import MIXER
from ocad.features.stage import Stage
from ocad.features.stored import stage_to_json
from ocad.tables import Chunk, Role

FINGERPRINT = "row_fingerprint"


class Fingerprints:
    """`x`, so that a spreadsheet leaves it alone, 4 hexadecimal digits for the features, and 12 for their values.

    Only those with the same `prefix` can be compared. A category counts by its name, and a row's entity counts too.
    Nothing counts that depends on earlier rows, so that a row can be found again in a part of the input.
    """

    def __init__(self, stage: Stage, encoder: Encoder) -> None:
        kept = [index for index, name in enumerate(encoder.names) if not stage.is_of_the_past(name)]
        features = [(encoder.columns[index].name, encoder.columns[index].is_scalar) for index in kept]
        settings = stage_to_json(stage.without_context())
        windows = settings.get("windows") or {}
        windows.pop("lateness", None)  # these two change no value
        (windows.get("clock") or {}).pop("has_dates", None)
        if prefix := windows.get("fingerprint_prefix"):
            self._kind = int(prefix.removeprefix("x"), 16)
        else:
            self._kind = zlib.crc32(json.dumps([settings, features]).encode()) & 0xFFFF
        self._texts = {index: name for index, (name, is_scalar) in enumerate(features) if not is_scalar}
        self._kept, self._entity, self.prefix = kept, stage.keys.entity, f"x{self._kind:04x}"
        units = stage.reader(encoder).units
        measures = [name for name, role in encoder.roles.items() if role is Role.MEASURE]
        self._measures = {name: units.get(name, "") for name in measures if not stage.is_of_the_past(name)}

    def __call__(self, chunk: Chunk, values: np.ndarray) -> np.ndarray:
        """As numbers. Values count in single precision, since a window's sums depend a little on its records' order."""
        sums = np.zeros(len(chunk), np.uint64)
        if not len(chunk):
            return sums
        measures = [chunk.numbers(name, unit=unit) for name, unit in self._measures.items() if name in chunk.names]
        with np.errstate(over="ignore"):
            singles = np.array([*(values[index] for index in self._kept), *measures], np.float32).reshape(
                -1, len(chunk)
            )
        singles += 0  # which makes one of 0 and -0
        words = singles.view(np.uint32)
        words[np.isnan(singles)] = 1
        for index, name in self._texts.items():
            words[index] = _checksums(chunk, name)
        for name in set(self._entity).intersection(chunk.names):
            sums += _checksums(chunk, name)
        for column in words:
            sums += column
            sums *= MIXER
        return np.uint64(self._kind << 48) | sums >> np.uint64(16)


def spelt(fingerprints: np.ndarray) -> pa.Array:
    digits = np.frombuffer(fingerprints.astype(">u8").tobytes().hex().encode(), "S16")
    return pc.binary_join_element_wise("x", pa.array(digits, pa.binary(16)).cast(pa.string()), "")


def _checksums(chunk: Chunk, column: str) -> np.ndarray:
    positions, names = chunk.categories(column)
    return np.array([zlib.crc32(name.encode()) for name in names], np.uint32)[positions]
