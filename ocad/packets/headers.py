"""Who sent a frame to whom. What a cut or odd frame does not say is left empty, and nothing here raises."""

import socket
from functools import lru_cache

NO_PORT, ICMP = -1, -2
Ends = tuple[bytes, bytes, bytes, bytes, int, int, bool, int]
"""Source and destination MAC, address and port; whether it is ARP; and the bytes that Ethernet's header would add."""

_ETHERNET, _COOKED, _COOKED_2 = 1, 113, 276
_BARE = {0: 4, 108: 4, 12: 0, 14: 0, 101: 0, 228: 0, 229: 0}  # loopback and raw IP, with their headers' sizes
LINK_TYPES = frozenset({_ETHERNET, _COOKED, _COOKED_2, *_BARE})

_IPV4, _IPV6, _ARP = b"\x08\x00", b"\x86\xdd", b"\x08\x06"
_VLAN = frozenset({b"\x81\x00", b"\x88\xa8", b"\x91\x00"})
_PPPOE, _MPLS = b"\x88\x64", frozenset({b"\x88\x47", b"\x88\x48"})
_IN_PPP = {b"\x00\x21": _IPV4, b"\x00\x57": _IPV6, b"\x02\x81": b"\x88\x47"}
_TCP_OR_UDP = frozenset({6, 17})
_ICMP_ERRORS = frozenset({b"\x03", b"\x04", b"\x05", b"\x0b", b"\x0c"})
_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _DESTINATION = 0, 43, 44, 51, 60
_NO_PORTS = (NO_PORT, NO_PORT)


def parse(link: int, frame: bytes) -> Ends:
    if link == _ETHERNET:
        receiver, sender, kind, start = frame[:6], frame[6:12], frame[12:14], 14
    else:
        receiver, (sender, kind, start) = b"", _other_link(link, frame)
    missing = 14 - start
    while kind in _VLAN:
        kind, start = frame[start + 2 : start + 4], start + 4
    if kind == _PPPOE:
        kind, start = _IN_PPP.get(frame[start + 6 : start + 8], b""), start + 8
    if kind in _MPLS:
        while start + 4 <= len(frame) and not frame[start + 2] & 1:  # the last label has this bit
            start += 4
        kind, start = _ip_version(frame, start + 4), start + 4
    if kind == _IPV4 and len(frame) >= start + 20:
        source, destination = frame[start + 12 : start + 16], frame[start + 16 : start + 20]
        return sender, receiver, source, destination, *_ipv4_ports(frame, start), False, missing
    if kind == _IPV6 and len(frame) >= start + 40:
        source, destination = frame[start + 8 : start + 24], frame[start + 24 : start + 40]
        return sender, receiver, source, destination, *_ipv6_ports(frame, start), False, missing
    if kind == _ARP and len(frame) >= start + 28:
        source, destination = frame[start + 14 : start + 18], frame[start + 24 : start + 28]
        return sender, receiver, source, destination, *_NO_PORTS, True, missing
    return sender, receiver, sender, receiver, *_NO_PORTS, False, missing


def _other_link(link: int, frame: bytes) -> tuple[bytes, bytes, int]:
    """The sender's MAC, the EtherType and the header's size. These links do not record the receiver."""
    if link == _COOKED:
        return frame[6:14][: int.from_bytes(frame[4:6])], frame[14:16], 16
    if link == _COOKED_2:
        return frame[12:20][: int.from_bytes(frame[11:12])], frame[:2], 20
    start = _BARE[link]
    return b"", _ip_version(frame, start), start


def _ip_version(frame: bytes, start: int) -> bytes:
    """As an EtherType, where no header before says what follows."""
    return {4: _IPV4, 6: _IPV6}.get(int.from_bytes(frame[start : start + 1]) >> 4, b"")


def _ports(frame: bytes, start: int) -> tuple[int, int]:
    if len(frame) < start + 4:
        return _NO_PORTS
    return frame[start] << 8 | frame[start + 1], frame[start + 2] << 8 | frame[start + 3]


def _ipv4_ports(frame: bytes, start: int, quoted: bool = False) -> tuple[int, int]:
    """An ICMP error takes the ports of the header that it quotes."""
    protocol, payload = frame[start + 9], start + 4 * (frame[start] & 15)
    if frame[start + 6] & 31 or frame[start + 7] or payload < start + 20:  # a later fragment, or nonsense
        return _NO_PORTS
    if protocol in _TCP_OR_UDP:
        return _ports(frame, payload)
    if protocol != 1 or quoted:
        return _NO_PORTS
    quotes = frame[payload : payload + 1] in _ICMP_ERRORS and len(frame) >= payload + 28
    ports = _ipv4_ports(frame, payload + 8, quoted=True) if quotes else _NO_PORTS
    return (ICMP, ICMP) if ports == _NO_PORTS else ports


def _ipv6_ports(frame: bytes, start: int) -> tuple[int, int]:
    protocol, position = frame[start + 6], start + 40
    while protocol in (_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _DESTINATION) and len(frame) >= position + 8:
        if protocol == _FRAGMENT and int.from_bytes(frame[position + 2 : position + 4]) >> 3:
            return _NO_PORTS
        units = frame[position + 1]
        size = 8 if protocol == _FRAGMENT else 4 * (units + 2) if protocol == _AUTHENTICATION else 8 * (units + 1)
        protocol, position = frame[position], position + size
    return _ports(frame, position) if protocol in _TCP_OR_UDP else _NO_PORTS


@lru_cache(maxsize=1 << 16)
def address_text(address: bytes) -> str:
    family = {4: socket.AF_INET, 16: socket.AF_INET6}.get(len(address))
    return socket.inet_ntop(family, address) if family else address.hex(":")


def port_text(port: int) -> str:
    return str(port) if port >= 0 else "icmp" if port == ICMP else ""
