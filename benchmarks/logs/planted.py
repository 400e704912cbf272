"""Faults planted in real background. The held-out part has other backgrounds and other seeds."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.logs import faults
from benchmarks.logs.bench import FPR, HELD_OUT, HOST, Bench, scored, zeek_records
from benchmarks.logs.faults import HOUR, Planting
from benchmarks.markdown import markdown_table

SEEDS = 10
_LEAST_FLAGGED = 10 * FPR  # of a fault's rows, since a long one would get some alert by chance
_WINDOWS = {"entity": HOST, "window": "5m"}


@dataclass(frozen=True)
class Case:
    training: pd.DataFrame
    later: pd.DataFrame
    keys: dict[str, Any]
    reasons: dict[Callable[[pd.DataFrame, np.random.Generator], Planting], str]
    """For each fault, a pattern for the reasons that name it."""


def _with_accounts(requests: pd.DataFrame) -> pd.DataFrame:
    """The log has no logins, so each client is given one of 400 accounts."""
    return requests.assign(username=[f"user{zlib.crc32(host.encode()) % 400}" for host in requests[HOST]])


def _office_days(records: pd.DataFrame, days: range, seconds: int = 300) -> pd.DataFrame:
    """For a real log that is too short. From 08:00 to 18:00, most windows get most records of one of its own."""
    windows, parts = [window for _, window in records.groupby(records.ts // seconds)], []
    for day in days:
        draws = np.random.default_rng(day)
        for slot in np.flatnonzero(draws.random(10 * HOUR // seconds) < 0.8):
            window = windows[draws.integers(len(windows))].sample(frac=0.8, random_state=draws)
            start = (19_800 + day) * 24 * HOUR + 8 * HOUR + seconds * slot
            parts.append(window.assign(ts=window.ts % seconds + start))
    return pd.concat(parts).sort_values("ts")


def _cases(bench: Bench, is_held_out: bool) -> Iterator[Case]:
    def days(folder: str) -> list[pd.DataFrame]:
        return [zeek_records(day) for day in sorted((bench.root / folder).iterdir(), reverse=is_held_out)]

    training, later = days("logs/server")
    yield Case(training, later, _WINDOWS, {faults.beacon: "steady", faults.slow_scan: r"distinct id\.resp_p"})
    yield Case(training, later, {"window": "5m"}, {faults.silence: "^records$|without records"})
    training, later = map(_with_accounts, days("logs/more/server_http"))
    yield Case(training, later, _WINDOWS, {faults.password_spray: "distinct username"})
    queries = zeek_records(bench.root / "logs/more/office_dns")
    training, later = (_office_days(queries, range(day, day + 1), 60) for day in ((2, 3) if is_held_out else (0, 1)))
    yield Case(training, later, {"entity": HOST, "window": "1m"}, {faults.dns_tunnel: "query"})
    host = zeek_records(next(bench.root.glob(f"logs/workstations/*/clean_{'010' if is_held_out else '008'}.log")))
    training, later = _office_days(host, range(7)), _office_days(host, range(7, 11))
    yield Case(training, later, _WINDOWS, {faults.night_upload: "orig_.*bytes|hour of"})
    name = "rds_cpu_utilization_cc0c53" if is_held_out else "ambient_temperature_system_failure"
    series = pd.read_csv(next(bench.root.glob(f"nab/*/{name}.csv.gz")), nrows=2900)  # which is before any incident
    series = pd.DataFrame({"ts": pd.to_datetime(series.timestamp).dt.as_unit("s").astype(int), "value": series.value})
    yield Case(series[:2000], series[2000:], {"holdout": 0}, {faults.stuck_sensor: "unchanged"})


def _outcome(alerts: pd.DataFrame, planting: Planting, window: str | None, reason: str) -> tuple[bool, bool, float]:
    """Whether it is found, whether its worst alert's first three reasons name it, and the share flagged elsewhere."""
    length = pd.Timedelta(window.replace("m", "min")).total_seconds() if window else 0
    starts = pd.to_datetime(alerts.window_start).dt.as_unit("s").astype(int) if window else alerts.ts.astype(float)
    is_its_own = alerts[HOST] == planting.host if planting.host else True
    inside = alerts[starts.between(planting.start - length, planting.end) & is_its_own]
    is_found = inside.anomaly.mean() >= _LEAST_FLAGGED
    first_reasons = inside.nlargest(1, "score").filter(like="reason_").stack().dropna().astype(str)
    return is_found, is_found and first_reasons.str.contains(reason).any(), alerts.drop(inside.index).anomaly.mean()


def tables(bench: Bench) -> Iterator[str]:
    rows = []
    for part in bench.parts:
        seeds = range(100, 100 + SEEDS) if part == HELD_OUT else range(SEEDS)
        for case in _cases(bench, part == HELD_OUT):
            detector = bench.train(case.training, time="ts", **case.keys)
            for fault, reason in case.reasons.items():
                outcomes = []
                for seed in seeds:
                    planting = fault(case.later, np.random.default_rng(seed))
                    alerts = scored(detector, planting.records, explain=3)
                    outcomes.append(_outcome(alerts, planting, case.keys.get("window"), reason))
                found, named, elsewhere = np.sum(outcomes, axis=0)
                name = fault.__name__.replace("_", " ")
                rows.append([part, name, f"{found:.0f}", f"{named:.0f}", f"{elsewhere / SEEDS:.1%}"])
    yield markdown_table(["Planted", "Fault", f"Found, of {SEEDS}", "Named by its reasons", "Flagged elsewhere"], rows)
