"""Frames in, feature rows out, in bounded memory."""

import logging
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ocad.packets import statistics
from ocad.packets.capture import Frame
from ocad.packets.columns import MAX_STREAMS, RATES
from ocad.packets.headers import Ends, parse
from ocad.packets.statistics import BACKWARD, FORWARD, LOOP, PAIR_FIELDS, STREAM_FIELDS
from ocad.packets.streams import Slots, Streams

WARM_UP_SECONDS = 1 / min(RATES)
"""One half-life of the slowest statistics."""

# Keys are flat bytes, since tuples cost a cache miss for each part once there are many. A length keeps the parts apart.
_PORT, _LENGTHS = struct.Struct("i").pack, [bytes([length]) for length in range(21)]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Packets:
    features: np.ndarray
    """(packets, 115)"""
    times: np.ndarray
    ends: list[Ends]
    warming_up: np.ndarray


class Extractor:
    """Keeps its statistics in `streams`, from call to call and so from file to file."""

    def __init__(self, relative_jitter: bool, max_streams: int = MAX_STREAMS, streams: Streams | None = None) -> None:
        self._relative, self._streams = relative_jitter, streams or Streams()
        if not self._streams.slots:
            self._streams.slots = [Slots(max_streams) for _ in range(4)]
            stream, pair = (len(RATES), STREAM_FIELDS), (len(RATES), PAIR_FIELDS)
            shapes = stream, stream, pair, (2, *stream), pair
            # The system backs these with memory only as their rows are used.
            self._streams.statistics = [np.zeros((max_streams, *shape)) for shape in shapes]
        self._states = tuple(self._streams.statistics)

    @property
    def evicted(self) -> int:
        return sum(table.evicted for table in self._streams.slots)

    def __call__(self, frames: Sequence[Frame]) -> Packets:
        sender_slot, host_slot, channel_slot, socket_slot = (table.find for table in self._streams.slots)
        evicted, parsed, numbers = self.evicted, [], list[float]()
        for time, length, link, data in frames:
            parsed.append(ends := parse(link, data))
            sender, receiver, source, destination, source_port, destination_port, is_arp, missing = ends
            channel, channel_way = _pair(source, destination)
            near, far = (sender, receiver) if is_arp else (source, destination)
            socket, socket_way = _pair(_PORT(source_port) + near, _PORT(destination_port) + far)
            mac = _LENGTHS[len(sender)] + sender
            slots = sender_slot(mac + source), host_slot(source), channel_slot(channel), socket_slot(socket)
            numbers += (time, length + missing, *slots, channel_way, socket_way)
        if self.evicted and not evicted:
            log.warning(
                "There are over %d streams of one kind, so the longest silent are forgotten.", len(self._states[0])
            )
        packets = np.array(numbers).reshape(-1, 8)
        times = packets[:, 0]
        return Packets(statistics.update(self._states, packets, self._relative), times, parsed, self._cold(times))

    def _cold(self, times: np.ndarray) -> np.ndarray:
        """A silence of ten half-lives, as between the captures of two days, empties the statistics again."""
        latest = np.maximum.accumulate(np.r_[self._streams.latest, times])
        restarts = np.where(np.diff(latest) > 10 * WARM_UP_SECONDS, times, -np.inf)
        starts = np.maximum.accumulate(np.r_[self._streams.start, restarts])
        self._streams.latest, self._streams.start = latest[-1], starts[-1]
        return np.asarray(latest[1:] - starts[1:] < WARM_UP_SECONDS)


def _pair(near: bytes, far: bytes) -> tuple[bytes, int]:
    """One key for both directions, and the way that this packet goes."""
    if near < far:
        return _LENGTHS[len(near)] + near + far, FORWARD
    return _LENGTHS[len(far)] + far + near, LOOP if near == far else BACKWARD
