"""A packet capture as a table: Kitsune's features, and for each row who sent it to whom and when."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ocad.errors import InputError
from ocad.packets.columns import FEATURES
from ocad.packets.headers import address_text, port_text
from ocad.tables.chunk import Chunk, Role
from ocad.tables.options import ReadOptions
from ocad.tables.streams import Stream

if TYPE_CHECKING:
    from ocad.packets.extractor import Extractor, Packets

CONTEXT = {"time": Role.TIME, "src": Role.ADDRESS, "dst": Role.ADDRESS}
CONTEXT |= dict.fromkeys(("src_port", "dst_port", "warming_up"), Role.CONTEXT)
_ROLES = dict.fromkeys(FEATURES, Role.NUMBER) | CONTEXT
_PCAP = (b"\xa1\xb2\xc3\xd4", b"\xa1\xb2\x3c\x4d", b"\xa1\xb2\xcd\x34")
_MAGIC = (*_PCAP, *(magic[::-1] for magic in _PCAP), b"\x0a\x0d\x0d\x0a")
_LAST_SECOND = 253_402_300_799  # of the year 9999


def is_capture(stream: Stream) -> bool:
    return stream.magic.startswith(_MAGIC)


class Captures:
    """Reads captures one after another, with the statistics carried over."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._extractor: Extractor | None = None

    def chunks(self, stream: Stream) -> Iterator[Chunk]:
        try:
            from ocad.packets.capture import read_frames
            from ocad.packets.extractor import Extractor
        except ModuleNotFoundError as error:
            raise InputError(
                f"{stream.name} is a packet capture, which needs {error.name}.\n"
                "In ocad's checkout, run: pip install '.[packets]'"
            ) from None
        self._extractor = self._extractor or Extractor(self._options.jitter == "relative", self._options.max_streams)
        first = 1
        for frames in read_frames(stream.file, stream.name, stream.live):
            packets = self._extractor(frames)
            batch = pa.record_batch([*np.ascontiguousarray(packets.features.T), *_context(packets)], names=list(_ROLES))
            yield Chunk(batch, stream.name, first + np.arange(len(frames)), "packet", declared=_ROLES)
            first += len(frames)


def _context(packets: "Packets") -> list[pa.Array]:
    microseconds = (packets.times.clip(0, _LAST_SECOND) * 1e6).round().astype("datetime64[us]")
    _, _, sources, destinations, source_ports, destination_ports, _, _ = zip(*packets.ends, strict=True)
    return [
        pa.array(np.datetime_as_string(microseconds, timezone="UTC")),
        *(pa.array(list(map(address_text, addresses))) for addresses in (sources, destinations)),
        *(pa.array(list(map(port_text, ports))) for ports in (source_ports, destination_ports)),
        pa.array(packets.warming_up.astype(np.int8)),
    ]
