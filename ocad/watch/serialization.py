"""The dataclasses of a watch's memory as plain values, those as bytes, and both back.

Only their fields' names are stored, and their annotations say what to make of each value. So a class can be moved or
renamed, and a stored state can name no code.
"""

import json
import math
import struct
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
import pyarrow as pa
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from ocad.features.windows.backlog import Backlog

_SIZES = struct.Struct("<QQ")  # of the JSON, and of all that follows it


def plain(value: Any) -> Any:
    """What JSON can hold, with bytes and arrays as they are. A mapping is a list of pairs, for any kind of key."""
    if value is None or type(value) in (int, str, bytes, bool):
        return value
    if isinstance(value, list | tuple | set):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return [[plain(key), plain(item)] for key, item in value.items()]
    if is_dataclass(value):
        return {name: plain(getattr(value, name)) for name in _stored_fields(value)}
    if isinstance(value, Backlog):
        return value.tables()
    if isinstance(value, np.generic):
        return value.item()
    return None if callable(value) else value


def restored(stored: Any, kind: Any) -> Any:
    """Of the annotation `kind`."""
    return _restorer(kind)(stored)


def _stored_fields(kind: Any) -> list[str]:
    """The others are caches."""
    return [field.name for field in fields(kind) if field.init]


@cache
def _restorer(kind: Any) -> Callable[[Any], Any]:
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if isinstance(kind, TypeVar):
        return _restorer(kind.__bound__)
    if origin in (UnionType, Union):
        return lambda stored: None if stored is None else restored(stored, _member(parts, stored))
    if is_dataclass(origin):
        return _of_dataclass(origin)
    if origin in (dict, OrderedDict, Mapping):
        key, item = map(_restorer, parts)
        mapping = OrderedDict if origin is OrderedDict else dict
        return lambda stored: mapping((key(first), item(second)) for first, second in stored)
    if origin is tuple and Ellipsis not in parts:
        return lambda stored: tuple(map(restored, stored, parts))
    if origin in (list, set, tuple):
        return lambda stored: origin(map(_restorer(parts[0]), stored))
    if origin in (float, Backlog) or (isinstance(origin, type) and issubclass(origin, Enum)):
        return origin
    return lambda stored: stored


def _of_dataclass(kind: Any) -> Callable[[Any], Any]:
    annotations = get_type_hints(kind)

    def restore(stored: Any) -> Any:
        if isinstance(stored, kind):  # a migration may give a subclass, whose behaviour no plain value can hold
            return stored
        return kind(**{name: restored(item, annotations[name]) for name, item in stored.items()})

    return restore


def _member(kinds: tuple[Any, ...], stored: Any) -> Any:
    """Of several dataclasses, the one that has these fields."""
    kinds = tuple(kind for kind in kinds if kind is not NoneType)
    if len(kinds) == 1:
        return kinds[0]
    return next(kind for kind in kinds if stored.keys() <= set(_stored_fields(get_origin(kind) or kind)))


def to_frame(values: Any) -> list[Any]:
    """Plain values' JSON, and then the bytes and arrays to which it points. In pieces, so that no array is copied."""
    pieces: list[Any] = []
    size = 0

    def pointer(value: Any) -> dict[str, Any]:
        nonlocal size
        description, content = _described(value)
        pieces.append(content)
        size += len(content)
        return description | {"from": size - len(content), "to": size}

    text = json.dumps(values, default=pointer, allow_nan=False, separators=(",", ":")).encode()
    return [_SIZES.pack(len(text), size), text, *pieces]


def from_frames(content: memoryview) -> list[Any]:
    frames = []
    while content:
        text_size, size = _SIZES.unpack_from(content)
        start = _SIZES.size + text_size
        frames.append(_values(bytes(content[_SIZES.size : start]), content[start : start + size]))
        content = content[start + size :]
    return frames


def _values(text: bytes, rest: memoryview) -> Any:
    def followed(entry: dict[str, Any]) -> Any:
        return _made(entry, rest[entry["from"] : entry["to"]]) if "binary" in entry else entry

    return json.loads(text, object_hook=followed)


def _described(value: Any) -> tuple[dict[str, Any], Any]:
    if isinstance(value, bytes):
        return {"binary": "bytes"}, value
    if isinstance(value, np.ndarray):
        description = {"binary": "numbers", "dtype": dtype_to_descr(value.dtype), "shape": value.shape}
        return description, value.ravel().view(np.uint8).data
    if isinstance(value, pa.Array):
        return {"binary": "column"}, _as_stream(pa.record_batch([value], ["column"]))
    return {"binary": "table" if isinstance(value, pa.Table) else "batch"}, _as_stream(value)


def _as_stream(rows: pa.Table | pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write(rows)
    return sink.getvalue()


def _made(description: dict[str, Any], content: memoryview) -> Any:
    """Each is a copy, so that none holds on to the whole file."""
    kind = description["binary"]
    if kind == "bytes":
        return bytes(content)
    if kind == "numbers":
        return np.frombuffer(content, descr_to_dtype(description["dtype"])).reshape(description["shape"]).copy()
    stream = pa.ipc.open_stream(bytes(content))
    if kind == "table":
        return stream.read_all()
    batch = stream.read_next_batch()
    return batch if kind == "batch" else batch["column"]
