"""The published 115 columns in plain Python, as directly as their definition reads. It shares no code with ocad."""

import math
from collections import defaultdict

import dpkt

RATES = (5, 3, 1, 0.1, 0.01)


class Stream:
    def __init__(self):
        self.weight = self.total = self.squares = self.time = self.residual = self.mean = self.variance = 0.0

    def age(self, time, rate):
        if time > self.time:
            factor = 2 ** (-rate * (time - self.time))
            self.weight, self.total, self.squares = self.weight * factor, self.total * factor, self.squares * factor
            self.residual, self.time = self.residual * factor, time

    def add(self, value):
        self.weight, self.total, self.squares = self.weight + 1, self.total + value, self.squares + value * value
        self.mean = self.total / self.weight
        self.variance = abs(self.squares / self.weight - self.mean * self.mean)
        return [self.weight, self.mean, self.variance]


class Pair:
    def __init__(self):
        self.streams, self.products, self.clock = defaultdict(Stream), 0.0, 0.0

    def add(self, sender, receiver, time, value, rate):
        one, two = self.streams[sender], self.streams[receiver]
        for stream in (two, one):
            before = stream.time
            stream.age(time, rate)
            if time > before and time > self.clock:
                self.products *= 2 ** (-rate * (time - self.clock))
            if before > self.clock:
                self.clock = time
        one.add(value)
        self.products += (value - one.mean) * two.residual
        one.residual = value - one.mean
        own = [one.weight, one.mean, math.sqrt(one.variance)]
        if two.weight == 0:
            return [*own, one.mean, one.variance, 0, 0]
        covariance = self.products / ((one.weight + two.weight) / 2)
        deviations = math.sqrt(one.variance) * math.sqrt(two.variance)
        sizes = [math.hypot(one.mean, two.mean), math.hypot(one.variance, two.variance)]
        return [*own, *sizes, covariance, covariance / deviations if deviations else 0]


def ports(payload):
    if isinstance(payload, dpkt.tcp.TCP | dpkt.udp.UDP):
        return payload.sport, payload.dport
    if isinstance(payload, dpkt.icmp.ICMP):
        quoted = getattr(payload.data, "ip", None)
        if quoted is not None and quoted.p in (6, 17):
            header = bytes(quoted.data)
            return int.from_bytes(header[:2]), int.from_bytes(header[2:4])
        return "icmp", "icmp"
    return "", ""


def keys(frame):
    """The sender's MAC, the two addresses and the two sockets."""
    ethernet = dpkt.ethernet.Ethernet(frame)
    inner, macs = ethernet.data, (ethernet.src, ethernet.dst)
    if isinstance(inner, dpkt.ip.IP | dpkt.ip6.IP6):
        return ethernet.src, (inner.src, inner.dst), tuple(zip((inner.src, inner.dst), ports(inner.data), strict=True))
    addresses = (inner.spa, inner.tpa) if isinstance(inner, dpkt.arp.ARP) else macs
    return ethernet.src, addresses, tuple((mac, "") for mac in macs)


def extract(packets):
    """A row for each (time, whole Ethernet frame)."""
    streams, pairs = defaultdict(Stream), defaultdict(Pair)

    def single(key, time, value):
        row = []
        for rate in RATES:
            stream = streams[key, rate]
            sample = max(time - stream.time, 0) if value is None else value
            stream.age(time, rate)
            row += stream.add(sample)
        return row

    def double(block, ends, time, value):
        return [each for rate in RATES for each in pairs[block, frozenset(ends), rate].add(*ends, time, value, rate)]

    for time, frame in packets:
        (mac, addresses, sockets), size = keys(frame), len(frame)
        yield [
            *single(("MI", mac, addresses[0]), time, size),
            *single(("H", addresses[0]), time, size),
            *double("HH", addresses, time, size),
            *single(("jitter", addresses), time, None),
            *double("HpHp", sockets, time, size),
        ]
