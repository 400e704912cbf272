"""Write a made-up week of a server's auth.log to logs/auth.log.1, and the day after it to logs/auth.log."""

import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

random.seed(0)
START = datetime(2025, 3, 3, tzinfo=UTC)
COMMANDS = ["/usr/bin/apt update", "/usr/bin/systemctl restart nginx", "/usr/bin/journalctl -u nginx"]


def session(service: str, user: str, by: str = "") -> list[tuple[str, str]]:
    opened = f"pam_unix({service}:session): session opened for user {user} by {by}(uid=0)"
    return [(service, opened), (service, f"pam_unix({service}:session): session closed for user {user}")]


def login(user: str) -> list[tuple[str, str]]:
    address = f"10.0.0.{len(user)} port {random.randrange(40_000, 60_000)}"
    return [("sshd", f"Accepted publickey for {user} from {address} ssh2"), *session("sshd", user)]


def sudo(user: str, command: str) -> list[tuple[str, str]]:
    return [("sudo", f"{user} : TTY=pts/0 ; PWD=/home/{user} ; USER=root ; COMMAND={command}")]


def guess() -> list[tuple[str, str]]:
    name, address = random.choice(["admin", "test", "oracle", "pi", "guest"]), f"198.51.100.{random.randrange(256)}"
    return [("sshd", f"Invalid user {name} from {address} port {random.randrange(1024, 65_536)}")]


def day(number: int, odd: list[list[tuple[str, str]]]) -> str:
    events = [login(random.choice(["ana", "bruno", "deploy"])) for _ in range(120)]
    events += [sudo("bruno", random.choice(COMMANDS)) for _ in range(30)]
    events += [session("cron", "root") for _ in range(48)] + [guess() for _ in range(150)] + odd
    random.shuffle(events)
    seconds = sorted(random.randrange(86_400) for _ in events)
    return "".join(
        f"{START + timedelta(days=number, seconds=second):%Y-%m-%dT%H:%M:%SZ} web1 {program}[{pid}]: {message}\n"
        for pid, (second, lines) in enumerate(zip(seconds, events, strict=True), 1000 * number + 100)
        for program, message in lines
    )


odd = [
    sudo("ana", COMMANDS[0]),
    sudo("bruno", "/usr/sbin/auditctl -D"),
    [("sshd", "Accepted password for deploy from 203.0.113.9 port 51022 ssh2")],
]
Path("logs").mkdir(exist_ok=True)
Path("logs/auth.log.1").write_text("".join(day(number, []) for number in range(7)))
Path("logs/auth.log").write_text(day(7, odd))
