"""Real series of online services, and a simulated water network: ocad beside simple peers and an earlier release."""

import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import StandardScaler

from benchmarks.logs.bench import DEVELOPMENT, FPR, HELD_OUT, Bench, scored
from benchmarks.markdown import markdown_table
from benchmarks.release import CHECKOUT, RELEASE, unpack_release

_TRAINING_SHARE, _SERVER_TRAINING_ROWS = 0.4, 8640
_NEAR = 30  # rows from an incident, within which an alert is no false alarm
_MANY_ALARMS = 4 * FPR
_MEDIAN_ROWS, _LAGS, _KEPT_VARIANCE = 24, 8, 0.95


@dataclass(frozen=True)
class Case:
    collection: str
    name: str
    part: str
    training: pd.DataFrame
    later: pd.DataFrame
    """Both have the column `time`, and numbers."""
    labels: np.ndarray
    """Of the later rows."""


Method = Callable[[Case], pd.DataFrame]
"""It gives the columns `score` and `anomaly` for the later rows."""


def cases(bench: Bench) -> Iterator[Case]:
    """Every third series of a collection is held out, and so is BATADAL's last file."""
    folder, found = bench.root / "series", []
    for collection in ("cloud", "web", "servers"):
        for position, path in enumerate(sorted((folder / collection).glob("*.csv.gz"))):
            rows = pd.read_csv(path)
            labels, part = rows.pop("label"), HELD_OUT if position % 3 == 2 else DEVELOPMENT
            first = _SERVER_TRAINING_ROWS if collection == "servers" else int(_TRAINING_SHARE * len(rows))
            found.append(Case(collection, path.name, part, rows[:first], rows[first:], labels[first:].to_numpy() == 1))
    year, _ = _batadal(folder / "batadal/dataset03.csv.gz")
    for part, name in ((DEVELOPMENT, "dataset04.csv.gz"), (HELD_OUT, "test_dataset.csv.gz")):
        later, labels = _batadal(folder / "batadal" / name)
        found.append(Case("BATADAL, equal decimals", name, part, year.round(2), later, labels))
        found.append(Case("BATADAL as published", name, part, year, later, labels))
    return (case for case in found if case.part in bench.parts)


def _batadal(path: Path) -> tuple[pd.DataFrame, np.ndarray]:
    rows = pd.read_csv(path, skipinitialspace=True)
    labels, times = rows.pop("ATT_FLAG"), pd.to_datetime(rows.pop("DATETIME"), format="%d/%m/%y %H")
    return rows.assign(time=times.astype(str)), labels.to_numpy() == 1


def by_ocad(bench: Bench, case: Case) -> pd.DataFrame:
    return scored(bench.train(case.training, time="time"), case.later)


def rolling_median(case: Case) -> pd.DataFrame:
    """The distance from the median of the last rows, in each column's usual distances."""
    values = _values(case)
    distances = (values - values.rolling(_MEDIAN_ROWS, min_periods=1).median().shift()).abs().fillna(0)
    usual = distances[: len(case.training)].mean()
    return _with_running_threshold((distances / usual.where(usual > 0, 1)).max(axis=1), case)


def principal_components(case: Case) -> pd.DataFrame:
    """What the main components of the training rows leave unexplained. A single column is taken with its last rows."""
    values = _values(case)
    if values.shape[1] == 1:
        values = pd.concat([values.shift(lag) for lag in range(_LAGS)], axis=1).bfill()
    first = len(case.training)
    rows = StandardScaler().fit(values.to_numpy()[:first]).transform(values.to_numpy())
    with np.errstate(invalid="ignore"):  # a series may be constant in training
        full = PCA().fit(rows[:first])
    count = min(int(np.searchsorted(full.explained_variance_ratio_.cumsum(), _KEPT_VARIANCE)) + 1, rows.shape[1] - 1)
    return _with_running_threshold(pd.Series(np.square(full.transform(rows)[:, count:]).sum(axis=1)), case)


def _values(case: Case) -> pd.DataFrame:
    return pd.concat([case.training, case.later], ignore_index=True).drop(columns="time").ffill().bfill()


def _with_running_threshold(scores: pd.Series, case: Case) -> pd.DataFrame:
    """A quantile of the trailing scores, over half the length of training."""
    first = len(case.training)
    thresholds = scores.rolling(first // 2).quantile(1 - FPR, interpolation="higher").shift()
    return pd.DataFrame({"score": scores, "anomaly": scores > thresholds})[first:]


def incidents(labels: np.ndarray) -> list[slice]:
    edges = np.flatnonzero(np.diff(labels, prepend=False, append=False))
    return [slice(first, end) for first, end in edges.reshape(-1, 2)]


def figures(case: Case, found: pd.DataFrame) -> dict[str, Any]:
    flags, labels = found.anomaly.to_numpy() == 1, case.labels
    is_near = pd.Series(labels).rolling(2 * _NEAR + 1, center=True, min_periods=1).max().to_numpy() > 0
    return {
        "collection": case.collection,
        "name": case.name,
        "part": case.part,
        "precision": average_precision_score(labels, found.score) if labels.any() else np.nan,
        "false_alarms": flags[~is_near].mean() if not is_near.all() else np.nan,
        "incidents": len(incidents(labels)),
        "alerted": sum(flags[incident].any() for incident in incidents(labels)),
    }


def _measured(bench: Bench, method: Method) -> pd.DataFrame:
    return pd.DataFrame([figures(case, method(case)) for case in cases(bench)])


def _of_release(bench: Bench) -> pd.DataFrame | None:
    """This module runs in a process of its own, with the release's code."""
    with TemporaryDirectory() as folder:
        if not unpack_release(Path(folder)):
            return None
        command = [sys.executable, "-m", __name__, str(bench.root.resolve()), str(bench.seed), *bench.parts]
        subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(CHECKOUT)}, check=True)
        return pd.read_csv(Path(folder, "figures.csv"))


def _summary(measured: pd.DataFrame) -> list[str]:
    return [
        f"{measured.precision.mean():.3f}",
        f"{measured.false_alarms.mean():.1%}",
        f"{(measured.false_alarms > _MANY_ALARMS).sum()} of {len(measured)}",
        f"{measured.alerted.sum()} of {measured.incidents.sum()}",
    ]


def tables(bench: Bench) -> Iterator[str]:
    methods: dict[str, Method] = {
        "ocad": partial(by_ocad, bench),
        "Rolling median": rolling_median,
        "PCA": principal_components,
    }
    found = {name: _measured(bench, method) for name, method in methods.items()}
    if (earlier := _of_release(bench)) is not None:
        found[f"ocad at {RELEASE}"] = earlier
    everything, rows = pd.concat(found, names=["method"]), []
    for collection, measured in everything.groupby("collection", sort=False):
        for part, some in [*measured.groupby("part"), ("all", measured)]:
            rows += [[collection, part, name, *_summary(each)] for name, each in some.groupby("method", sort=False)]
    header = ["Average precision", "False alarms", f"Series over {_MANY_ALARMS:.0%}", "Incidents with an alert"]
    yield markdown_table(["Series", "Part", "Method", *header], rows)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    asked = Bench(Path(sys.argv[1]), tuple(sys.argv[3:]), int(sys.argv[2]))
    _measured(asked, partial(by_ocad, asked)).to_csv("figures.csv", index=False)
