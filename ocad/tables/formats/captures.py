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


def is_capture(start: bytes) -> bool:
    return start.startswith(_MAGIC)


def holds_frames(chunk: Chunk) -> bool:
    return chunk.unit == "packet" and chunk.names == _FRAME.names


def frame_chunks(stream: Stream) -> Iterator[Chunk | Pause]:
    # Not `read`, which would lose all that it had gathered if a compressed capture is cut off.
    pieces = stream.pieces(_BLOCK_BYTES) if stream.wait else iter(partial(stream.file.read1, _BLOCK_BYTES), b"")
    return frames_in(pieces, stream.name, stream.live)


def frames_in(pieces: Iterator[bytes], source: str, is_live: bool) -> Iterator[Chunk | Pause]:
    """An empty piece is a pause."""
    with needing_extra("packets", f"{source} is a packet capture, which"):
        from ocad.packets.capture import read_frames
    first = 1
    for frames in read_frames(pieces, source, is_live):
        if not frames:
            yield PAUSE
            continue
        batch = pa.record_batch(list(zip(*frames, strict=True)), schema=_FRAME)
        yield Chunk(batch, source, first + np.arange(len(frames)), "packet")
        first += len(frames)
