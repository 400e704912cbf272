"""What particular programs and data sets do to a table. The general reader knows none of them by name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ocad.tables.chunk import Role


@dataclass(frozen=True)
class Producer:
    name: str
    columns: str = ".*"
    """A pattern for the column names that give its files away."""
    least_share: float = 0.0
    """Of a file's columns, more than this share must have such a name."""
    roles: Mapping[str, Role] = field(default_factory=dict)
    """Of the text columns whose values would suggest another."""
    codes: tuple[str, ...] = ()
    """The columns whose numbers name something."""
    hints: Mapping[str, Role] = field(default_factory=dict)
    """Patterns for the words of a column's name, and the role that they suggest."""
    footer: bytes = b""
    """A pattern for the lines that it writes below the rows."""
    second_separator: str = ""
    """What it puts before the columns that it adds to a Zeek log."""
    joins_repeats: bool = False
    """Whether it joins the values of a field that repeats with commas, which look like decimal marks."""
    times: tuple[str, ...] = ()
    """The columns that hold seconds on its clock, even if that starts at 0."""
    unnamed_last: str = ""
    """The column that it writes after the others, and leaves out of the header."""
    unreadable: str = ""
    advice: str = ""
    """A pattern for the start of a file that it writes and that is no table, and what to say of that file."""


PRODUCERS = (
    Producer("Zeek", r"conn_state|id\.orig_h|uid", roles={"history": Role.CATEGORY, "tunnel_parents": Role.IDENTIFIER}),
    Producer("Zeek's clock", r"id\.orig_h", times=("ts",)),
    Producer("Zeek's ports", hints={r"(?:.* )?(?:orig|resp) p": Role.PORT}),
    Producer("systemd's journal", "__REALTIME_TIMESTAMP", codes=("PRIORITY",)),  # a category, as in any syslog
    Producer("IoT-23", second_separator="   "),
    Producer("Suricata", hints={"pcap cnt": Role.IDENTIFIER}),
    Producer("tshark", r"(?:frame|eth|ip|ipv6|tcp|udp|icmp|dns|http|tls|_ws)\.[\w.]+", 0.5, joins_repeats=True),
    Producer("pandas' index", hints={r"unnamed(?: 0)?|index level \d+": Role.IDENTIFIER}),
    Producer("nfdump", footer=rb"Summary(?:: total flows.*)?\n(?:.*\n){0,5}"),
    Producer(
        "nfdump's text",
        unreadable=r"\s*Date (?:first seen|flow start|flow received) ",
        advice="is nfdump's text for people, which rounds its numbers. Export it again with nfdump -o csv.",
    ),
    Producer(
        "Git LFS",
        unreadable=r"version https://git-lfs\.",
        advice="is a Git LFS pointer, not the table itself. Run `git lfs pull`.",
    ),
    Producer("Event Viewer", "Date and Time|Event ID|Task Category", 0.4, unnamed_last="Message"),
    Producer("psql and SQL Server", footer=rb"\(\d+ rows?(?: affected)?\)\n"),
    Producer("The clients' timings", footer=rb"(?:Time: [\d.,]+ ms|Completion time: \d).*\n"),
    Producer("MySQL", footer=rb"(?:\d+ rows? in set|mysql>).*\n"),
    Producer(
        "The clients' expanded output",
        unreadable=r"\s*(?:-\[ RECORD 1 \]|\*+ 1\. row \*)",
        advice=r"has a line for each cell, as \x and \G print a table. Export it with a line for each row.",
    ),
    Producer("Oracle", footer=rb"\d+ rows? selected\.?\n"),
)
FOOTERS = b"|".join(each.footer for each in PRODUCERS if each.footer)


def times_among(names: Sequence[str]) -> list[str]:
    return [name for producer in producers_of(names) for name in producer.times if name in names]


def producers_of(names: Sequence[str]) -> list[Producer]:
    """Those that may have written a table with these columns."""
    found = []
    for producer in PRODUCERS:
        telling = [name for name in names if re.fullmatch(producer.columns, name)]
        if len(telling) > producer.least_share * len(names):
            found.append(producer)
    return found
