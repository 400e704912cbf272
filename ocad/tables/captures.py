"""A packet capture as raw records, one for each frame. `ocad.features` makes rows of them."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from ocad.errors import needing_extra
from ocad.tables.chunk import Chunk
from ocad.tables.streams import Stream
from ocad.threads import PAUSE, Pause

_BLOCK_BYTES = 1 << 20
_FRAME = pa.schema({"time": pa.float64(), "length": pa.int64(), "link": pa.int64(), "data": pa.large_binary()})
_PCAP = (b"\xa1\xb2\xc3\xd4", b"\xa1\xb2\x3c\x4d", b"\xa1\xb2\xcd\x34")
_MAGIC = (*_PCAP, *(magic[::-1] for magic in _PCAP), b"\x0a\x0d\x0d\x0a")


def is_capture(stream: Stream) -> bool:
    return stream.magic.startswith(_MAGIC)


def holds_frames(chunk: Chunk) -> bool:
    return chunk.unit == "packet" and chunk.names == _FRAME.names


def frame_chunks(stream: Stream) -> Iterator[Chunk | Pause]:
    with needing_extra("packets", f"{stream.name} is a packet capture, which"):
        from ocad.packets.capture import read_frames
    first = 1
    # Not `read`, which would lose all that it had gathered if a compressed capture is cut off.
    pieces = stream.pieces(_BLOCK_BYTES) if stream.wait else iter(partial(stream.file.read1, _BLOCK_BYTES), b"")
    for frames in read_frames(pieces, stream.name, stream.live):
        if not frames:
            yield PAUSE
            continue
        batch = pa.record_batch(list(zip(*frames, strict=True)), schema=_FRAME)
        yield Chunk(batch, stream.name, first + np.arange(len(frames)), "packet")
        first += len(frames)
