"""Faults to plant in real background."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator

from benchmarks.logs.bench import HOST

HOUR = 3600
_STRANGER = "203.0.113.77"


@dataclass(frozen=True)
class Planting:
    records: pd.DataFrame
    start: float
    end: float
    host: str | None = None


def _added(records: pd.DataFrame, models: pd.DataFrame, times: np.ndarray, host: str, **cells: object) -> Planting:
    """New records at these times, which are copies of real ones but for `cells`."""
    new = models.sample(len(times), replace=True, random_state=len(times)).assign(ts=times, **{HOST: host}, **cells)
    return Planting(pd.concat([records, new]).sort_values("ts"), times.min(), times.max(), host)


def _random_times(records: pd.DataFrame, count: int, hours: float, draws: Generator) -> np.ndarray:
    start = draws.uniform(records.ts.min(), records.ts.max() - hours * HOUR)
    return np.sort(draws.uniform(start, start + hours * HOUR, count))


def beacon(records: pd.DataFrame, draws: Generator) -> Planting:
    """For 12 hours, an ordinary web request every 1 to 5 minutes, with up to 30% of jitter."""
    period, jitter = draws.uniform(60, 300), draws.uniform(0.1, 0.3)
    gaps = period * draws.uniform(1 - jitter, 1 + jitter, int(12 * HOUR / period))
    models = records[(records["id.resp_p"].astype(str) == "80") & (records.conn_state == "SF")]
    models = models[models.resp_bytes.between(*models.resp_bytes.quantile([0.25, 0.75]))]
    peer = {"id.resp_h": models["id.resp_h"].mode()[0]}
    return _added(records, models, _random_times(records, 1, 12, draws) + gaps.cumsum(), _STRANGER, **peer)


def slow_scan(records: pd.DataFrame, draws: Generator) -> Planting:
    """300 to 600 ports in 18 hours, which is about two in a window."""
    count = int(draws.integers(300, 600))
    ports = {"id.resp_p": draws.choice(np.arange(1, 20_000), count, replace=False).astype(str)}
    models = records[records.conn_state == "REJ"]
    return _added(records, models, _random_times(records, count, 18, draws), _STRANGER, **ports)


def password_spray(records: pd.DataFrame, draws: Generator) -> Planting:
    """150 to 300 real accounts, once each, in 18 hours."""
    users = draws.choice(records.username.unique(), draws.integers(150, 300), replace=False)
    return _added(records, records, _random_times(records, len(users), 18, draws), _STRANGER, username=users)


def dns_tunnel(records: pd.DataFrame, draws: Generator) -> Planting:
    """For 10 minutes the busiest host adds six queries a minute, with data in their names."""
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz234567"))
    names = [".".join([*map("".join, draws.choice(letters, (2, 50))), "example.org"]) for _ in range(60)]
    host = records[HOST].mode()[0]
    return _added(records, records[records[HOST] == host], _random_times(records, 60, 1 / 6, draws), host, query=names)


def night_upload(records: pd.DataFrame, draws: Generator) -> Planting:
    """Between 01:00 and 04:00, 20 minutes of the uploads that are the largest 2% by day."""
    host = records[HOST].mode()[0]
    own = records[records[HOST] == host]
    start = (own.ts.min() // (24 * HOUR) + 1) * 24 * HOUR + draws.uniform(1, 3.5) * HOUR
    models = own[own.orig_bytes >= own.orig_bytes.quantile(0.98)]
    return _added(records, models, np.sort(start + draws.uniform(0, HOUR / 3, 12)), host)


def silence(records: pd.DataFrame, draws: Generator) -> Planting:
    """Half an hour without records."""
    (start,) = _random_times(records, 1, 1, draws)
    return Planting(records[~records.ts.between(start, start + HOUR / 2)], start, start + HOUR / 2)


def stuck_sensor(records: pd.DataFrame, draws: Generator) -> Planting:
    """A value stays as it is for 48 readings."""
    first, stuck = draws.integers(100, len(records) - 148), records.copy()
    stuck.iloc[first : first + 48, stuck.columns.get_loc("value")] = records.value.iloc[first]
    return Planting(stuck, records.ts.iloc[first], records.ts.iloc[first + 47])
