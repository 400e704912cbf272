"""From a capture's frames to Kitsune's features, and for each row who sent it to whom and when."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from ocad.errors import needing_extra
from ocad.features.repertoire import Repertoire
from ocad.features.stage import Stage
from ocad.packets.columns import FEATURES, MAX_STREAMS
from ocad.packets.headers import Ends, address_text, parse, port_text
from ocad.packets.streams import Streams
from ocad.tables import Chunk, Role, Rows, Table
from ocad.tables.formats.captures import holds_frames
from ocad.tables.names import match_names

Jitter = Literal["published", "relative"]
CONTEXT = {"time": Role.TIME, "src": Role.ADDRESS, "dst": Role.ADDRESS}
CONTEXT |= dict.fromkeys(("src_port", "dst_port", "warming_up"), Role.CONTEXT)
_ROLES = dict.fromkeys(FEATURES, Role.NUMBER) | CONTEXT
_HEADER_ROLES = {"time": Role.TIME, "src": Role.ADDRESS, "dst": Role.ADDRESS, "src_port": Role.PORT}
_HEADER_ROLES |= {"dst_port": Role.PORT, "length": Role.NUMBER}
_LAST_SECOND = 253_402_300_799  # of the year 9999
_LONGEST_GAP = 1e7  # seconds: four months, where a date is decades
_FORGETTING_GAP = 3_000  # seconds: only a longer silence leaves a weight that rounds to 1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PacketFeatures(Stage):
    """Frames become rows, with the statistics carried from file to file. Any other records are rows already."""

    jitter: Jitter = "published"
    """Whether a channel's first gap is the Unix time, as in the public data set, or 0."""
    max_streams: int = MAX_STREAMS
    repertoire: Repertoire = Stage.repertoire
    kind: Literal["packets"] = "packets"

    @classmethod
    def fit(cls, rows: Rows, roles: Mapping[str, Role]) -> Self:
        """The stage that made rows which were extracted earlier. A CSV has no room for the record, but they show it."""
        columns = _jitter_columns(rows.table, [name for name, role in roles.items() if role.is_feature])
        if not columns:
            return cls()
        jitter = _jitter_of(chunk.renamed(columns) for chunk in rows.chunks())
        if not set(columns).isdisjoint(columns.values()):  # any table may have 115 columns
            log.warning("These packet rows show jitter=%s, and captures will follow (data.jitter decides).", jitter)
        return cls(jitter)

    def start(self, wait: int | None = None) -> Streams:
        return Streams()

    def push(self, state: Streams, records: Chunk) -> Iterator[Chunk]:
        if not holds_frames(records):
            yield records
            return
        with needing_extra("packets", f"{records.source} is a packet capture, which"):
            from ocad.packets.extractor import Extractor
        extractor = Extractor(self.jitter == "relative", self.max_streams, state)
        packets = extractor(list(zip(*records.batch.to_pydict().values(), strict=True)))
        columns = [*np.ascontiguousarray(packets.features.T), *_context(packets.times, packets.ends)]
        columns.append(pa.array(packets.warming_up.astype(np.int8)))
        yield replace(records, batch=pa.record_batch(columns, names=list(_ROLES)), declared=_ROLES)


@dataclass(frozen=True)
class PacketHeaders(Stage):
    """Frames become plain records, as in a log, for windows to count. Any others are such records already."""

    def push(self, state: None, records: Chunk) -> Iterator[Chunk]:
        if holds_frames(records):
            frames = records.batch
            ends = list(map(parse, frames["link"].to_pylist(), frames["data"].to_pylist()))
            columns = [*_context(frames["time"].to_numpy(), ends), frames["length"]]
            records = replace(records, batch=pa.record_batch(columns, list(_HEADER_ROLES)), declared=_HEADER_ROLES)
        yield records


def _jitter_columns(table: Table, features: Sequence[str]) -> dict[str, str]:
    """`{Kitsune's name: column}`. Without names, the columns in use must be the 115."""
    numeric = list(filter(table.is_numeric, table.names))
    found = match_names(FEATURES, numeric)
    if not found and len(features) == len(FEATURES) and set(features) <= set(numeric):
        found = dict(zip(FEATURES, features, strict=True))
    return {name: column for name, column in found.items() if name.startswith("HH_jit")}


def _jitter_of(chunks: Iterable[Chunk]) -> Jitter:
    """`published` if channels start with a gap that is the time on the capture's clock, and not 0."""
    limits = {"mean": _LONGEST_GAP, "variance": _LONGEST_GAP**2, "weight": np.inf}
    weight, mean = "HH_jit_L0.01_weight", "HH_jit_L0.01_mean"
    first_gaps = [np.empty(0)]
    for chunk in chunks:
        if any((chunk.numbers(name) > limits[name.rpartition("_")[2]]).any() for name in chunk.names):
            return "published"
        if weight in chunk.names and mean in chunk.names:
            first_gaps.append(chunk.numbers(mean)[chunk.numbers(weight) == 1])
    # No gap is a date, but the clock may have been reset. A weight of 1 marks a first packet, or a long silence.
    gaps = np.concatenate(first_gaps)
    starts = np.count_nonzero((gaps > 0) & (gaps < _FORGETTING_GAP))
    return "published" if starts > np.count_nonzero(gaps == 0) else "relative"


def _context(times: np.ndarray, ends: Sequence[Ends]) -> list[pa.Array]:
    microseconds = (times.clip(0, _LAST_SECOND) * 1e6).round().astype("datetime64[us]")
    _, _, sources, destinations, source_ports, destination_ports, _, _ = zip(*ends, strict=True)
    return [
        pa.array(np.datetime_as_string(microseconds, timezone="UTC")),
        *(pa.array(list(map(address_text, addresses))) for addresses in (sources, destinations)),
        *(pa.array(list(map(port_text, ports))) for ports in (source_ports, destination_ports)),
    ]
