"""Firsts: planted in real logs, and those of a real attack on AWS."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.logs.bench import DEVELOPMENT, HELD_OUT, HOST, Bench, read_records, scored, zeek_records
from benchmarks.logs.kinds import SYSTEMS, labelled
from benchmarks.markdown import markdown_table

SEEDS = 10
_TRAINING_SHARE = 0.6
_NEW_MESSAGES = (
    "fatal: Unable to negotiate with 203.0.113.7 port 4471: no matching key exchange method found",
    "ana : TTY=pts/0 ; PWD=/home/ana ; USER=root ; COMMAND=/usr/sbin/auditctl -D",
    "Out of memory: Killed process 2211 (java)",
    "segfault at 7f3a error 4",
    "Certificate has expired",
)
_ATTACK = ("CreateUser", "CreateAccessKey", "AttachUserPolicy")
_WHO = "userIdentity.arn"


@dataclass(frozen=True)
class Background:
    name: str
    records: pd.DataFrame
    keys: Mapping[str, Any]
    column: str
    values: Sequence[str]
    """One of them is planted in that column, in a copy of a later record."""
    hosts: pd.Series | None = None
    """Which records may be copied, if not all."""


def _messages(root: Path, system: str) -> pd.DataFrame:
    """Syslog is read as it is. The other systems' messages get a random time, a second apart on the mean."""
    if system in ("Linux", "OpenSSH"):
        return read_records(root / f"logs/messages/{system}.log.gz").dropna(axis="columns", how="all")
    messages = labelled(root, system).Content
    seconds = 1_740_000_000 + np.random.default_rng(0).exponential(size=len(messages)).cumsum()
    return pd.DataFrame({"time": seconds.round(3), "message": messages})


def _of_new_kinds(root: Path, part: str) -> Iterator[Background]:
    for system in SYSTEMS[part]:
        yield Background(system, _messages(root, system), {"time": "time"}, "message", _NEW_MESSAGES)


def _of_steady_users(root: Path, part: str) -> Iterator[Background]:
    """Each does a few things all the time, and is given one that it has never done."""
    if part == DEVELOPMENT:
        by_user = {"time": "time", "entity": "message.user"}
        for system, user, window in (("OpenSSH", "root", "1m"), ("Linux", "cyrus", "1h")):
            records = _messages(root, system)
            actions = [
                f"Accepted password for {user} from 203.0.113.7 port 4471 ssh2",
                f"{user} : TTY=pts/0 ; PWD=/tmp ; USER=root ; COMMAND=/bin/bash",
            ]
            own = records.message.str.contains(rf"for (?:user )?{user}\b")
            yield Background(f"{system}, {user}", records, by_user, "message", actions, own)
            yield Background(
                f"The same, {window} windows", records, by_user | {"window": window}, "message", actions, own
            )
        return
    for name, files, column, values in (
        ("A workstation", next(root.glob("logs/workstations/*/clean_011.log")), "service", ("ssh", "smb", "ftp")),
        ("An office's DNS", root / "logs/more/office_dns", "qtype_name", ("AXFR", "TXT", "ANY")),
    ):
        records, by_host = zeek_records(files), {"time": "ts", "entity": HOST}
        own = records[HOST] == records[HOST].mode()[0]
        yield Background(name, records, by_host, column, values, own)
        yield Background("The same, 1m windows", records, by_host | {"window": "1m"}, column, values, own)


def _planted(bench: Bench, case: Background, seeds: range) -> list[str]:
    """How often the planted record's row is flagged, how often its first reason names it too, and the others' rate."""
    start = round(_TRAINING_SHARE * len(case.records))
    detector, later = bench.train(case.records[:start], **case.keys), case.records[start:].reset_index(drop=True)
    hosts = np.arange(len(later)) if case.hosts is None else np.flatnonzero(case.hosts[start:])
    is_flagged, is_named, elsewhere = [], [], []
    for seed in seeds:
        at, value = np.random.default_rng(seed).choice(hosts), case.values[seed % len(case.values)]
        records = pd.concat([later[: at + 1], later[at : at + 1].assign(**{case.column: value}), later[at + 1 :]])
        firsts = detector.firsts(records)
        listed = firsts[(firsts.line == at + 1) & (firsts.column == case.column)]
        rows = scored(detector, records, explain=1)
        planted = rows[rows.row.isin(listed.row) & (rows.anomaly == 1)]
        is_flagged.append(len(planted) > 0)
        is_named.append(any(kind[:50] in said for said in planted.value_1 for kind in listed.value))
        elsewhere.append(rows.anomaly[~rows.row.isin(listed.row)].mean())
    unplanted = detector.firsts(later).row.nunique() / len(rows)
    return [
        str(sum(is_flagged)),
        str(sum(is_named)),
        f"{np.mean(elsewhere):.1%}",
        f"{detector.fpr:.1%}",
        f"{unplanted:.1%}",
    ]


def _cloudtrail(bench: Bench) -> Iterator[list[str]]:
    files = sorted((bench.root / "logs/cloudtrail").iterdir())
    early = [path for path in files if path.name.split("_")[2] < "20230710T1210Z"]
    later = files[len(early) :]
    by_user = {"time": "eventTime", "entity": _WHO}
    cases: dict[str, dict[str, Any]] = {"None": {}, "Entity and time": by_user}
    for name, keys in (cases | {"And 1m windows": by_user | {"window": "1m"}}).items():
        firsts = bench.train(early, **keys).firsts(later)
        places = [", ".join(map(str, firsts.index[firsts.value == call] + 1)) or "absent" for call in _ATTACK]
        records = len(firsts.drop_duplicates(["source", "line"]))
        yield [name, str(len(firsts)), str(records), str((firsts.column == "eventName").sum()), "; ".join(places)]


def tables(bench: Bench) -> Iterator[str]:
    figures = [f"Flagged, of {SEEDS}", "Named first", "Flagged elsewhere", "fpr", "Rows with a real first"]
    for title, backgrounds in (("A new kind", _of_new_kinds), ("A steady user's first", _of_steady_users)):
        rows = []
        for part in bench.parts:
            seeds = range(100, 100 + SEEDS) if part == HELD_OUT else range(SEEDS)
            rows += [[part, case.name, *_planted(bench, case, seeds)] for case in backgrounds(bench.root, part)]
        yield markdown_table([title, "Background", *figures], rows)
    header = ["CloudTrail: keys", "Firsts", "Their records", "Of eventName", f"Places of {', '.join(_ATTACK)}"]
    yield markdown_table(header, list(_cloudtrail(bench)))
