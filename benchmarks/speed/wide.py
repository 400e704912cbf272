"""Wide tables: what an alert's reasons cost beside its score, and how a fit grows with the columns."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.speed.measuring import Figure, alternate, command, seconds, usage
from ocad import AnomalyClassifier

_ROWS, _REASONS = 2000, 3


def related(rows: int, columns: int, seed: int = 1) -> pd.DataFrame:
    """Each column is a mix of a tenth as many factors, with some noise."""
    mix, generator = np.random.default_rng(0).normal(size=(columns // 10, columns)), np.random.default_rng(seed)
    values = generator.normal(size=(rows, len(mix))) @ mix / len(mix) ** 0.5
    return pd.DataFrame(values + 0.3 * generator.normal(size=values.shape)).add_prefix("x")


def with_raised_cells(rows: pd.DataFrame, count: int = _REASONS) -> tuple[pd.DataFrame, np.ndarray]:
    """So many in each row are raised by 6 deviations. It also gives their columns' names."""
    planted = np.random.default_rng(0).random(rows.shape).argsort(axis=1)[:, :count]
    raised = np.zeros(rows.shape)
    np.put_along_axis(raised, planted, 6, axis=1)
    return rows + raised, rows.columns.to_numpy()[planted]


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    for model in ("graded", "cells"):
        yield from reasons(model, 3 * repeats)
    yield from fits(repeats)
    yield from memory_for_reasons(folder)
    yield from wide_series(folder)


def reasons(model: str, repeats: int) -> Iterator[Figure]:
    detector = AnomalyClassifier(model).fit(related(5000, 100)).detector_
    alerts, planted = with_raised_cells(related(_ROWS, 100, seed=2))
    named = detector.explain(alerts, _REASONS).filter(regex="^reason_").fillna("").to_numpy()
    work = {"scores": partial(detector.score, alerts), "reasons": partial(detector.explain, alerts, _REASONS)}
    took = alternate({name: partial(seconds, each) for name, each in work.items()}, repeats)
    ratio = took["reasons"] / took["scores"]
    yield Figure(f"{model}: seconds to score and explain 2,000 alerts of 100 columns", took["reasons"])
    yield Figure(f"{model}: that over their scores alone", ratio, at_most=5)
    yield Figure(f"{model}: share of the planted columns named", (named[:, None] == planted[..., None]).any(2).mean())


def fits(repeats: int) -> Iterator[Figure]:
    tables = {f"{columns:,}": related(_ROWS, columns) for columns in (100, 1000)}
    work = {name: partial(AnomalyClassifier().fit, rows) for name, rows in tables.items()}
    took = alternate({name: partial(seconds, each) for name, each in work.items()}, repeats)
    yield from (Figure(f"seconds to fit 2,000 rows of {name} columns", value) for name, value in took.items())
    yield Figure("the wide fit over the narrow one", took["1,000"] / took["100"], at_most=5)


def memory_for_reasons(folder: Path) -> Iterator[Figure]:
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(1200, 1000))).add_prefix("x")
    AnomalyClassifier(trainer_params={"max_epochs": 1}).fit(rows[:1000]).detector_.save(folder / "wide")
    (rows[1000:] * 2).to_parquet(folder / "odd.parquet")
    keys = f"detector={folder}/wide", f"input={folder}/odd.parquet", f"output={folder}/out.csv", "explain=3"
    yield Figure("MB to explain 200 alerts of 1,000 columns", usage(command("score"), *keys).megabytes, at_most=1000)


def wide_series(folder: Path) -> Iterator[Figure]:
    rows = related(1000, 3000).assign(time=pd.date_range("2025-03-03", periods=1000, freq="min"))
    rows.to_parquet(folder / "series.parquet")
    keys = "data=table", f"data.train={folder}/series.parquet", "data.time=time", "logger=none"
    used = usage(command("train"), *keys, f"output_dir={folder}/series")
    yield Figure("seconds to train on a series of 1,000 rows and 3,000 columns", used.seconds)
    yield Figure("MB for that", used.megabytes)
