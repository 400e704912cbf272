"""Extraction with parsing, beside the plain-Python definition that the tests keep. Compilation and output aside."""

import io
import logging
from collections import deque
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path

import dpkt
import numpy as np

from benchmarks.speed.measuring import Figure, alternate, seconds
from ocad.packets.capture import read_frames
from ocad.packets.extractor import Extractor

PACKETS, _REFERENCE_PACKETS = 300_000, 20_000


def capture(hosts: int, packets: int) -> bytes:
    """TCP between clients and one server, in both directions."""
    generator, writer = np.random.default_rng(0), dpkt.pcap.Writer(file := io.BytesIO())
    template = bytes(
        dpkt.ethernet.Ethernet(data=dpkt.ip.IP(p=6, data=dpkt.tcp.TCP(sport=80, dport=80, data=bytes(300))))
    )
    for index, (client, size, replies) in enumerate(
        generator.integers([1, 54, 0], [hosts + 1, 354, 2], (packets, 3)).tolist()
    ):
        ends = (bytes(4), client.to_bytes(4))[:: 1 if replies else -1]
        writer.writepkt(template[:26] + b"".join(ends) + template[34:size], 1.7e9 + index / 1000)
    return file.getvalue()


def extract(content: bytes) -> None:
    deque(
        map(
            Extractor(relative_jitter=False),
            read_frames(iter(partial(io.BytesIO(content).read, 1 << 20), b""), "the capture"),
        ),
        maxlen=0,
    )


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    logging.getLogger("ocad").setLevel(logging.ERROR)
    reference, short = import_module("tests.packets.reference"), capture(50, _REFERENCE_PACKETS)
    extract(short)
    contenders = {
        f"{hosts:,}": partial(seconds, partial(extract, capture(hosts, PACKETS))) for hosts in (50, 20_000, 10**6)
    }
    plain = partial(seconds, lambda: deque(reference.extract(dpkt.pcap.Reader(io.BytesIO(short))), maxlen=0))
    took = alternate({**contenders, "plain": plain}, repeats)
    plain_speed = _REFERENCE_PACKETS / took.pop("plain")
    yield Figure("packets a second: plain Python", plain_speed)
    yield from (Figure(f"packets a second: {hosts} hosts", PACKETS / value) for hosts, value in took.items())
    yield Figure("times as fast as plain Python", PACKETS / took["50"] / plain_speed, at_least=7)
    # Few hosts fit in the processor's cache, so the work for each packet shows between the two larger numbers.
    yield Figure("cost with 1,000,000 hosts over that with 20,000", took["1,000,000"] / took["20,000"], at_most=1.5)
