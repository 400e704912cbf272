"""The real cases in `logs/`, each both ways round."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import pandas as pd

from benchmarks.logs.bench import DEVELOPMENT, HELD_OUT, HOST, Bench, scored, zeek_records
from benchmarks.markdown import markdown_table
from ocad import Detector

_BEACON = "73.54.23.243"  # planted by the makers of the server's logs


def ranks(detector: Detector, files: Any) -> pd.Series:
    """Of the entities that have an alert, from 1."""
    hosts = detector.rank(files)[HOST]
    return pd.Series(range(1, len(hosts) + 1), hosts)


def _rank_text(found: pd.Series, hosts: list[str]) -> str:
    return ", ".join(str(found.get(host, "no alert")) for host in hosts)


def _workstations(bench: Bench) -> Iterator[list[str]]:
    """Each pair of clean hosts trains in turn. The phone is always held out."""
    clean = sorted(bench.root.glob("logs/workstations/*/clean*"), key=lambda path: path.name)
    bad = sorted(set(bench.root.glob("logs/workstations/later/*")) - set(clean))
    if HELD_OUT in bench.parts:
        bad.append(bench.root / "logs/more/android_trojan_conn.log.gz")
    hosts = [zeek_records(path)[HOST].mode()[0] for path in bad]
    for training in combinations(clean, 2):
        part = DEVELOPMENT if training[0].parent == training[1].parent else HELD_OUT
        if part in bench.parts:
            others = [path for path in clean if path not in training]
            detector = bench.train(list(training), entity=HOST, window="5m")
            found, flagged = ranks(detector, [*others, *bad]), scored(detector, others).anomaly.mean()
            yield [part, " and ".join(path.stem for path in training), _rank_text(found, hosts), f"{flagged:.1%}"]


def _server(bench: Bench) -> Iterator[list[str]]:
    """The first day's connections were used in development, and nothing else."""
    for kind, folder in (("conn", "logs/server"), ("http", "logs/more/server_http")):
        days = sorted((bench.root / folder).iterdir())
        for training in days:
            part = DEVELOPMENT if (kind, training) == ("conn", days[0]) else HELD_OUT
            if part not in bench.parts:
                continue
            detector = bench.train(training, entity=HOST, window="5m")
            for day in days:
                widest = zeek_records(day).groupby(HOST)["id.resp_p"].nunique().nlargest(2).index.tolist()
                found = ranks(detector, day)
                scanners = _rank_text(found, widest) if kind == "conn" else ""
                yield [part, kind, training.name, day.name, _rank_text(found, [_BEACON]), scanners]


def _names(bench: Bench) -> list[str]:
    """The botnet's log has no clean part, so this case goes one way only."""
    office = zeek_records(bench.root / "logs/more/office_dns")
    botnet = zeek_records(bench.root / "logs/more/generated_domains_dns.log.gz")
    is_early = office.ts < office.ts.quantile(0.7)
    detector = bench.train(office[is_early], entity=HOST, window="1m", holdout=0)
    clean, bad = (scored(detector, records, explain=1) for records in (office[~is_early], botnet))
    reason = ", ".join(bad.reason_1.mode())
    return [HELD_OUT, f"{bad.anomaly.mean():.0%}", f"{clean.anomaly.mean():.0%} of {len(clean)}", reason]


def tables(bench: Bench) -> Iterator[str]:
    header = ["Workstations", "Trained on", "Ranks of the bad hosts", "Clean windows flagged"]
    yield markdown_table(header, list(_workstations(bench)))
    header = ["Server", "Log", "Trained on", "Scored", "Rank of the beacon", "Of the two widest scanners"]
    yield markdown_table(header, list(_server(bench)))
    if HELD_OUT in bench.parts:
        header = ["Generated domain names", "The botnet's windows flagged", "The office's", "Usual first reason"]
        yield markdown_table(header, [_names(bench)])
