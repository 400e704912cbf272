"""Frames in, feature rows out, in bounded memory."""

import logging
import struct
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ocad.packets import statistics
from ocad.packets.capture import Frame
from ocad.packets.columns import MAX_STREAMS, RATES
from ocad.packets.headers import Ends, parse
from ocad.packets.statistics import BACKWARD, FORWARD, LOOP, PAIR_FIELDS, STREAM_FIELDS

WARM_UP_SECONDS = 1 / min(RATES)
"""One half-life of the slowest statistics."""

# Keys are flat bytes, since tuples cost a cache miss for each part once there are many. A length keeps the parts apart.
_PORT, _LENGTHS = struct.Struct("i").pack, [bytes([length]) for length in range(21)]

log = logging.getLogger(__name__)


class Slots:
    """Gives each key a row of a state array. When they run out, the key that has been silent longest loses its row."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.evicted = capacity, 0
        self._slots: OrderedDict[bytes, int] = OrderedDict()

    def find(self, key: bytes) -> int:
        """The key's slot, or its complement if the key is new."""
        slots = self._slots
        if (slot := slots.get(key)) is not None:
            slots.move_to_end(key)
            return slot
        if (slot := len(slots)) == self.capacity:
            slot, self.evicted = slots.popitem(last=False)[1], self.evicted + 1
        slots[key] = slot
        return ~slot


@dataclass(frozen=True)
class Packets:
    features: np.ndarray
    """(packets, 115)"""
    times: np.ndarray
    ends: list[Ends]
    warming_up: np.ndarray


class Extractor:
    """Keeps its statistics from call to call, and so from file to file."""

    def __init__(self, relative_jitter: bool, max_streams: int = MAX_STREAMS) -> None:
        self._relative, self._start, self._latest = relative_jitter, -np.inf, -np.inf
        self._tables = [Slots(max_streams) for _ in range(4)]
        stream, pair = (len(RATES), STREAM_FIELDS), (len(RATES), PAIR_FIELDS)
        # The system backs these with memory only as their rows are used.
        self._states = tuple(np.zeros((max_streams, *shape)) for shape in (stream, stream, pair, (2, *stream), pair))

    @property
    def evicted(self) -> int:
        return sum(table.evicted for table in self._tables)

    def __call__(self, frames: Sequence[Frame]) -> Packets:
        sender_slot, host_slot, channel_slot, socket_slot = (table.find for table in self._tables)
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
        return Packets(
            statistics.update(self._states, packets, self._relative), packets[:, 0], parsed, self._cold(packets[:, 0])
        )

    def _cold(self, times: np.ndarray) -> np.ndarray:
        """A silence of ten half-lives, as between the captures of two days, empties the statistics again."""
        latest = np.maximum.accumulate(np.r_[self._latest, times])
        restarts = np.where(np.diff(latest) > 10 * WARM_UP_SECONDS, times, -np.inf)
        starts = np.maximum.accumulate(np.r_[self._start, restarts])
        self._latest, self._start = latest[-1], starts[-1]
        return np.asarray(latest[1:] - starts[1:] < WARM_UP_SECONDS)


def _pair(near: bytes, far: bytes) -> tuple[bytes, int]:
    """One key for both directions, and the way that this packet goes."""
    if near < far:
        return _LENGTHS[len(near)] + near + far, FORWARD
    return _LENGTHS[len(far)] + far + near, LOOP if near == far else BACKWARD
