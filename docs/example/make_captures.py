"""Write two made-up captures of a small network. In the second, one host starts a port scan."""

import random
from collections.abc import Iterator
from pathlib import Path

import dpkt

START = 1_741_000_000
Packet = tuple[float, bytes]


def frame(source: int, destination: int, port: int, size: int) -> bytes:
    segment = dpkt.tcp.TCP(sport=40_000 + source, dport=port, data=bytes(size))
    packet = dpkt.ip.IP(src=bytes([10, 0, 0, source]), dst=bytes([10, 0, 0, destination]), p=6, data=segment)
    return bytes(dpkt.ethernet.Ethernet(src=source.to_bytes(6), dst=destination.to_bytes(6), data=packet))


def usual(start: float, seconds: float) -> Iterator[Packet]:
    time = start
    while (time := time + random.expovariate(4)) < start + seconds:
        yield time, frame(random.randint(2, 9), 1, 443, random.randint(100, 1200))


def save(name: str, packets: list[Packet]) -> None:
    with Path(name).open("wb") as file:
        dpkt.pcap.Writer(file).writepkts(sorted(packets))


random.seed(0)
save("normal.pcap", list(usual(START, 1800)))
scan = [(START + 4000 + port / 200, frame(7, 3, port, 0)) for port in range(1, 1025)]
save("new.pcap", [*usual(START + 3600, 600), *scan])
