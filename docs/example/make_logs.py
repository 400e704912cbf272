"""Write two made-up days of an office's Zeek logs, hour by hour. On the second, one host scans and one beacons."""

import random
from collections.abc import Iterator
from pathlib import Path

MONDAY = 1_767_571_200
FIELDS = "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration orig_bytes resp_bytes conn_state"
TYPES = "time string addr port addr port enum string interval count count string"
SERVICES = [(443, "tcp", "ssl")] * 6 + [(80, "tcp", "http"), (53, "udp", "dns"), (53, "udp", "dns")]


def browsing(start: int) -> Iterator[tuple]:
    for host in range(10, 40):
        for _ in range(int(random.lognormvariate(3.5, 0.6))):
            sent = int(random.lognormvariate(6.5, 1))
            sizes = round(random.expovariate(0.2), 3), sent, int(sent * random.lognormvariate(2, 1))
            state = random.choices(["SF", "RSTO", "S1"], [90, 6, 4])[0]
            server = f"198.51.100.{random.randrange(1, 80)}"
            yield start + random.uniform(0, 3600), f"10.0.0.{host}", server, *random.choice(SERVICES), *sizes, state


def attacks(start: int, hour: int) -> Iterator[tuple]:
    if hour == 10:
        for port in range(1, 900):
            yield start + 600 + port, "10.0.0.23", "10.0.0.2", port, "tcp", "-", 0.001, 0, 0, "REJ"
    if hour >= 12:
        for second in range(0, 3600, 20):
            yield start + second, "10.0.0.31", "203.0.113.9", 8443, "tcp", "ssl", 0.2, 310, 120, "SF"


random.seed(0)
for day, name in enumerate(["monday", "tuesday"]):
    Path("logs", name).mkdir(parents=True, exist_ok=True)
    for hour in range(8, 16):
        start = MONDAY + 86_400 * day + 3600 * hour
        lines = ["#separator \\x09", "\t".join(["#fields", *FIELDS.split()]), "\t".join(["#types", *TYPES.split()])]
        for time, host, *rest in sorted([*browsing(start), *(attacks(start, hour) if day else ())]):
            cells = f"{time:.6f}", f"C{random.getrandbits(64):x}", host, random.randrange(49_152, 65_536), *rest
            lines.append("\t".join(map(str, cells)))
        Path("logs", name, f"conn.{hour:02}.log").write_text("\n".join(lines) + "\n")
