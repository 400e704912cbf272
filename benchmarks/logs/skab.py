"""SKAB as on its leaderboard: each run's first 400 rows train, and all later rows of all runs count together."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.logs.bench import FPR, Bench, scored
from benchmarks.markdown import markdown_table

_TRAINING_ROWS = 400


def _flags(bench: Bench, run: Path, window: str | None) -> pd.DataFrame:
    """A row counts as flagged if its window is. `flag` is with `adapt=false`, and `notice` by default."""
    rows = pd.read_csv(run, sep=";", parse_dates=["datetime"])
    sensors, later = rows.drop(columns=["anomaly", "changepoint"]), rows[_TRAINING_ROWS:]
    detector = bench.train(sensors[:_TRAINING_ROWS], fpr=0.05, time="datetime", window=window, holdout=0)
    fixed, places = scored(detector, sensors[_TRAINING_ROWS:], adapt=False), np.arange(len(later))
    if window:
        places = pd.to_datetime(fixed.window_start).dt.tz_localize(None).searchsorted(later.datetime, "right") - 1
    notices = scored(detector.with_fpr(FPR), sensors[_TRAINING_ROWS:]).urgency.to_numpy()[places] > 0
    flags = fixed.anomaly.to_numpy()[places] == 1
    return pd.DataFrame({"truth": later.anomaly.to_numpy() == 1, "flag": flags, "notice": notices, "run": run.name})


def tables(bench: Bench) -> Iterator[str]:
    runs, rows = bench.halves(list(bench.root.glob("skab/*.csv*"))), []
    for window in (None, "5s", "10s"):
        found = pd.concat([_flags(bench, run, window).assign(part=part) for part, run in runs])
        for name, each in [*found.groupby("part"), ("all", found)]:
            f1 = 2 * (each.truth & each.flag).sum() / (each.truth.sum() + each.flag.sum())
            false_alarms, missed = each.flag[~each.truth].mean(), 1 - each.flag[each.truth].mean()
            noticed = each[each.truth].groupby("run").notice.any()
            figures = [f"{f1:.3f}", f"{false_alarms:.0%}", f"{missed:.0%}", f"{noticed.sum()} of {len(noticed)}"]
            rows.append([name, window or "none", *figures])
    yield markdown_table(["SKAB", "`data.window`", "F1", "False alarms", "Missed", "Faults with a notice"], rows)
