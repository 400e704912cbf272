"""A short text for each row's values, by which a verdict can tell that its row is still the one that was scored."""

import json
import zlib
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.encoding import Encoder
from ocad.features.feature import Kind
from ocad.features.history import MIXER
from ocad.features.packets import PacketFeatures
from ocad.features.records import Records
from ocad.features.stage import Stage
from ocad.features.windows import Windows
from ocad.tables import Chunk, Role

FINGERPRINT = "row_fingerprint"
_NEVER_COUNTED = {"kind", "lateness", "describes", "fingerprint_prefix", "repertoire", "lists_firsts"}
_COUNTED_IF_SET = {"is_utc", "knows_files", "kinds", "is_message"}
_OF_WINDOWS_IF_SET = {"zone", "text", "is_usually_positive", "slow", "expected", "trained_records"}


class Fingerprints:
    """`x`, so that a spreadsheet leaves it alone, 4 hexadecimal digits for the features, and 12 for their values.

    Only those of the same features can be compared. A category counts by its name, as do a row's entity and kind.
    Nothing counts that depends on earlier rows, so that a row can be found again in a part of the input.
    """

    def __init__(self, stage: Stage, encoder: Encoder) -> None:
        kept = [
            index
            for index, name in enumerate(encoder.names)
            if not stage.feature(name).is_of_the_past and name not in encoder.keys
        ]
        features = [(encoder.columns[index].name, encoder.columns[index].is_scalar) for index in kept]
        self._kind = _kind(stage.without_context(), features)
        self._other_prefix = f"x{_kind(_blind_to_files(stage.without_context()), features):04x}"
        self._texts = {index: name for index, (name, is_scalar) in enumerate(features) if not is_scalar}
        self._kept, self.prefix = kept, f"x{self._kind:04x}"
        self._naming = {
            *stage.grain.entity,
            *(name for name, each in stage.features.items() if each.kind is Kind.MESSAGE),
        }
        measures = [stage.feature(name) for name, role in encoder.roles.items() if role is Role.MEASURE]
        self._measures = {each.name: each.unit for each in measures if not each.is_of_the_past}

    def comparable(self, theirs: list[str]) -> list[str] | None:
        """With our prefix, if they are all of the same features. What a clock knows of files changes no value."""
        if not all(each.startswith((self.prefix, self._other_prefix)) for each in theirs):
            return None
        return [self.prefix + each[len(self.prefix) :] for each in theirs]

    def __call__(self, chunk: Chunk, values: np.ndarray) -> np.ndarray:
        """As numbers. Values count in single precision, since a window's sums depend a little on its records' order."""
        sums = np.zeros(len(chunk), np.uint64)
        if not len(chunk):
            return sums
        measures = [chunk.numbers(name, unit=unit) for name, unit in self._measures.items() if name in chunk.names]
        columns = [*(values[index] for index in self._kept), *measures]
        with np.errstate(over="ignore"):
            singles = np.array(columns, np.float32).reshape(-1, len(chunk))
        singles += 0  # which makes one of 0 and -0
        words = singles.view(np.uint32)
        words[np.isnan(singles)] = 1
        for index, name in self._texts.items():
            words[index] = _checksums(chunk, name)
        for name in self._naming.intersection(chunk.names):
            sums += _checksums(chunk, name)
        for column in words:
            sums += column
            sums *= MIXER
        return np.uint64(self._kind << 48) | sums >> np.uint64(16)


def _kind(stage: Stage, features: list[tuple[str, bool]]) -> int:
    if isinstance(stage, Windows) and stage.fingerprint_prefix:
        return int(stage.fingerprint_prefix.removeprefix("x"), 16)
    return zlib.crc32(json.dumps([_settings(stage), features]).encode()) & 0xFFFF


def _blind_to_files(stage: Stage) -> Stage:
    if isinstance(stage, Records | Windows) and stage.clock:
        return replace(stage, clock=replace(stage.clock, knows_files=False))
    return stage


def _settings(stage: Stage) -> dict[str, Any]:
    """Those that decide a row's values. Users keep fingerprints for years, so their spelling here is fixed."""
    if isinstance(stage, Windows):
        windows = _counted(stage, _COUNTED_IF_SET | _OF_WINDOWS_IF_SET)
        if stage.clock:
            del windows["clock"]["has_dates"]
        if len(stage.entity) < 2:
            windows["entity"] = next(iter(stage.entity), None)
        return _settings(PacketFeatures()) | {"windows": windows}
    settings = _counted(stage, _COUNTED_IF_SET)
    if isinstance(stage, Records):
        return {"records": {"features": settings.pop("columns"), **settings}}
    return {"packets": settings, "windows": None}


def _counted(stage: Stage, if_set: set[str]) -> dict[str, Any]:
    settings = asdict(stage, dict_factory=lambda pairs: {key: each for key, each in pairs if each or key not in if_set})
    return {key: each for key, each in settings.items() if key not in _NEVER_COUNTED}


def spelt(fingerprints: np.ndarray) -> pa.Array:
    digits = np.frombuffer(fingerprints.astype(">u8").tobytes().hex().encode(), "S16")
    return pc.binary_join_element_wise("x", pa.array(digits, pa.binary(16)).cast(pa.string()), "")


def _checksums(chunk: Chunk, column: str) -> np.ndarray:
    positions, names = chunk.categories(column)
    return np.array([zlib.crc32(name.encode()) for name in names], np.uint32)[positions]
