"""Plain values as bytes: their JSON, followed by the bytes and arrays to which it points."""

import json
import struct
from typing import Any

import numpy as np
import pyarrow as pa

_SIZES = struct.Struct("<QQ")  # of the JSON, and of all that follows it


def to_frame(values: Any) -> list[Any]:
    """In pieces, so that no array is copied to join them."""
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
        return {"binary": "numbers", "dtype": value.dtype.str, "shape": value.shape}, value.ravel().view(np.uint8).data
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
        return np.frombuffer(content, description["dtype"]).reshape(description["shape"]).copy()
    stream = pa.ipc.open_stream(bytes(content))
    if kind == "table":
        return stream.read_all()
    batch = stream.read_next_batch()
    return batch if kind == "batch" else batch["column"]
