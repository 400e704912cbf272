"""Write two made-up days of a web server's access log. On the second, one client probes for weak pages."""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

PAGES = ["/", "/shop", "/shop/cart", "/about", "/app.js", "/logo.png"]
BROWSERS = ["Mozilla/5.0 (X11; Linux x86_64) Firefox/128.0", "Mozilla/5.0 (Macintosh) Safari/605.1.15"]
Request = tuple[datetime, str, str, int, int, str]


def visits(day: datetime) -> Iterator[Request]:
    for _ in range(1500):
        time, client = day + timedelta(hours=random.uniform(0, 23.5)), f"198.51.100.{random.randrange(1, 250)}"
        browser = random.choice(BROWSERS)
        for _ in range(random.randrange(1, 9)):
            time += timedelta(seconds=random.expovariate(0.1))
            status = random.choices([200, 304, 404], [80, 18, 2])[0]
            yield time, client, random.choice(PAGES), status, int(random.lognormvariate(8, 1)), browser


def probes(day: datetime) -> Iterator[Request]:
    for number in range(200):
        time = day + timedelta(hours=14, seconds=3 * number)
        yield time, "203.0.113.9", f"/backup/{random.getrandbits(24):x}.php", 404, 153, BROWSERS[0]


random.seed(0)
Path("logs").mkdir(exist_ok=True)
for name, day in (("access.log.1", datetime(2026, 1, 5)), ("access.log", datetime(2026, 1, 6))):
    requests = sorted([*visits(day), *(probes(day) if name == "access.log" else ())])
    with Path("logs", name).open("w") as log:
        for time, client, path, status, size, agent in requests:
            when = f"{time:%d/%b/%Y:%H:%M:%S} +0000"
            log.write(f'{client} - - [{when}] "GET {path} HTTP/1.1" {status} {size} "-" "{agent}"\n')
