"""SKAB as on its leaderboard: each run's first 400 rows train, and all later rows of all runs count together."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.logs.bench import Bench, scored
from benchmarks.markdown import markdown_table

_TRAINING_ROWS = 400


def _flags(bench: Bench, run: Path, window: str | None) -> pd.DataFrame:
    """A row counts as flagged if its window is."""
    rows = pd.read_csv(run, sep=";", parse_dates=["datetime"])
    sensors, later = rows.drop(columns=["anomaly", "changepoint"]), rows[_TRAINING_ROWS:]
    detector = bench.train(sensors[:_TRAINING_ROWS], fpr=0.05, time="datetime", window=window, holdout=0)
    found, places = scored(detector, sensors[_TRAINING_ROWS:]), np.arange(len(later))
    if window:
        places = pd.to_datetime(found.window_start).dt.tz_localize(None).searchsorted(later.datetime, "right") - 1
    return pd.DataFrame({"truth": later.anomaly.to_numpy() == 1, "flag": found.anomaly.to_numpy()[places] == 1})


def tables(bench: Bench) -> Iterator[str]:
    runs, rows = bench.halves(list(bench.root.glob("skab/*.csv*"))), []
    for window in (None, "5s", "10s"):
        found = pd.concat([_flags(bench, run, window).assign(part=part) for part, run in runs])
        for name, each in [*found.groupby("part"), ("all", found)]:
            f1 = 2 * (each.truth & each.flag).sum() / (each.truth.sum() + each.flag.sum())
            false_alarms, missed = each.flag[~each.truth].mean(), 1 - each.flag[each.truth].mean()
            rows.append([name, window or "none", f"{f1:.3f}", f"{false_alarms:.0%}", f"{missed:.0%}"])
    yield markdown_table(["SKAB", "`data.window`", "F1", "False alarms", "Missed"], rows)
