"""Frames and capture files for the tests."""

import struct

import dpkt
import numpy as np

from ocad.features.packets import PacketFeatures
from ocad.packets.columns import FEATURES
from ocad.tables import ReadOptions, read_chunks

FLOORS = {"variance": 1e-10, "std": 1e-5, "radius": 1e-10, "covariance": 1e-12, "pcc": 1e-8}
"""The rounding noise of a stream of equal packets, as measured against the published rows."""


def frame(source, destination, size=100, ports=(1000, 80), version=4):
    udp = dpkt.udp.UDP(sport=ports[0], dport=ports[1], data=bytes(size - (42 if version == 4 else 62)))
    if version == 4:
        packet = dpkt.ip.IP(
            src=(10 << 24 | source).to_bytes(4), dst=(10 << 24 | destination).to_bytes(4), p=17, data=udp
        )
    else:
        packet = dpkt.ip6.IP6(src=source.to_bytes(16), dst=destination.to_bytes(16), nxt=17, plen=len(udp), data=udp)
    return destination.to_bytes(6) + source.to_bytes(6) + (b"\x08\x00" if version == 4 else b"\x86\xdd") + bytes(packet)


def traffic(count, seed=0, start=1_700_000_000):
    """Four hosts that talk over both IP versions."""
    generator = np.random.default_rng(seed)
    times = start + generator.integers(1, 40, count).cumsum() / 64
    return [
        (
            float(time),
            frame(
                *generator.integers(1, 5, 2).tolist(), int(generator.integers(70, 900)), (80, 80), 4 + 2 * (i % 3 == 0)
            ),
        )
        for i, time in enumerate(times)
    ]


def pcap(packets, link=1, order="<", nano=False, snap=None):
    data = struct.pack(f"{order}IHHiIII", 0xA1B23C4D if nano else 0xA1B2C3D4, 2, 4, 0, 0, snap or 65535, link)
    records = (
        struct.pack(f"{order}4I", int(time), round(time % 1 * (1e9 if nano else 1e6)), len(body[:snap]), len(body))
        + body[:snap]
        for time, body in packets
    )
    return data + b"".join(records)


def pcapng(packets, order="<", checksum=0, flags=0):
    """Two interfaces in turn: one in microseconds, and one in nanoseconds from an offset."""

    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack(f"{order}II", kind, len(body) + 12) + body + struct.pack(f"{order}I", len(body) + 12)

    interface = struct.pack(f"{order}HHI", 1, 0, 0) + (
        struct.pack(f"{order}HHB3x", 13, 1, checksum) if checksum else b""
    )
    options = struct.pack(f"{order}HHI4x", 2, 4, flags) if flags else b""
    blocks = [
        block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1)),
        block(1, interface + (bytes(4) if checksum else b"")),
        block(5, bytes(12)),
    ]
    blocks.append(block(1, interface + struct.pack(f"{order}HHB3xHHq4x", 9, 1, 9, 14, 8, 50)))
    for index, (time, body) in enumerate(packets):
        ticks = round(time * 1e6) if index % 2 == 0 else (round(time * 1e6) - 50_000_000) * 1000
        blocks.append(
            block(
                6,
                struct.pack(f"{order}5I", index % 2, *divmod(ticks, 1 << 32), len(body), len(body))
                + body
                + bytes(-len(body) % 4)
                + options,
            )
        )
    return b"".join(blocks)


def features(folder, *captures, **options):
    paths = [folder / f"capture{index}" for index in range(len(captures))]
    for path, content in zip(paths, captures, strict=True):
        path.write_bytes(content)
    chunks = PacketFeatures(**options)(read_chunks(paths, ReadOptions()))
    return np.vstack(
        [np.empty((0, 115)), *(np.column_stack([chunk.numbers(name) for name in FEATURES]) for chunk in chunks)]
    )


def matching(rows, expected):
    floors = np.array([FLOORS.get(name.rpartition("_")[2], 0) for name in FEATURES])
    return np.abs(rows - expected) <= 1e-6 * np.abs(expected) + floors
