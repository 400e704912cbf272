"""Frames from pcap and pcapng.

dpkt describes the headers and blocks. Its own readers are not used: they drop a frame's original length, read only
the first interface, and cannot tell a cut-off file from a whole one.
"""

import logging
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import dpkt
from dpkt import pcap, pcapng

from ocad.errors import InputError
from ocad.packets.headers import LINK_TYPES

Frame = tuple[float, int, int, bytes]
"""The time in Unix seconds, the length on the wire, the link type and the captured bytes."""

_BATCH_FRAMES = 8192
_HAS_CHECKSUM = 1 << 26  # in the link type, whose top four bits then give its length in pairs of bytes
_FLAGS_OPTION = 2
_LARGEST_RECORD = 16 << 20

log = logging.getLogger(__name__)


class _DamagedError(Exception):
    pass


def read_frames(pieces: Iterator[bytes], source: str, live: bool = False) -> Iterator[list[Frame]]:
    """Batches of frames, if `live` one for each piece of the file. An empty piece is a pause, and so is its batch."""
    data = next(pieces)
    reader = _Pcapng(source) if data[:4] == pcapng.PCAPNG_BT_SHB.to_bytes(4) else _Pcap(source)
    count, frames, cut = 0, list[Frame](), False
    pieces, data = chain([data], pieces), b""
    try:
        for piece in pieces:
            data += piece
            taken = reader.read(data, frames)
            data = data[taken:]
            if frames and (live or len(frames) >= _BATCH_FRAMES):
                yield frames
                count, frames = count + len(frames), []
            if not piece:
                yield []
    except EOFError:  # inside gzip
        cut = True
    except (_DamagedError, dpkt.Error, struct.error, IndexError, KeyError, UnicodeError):
        raise InputError(
            f"{source} is damaged after packet {count + len(frames):,}. Copy it again, or repair it with pcapfix."
        ) from None
    if frames:
        yield frames
        count += len(frames)
    if not reader.links and (data or cut):
        raise InputError(f"{source} is cut off before its first packet. Copy it again.")
    if data or cut:
        log.warning("%s is cut off after packet %d. The rows before the cut are kept.", source, count)


def _supported(link: int, source: str) -> int:
    if link not in LINK_TYPES:
        names = [name for name, number in vars(pcap).items() if name.startswith("DLT_") and number == link]
        raise InputError(
            f"{source} has the unsupported link type {link}{f' ({names[0][4:]})' if names else ''}.\n"
            "Capture on an Ethernet, Linux cooked, raw IP or loopback interface."
        )
    return link


class _Pcap:
    def __init__(self, source: str) -> None:
        self.source, self.links = source, list[int]()

    def read(self, data: bytes, frames: list[Frame]) -> int:
        """Add the whole records at the start of `data` to `frames`, and return how many bytes they took."""
        position = 0
        if not self.links:
            if len(data) < (position := pcap.FileHdr.__hdr_len__):
                return 0
            record = pcap.MAGIC_TO_PKT_HDR[pcap.FileHdr(data).magic]
            header = (pcap.LEFileHdr if record.__hdr_fmt__.startswith("<") else pcap.FileHdr)(data)
            self.record = struct.Struct(record.__hdr_fmt__)
            self.ticks = 1e9 if header.magic == pcap.TCPDUMP_MAGIC_NANO else 1e6
            self.links.append(_supported(header.linktype & 0xFFFF, self.source))
            self.checksum = 2 * (header.linktype >> 28) if header.linktype & _HAS_CHECKSUM else 0
        unpack, size, ticks, link, end = self.record.unpack_from, self.record.size, self.ticks, self.links[0], len(data)
        while (start := position + size) <= end:
            seconds, fraction, captured, length = unpack(data, position)[:4]
            if captured > _LARGEST_RECORD:
                raise _DamagedError
            if start + captured > end:
                break
            position = start + captured
            on_the_wire = max((length or captured) - self.checksum, 0)
            frames.append((seconds + fraction / ticks, on_the_wire, link, data[start:position]))
        return position


@dataclass(frozen=True)
class _Interface:
    link: int
    ticks: int = 10**6
    offset: int = 0
    checksum: int = 0
    """The bytes at the end of each frame that are no part of its size."""


class _Pcapng:
    def __init__(self, source: str) -> None:
        self.source, self.links, self.order = source, list[_Interface](), "<"

    def read(self, data: bytes, frames: list[Frame]) -> int:
        position = 0
        while position + 12 <= len(data):
            kind, size = struct.unpack_from(f"{self.order}II", data, position)
            if kind == pcapng.PCAPNG_BT_SHB:
                is_big_endian = int.from_bytes(data[position + 8 : position + 12]) == pcapng.BYTE_ORDER_MAGIC
                self.order = ">" if is_big_endian else "<"
                self.links = []
                size, magic = struct.unpack_from(f"{self.order}II", data, position + 4)
                if magic != pcapng.BYTE_ORDER_MAGIC:
                    raise _DamagedError
            if size % 4 or not 12 <= size <= _LARGEST_RECORD:
                raise _DamagedError
            if position + size > len(data):
                break
            block, position = data[position : position + size], position + size
            if block[4:8] != block[-4:]:
                raise _DamagedError
            if kind == pcapng.PCAPNG_BT_IDB:
                self.links.append(self._interface(block))
            elif kind in (pcapng.PCAPNG_BT_EPB, pcapng.PCAPNG_BT_PB):
                frames.append(self._packet(block, "I" if kind == pcapng.PCAPNG_BT_EPB else "H2x"))
            elif kind == pcapng.PCAPNG_BT_SPB:
                raise InputError(f"{self.source} has simple packet blocks, which carry no time. Capture it again.")
        return position

    def _interface(self, block: bytes) -> _Interface:
        layout = pcapng.InterfaceDescriptionBlockLE if self.order == "<" else pcapng.InterfaceDescriptionBlock
        described = layout(block)
        options = {option.code: option.data for option in described.opts}
        resolution = options.get(pcapng.PCAPNG_OPT_IF_TSRESOL, b"\x06")[0]
        (offset,) = struct.unpack(f"{self.order}q", options.get(pcapng.PCAPNG_OPT_IF_TSOFFSET, bytes(8)))
        checksum = options.get(pcapng.PCAPNG_OPT_IF_FCSLEN, b"\0")[0]
        checksum = checksum if checksum < 8 else checksum // 8  # writers give bytes or bits
        return _Interface(described.linktype, (2 if resolution & 0x80 else 10) ** (resolution & 0x7F), offset, checksum)

    def _packet(self, block: bytes, index_format: str) -> Frame:
        index, high, low, captured, length = struct.unpack_from(f"{self.order}{index_format}4I", block, 8)
        if captured > len(block) - 32:
            raise _DamagedError
        interface = self.links[index]
        seconds, fraction = divmod(high << 32 | low, interface.ticks)
        time = interface.offset + seconds + fraction / interface.ticks
        checksum = self._checksum(block, 28 + captured + -captured % 4) or interface.checksum
        size = max((length or captured) - checksum, 0)
        return time, size, _supported(interface.link, self.source), block[28 : 28 + captured]

    def _checksum(self, block: bytes, position: int) -> int:
        """Its length by the packet's own flags, which are among the options from `position` on, or else 0."""
        while position + 12 <= len(block):
            code, size, flags = struct.unpack_from(f"{self.order}HHI", block, position)
            if code == _FLAGS_OPTION:
                return int(flags >> 5 & 15)
            position += 4 + size + -size % 4
        return 0
