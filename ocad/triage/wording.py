"""Numbers, times and ports as people read them."""

import math
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from ocad.features.times.clock import SECOND

_SERVICES = {
    **{21: "FTP", 22: "SSH", 23: "Telnet", 25: "SMTP", 53: "DNS", 67: "DHCP", 69: "TFTP", 80: "HTTP", 88: "Kerberos"},
    **{110: "POP3", 123: "NTP", 135: "RPC", 137: "NetBIOS", 139: "NetBIOS", 143: "IMAP", 161: "SNMP", 389: "LDAP"},
    **{443: "HTTPS", 445: "SMB", 502: "Modbus", 993: "IMAPS", 1433: "SQL Server", 1883: "MQTT", 3306: "MySQL"},
    **{3389: "RDP", 5060: "SIP", 5353: "mDNS", 5432: "PostgreSQL", 5900: "VNC", 6379: "Redis"},
}
"""What is usually served on a port, by IANA's registry."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MOST_DIGITS = 9


def port(text: str) -> str:
    service = _SERVICES.get(int(text)) if text.isascii() and text.isdigit() and len(text) <= 5 else None
    return f"{text} ({service})" if service else text


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def rounded(number: float, digits: int = 3) -> str:
    """Whole digits are never rounded away."""
    if not math.isfinite(number) or not number:
        return "missing" if math.isnan(number) else f"{number + 0:g}"
    if not 1e-4 <= abs(number) < 1e15:
        return f"{number:.{digits}g}"
    text = f"{number:,.{max(digits - 1 - math.floor(math.log10(abs(number))), 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def rounded_apart(first: float, second: float) -> tuple[str, str]:
    """With as many digits as it takes to show how they differ."""
    apart, size = abs(first - second), max(abs(first), abs(second))
    needed = math.ceil(math.log10(size / apart)) + 1 if 0 < apart < math.inf else 0
    digits = min(max(needed, 3), _MOST_DIGITS)
    return rounded(first, digits), rounded(second, digits)


def moment(time: int, zone: str | None) -> datetime:
    """What the zone's clocks show. Without a zone, it has none either."""
    microseconds = min(max(int(time), -62_000_000_000 * SECOND), 253_400_000_000 * SECOND)  # a wild time is still drawn
    in_utc = _EPOCH + timedelta(microseconds=microseconds)
    return in_utc.astimezone(ZoneInfo(zone)) if zone else in_utc.replace(tzinfo=None)


def on_the_clock(time: int, zone: str | None) -> int:
    """The time at which clocks in UTC show what the zone's do at this one."""
    return time + (moment(time, zone).utcoffset() or timedelta()) // timedelta(microseconds=1)


def span(start: int, end: int, zone: str | None) -> str:
    """Such as `from 2024-04-20 03:10 to 04:05`."""
    first, last = moment(start, zone), moment(end, zone)
    clock = "%H:%M:%S" if first.second or last.second else "%H:%M"
    if start // SECOND == end // SECOND:
        return f"at {first:%Y-%m-%d {clock}}"
    day = "" if first.date() == last.date() else "%Y-%m-%d "
    return f"from {first:%Y-%m-%d {clock}} to {last:{day}{clock}}"
