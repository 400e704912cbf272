"""From a capture's frames to Kitsune's features, and for each row who sent it to whom and when."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa

from ocad.errors import needing_extra
from ocad.packets.columns import FEATURES, MAX_STREAMS
from ocad.packets.headers import address_text, port_text
from ocad.tables import Chunk, Role

if TYPE_CHECKING:
    from ocad.packets.extractor import Packets

Jitter = Literal["published", "relative"]
CONTEXT = {"time": Role.TIME, "src": Role.ADDRESS, "dst": Role.ADDRESS}
CONTEXT |= dict.fromkeys(("src_port", "dst_port", "warming_up"), Role.CONTEXT)
_ROLES = dict.fromkeys(FEATURES, Role.NUMBER) | CONTEXT
_LAST_SECOND = 253_402_300_799  # of the year 9999


@dataclass(frozen=True)
class PacketFeatures:
    jitter: Jitter = "published"
    """Whether a channel's first gap is the Unix time, as in the public data set, or 0."""
    max_streams: int = MAX_STREAMS

    def __call__(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Frames become rows, with the statistics carried from file to file. Any other chunk is rows already."""
        extractor = None
        for chunk in chunks:
            if chunk.unit != "packet":
                yield chunk
                continue
            if extractor is None:
                with needing_extra("packets", f"{chunk.source} is a packet capture, which"):
                    from ocad.packets.extractor import Extractor
                extractor = Extractor(self.jitter == "relative", self.max_streams)
            packets = extractor(list(zip(*chunk.batch.to_pydict().values(), strict=True)))
            columns = [*np.ascontiguousarray(packets.features.T), *_context(packets)]
            yield replace(chunk, batch=pa.record_batch(columns, names=list(_ROLES)), declared=_ROLES)


def _context(packets: "Packets") -> list[pa.Array]:
    microseconds = (packets.times.clip(0, _LAST_SECOND) * 1e6).round().astype("datetime64[us]")
    _, _, sources, destinations, source_ports, destination_ports, _, _ = zip(*packets.ends, strict=True)
    return [
        pa.array(np.datetime_as_string(microseconds, timezone="UTC")),
        *(pa.array(list(map(address_text, addresses))) for addresses in (sources, destinations)),
        *(pa.array(list(map(port_text, ports))) for ports in (source_ports, destination_ports)),
        pa.array(packets.warming_up.astype(np.int8)),
    ]
