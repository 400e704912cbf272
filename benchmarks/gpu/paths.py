"""What NSL-KDD does not reach, on generated rows: reasons, wrong cells, wide tables, series and known anomalies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks.gpu.agreement import SCORES_APART, apart
from benchmarks.gpu.bench import Bench
from benchmarks.speed.measuring import Figure
from benchmarks.speed.wide import related, with_raised_cells
from ocad import AnomalyClassifier, Detector

_ROWS, _NEW_ROWS = 1500, 300
_ALIKE = 0.98
"""Of the reasons and the listed cells. A near tie may fall either way."""


@dataclass(frozen=True)
class Case:
    model: str
    columns: int = 20
    with_more: Callable[[pd.DataFrame], pd.DataFrame] = lambda rows: rows
    data: dict[str, Any] = field(default_factory=dict)
    has_known: bool = False


def _with_time(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(time=pd.date_range("2025-03-03", periods=len(rows), freq="min"))


def _with_hosts(rows: pd.DataFrame) -> pd.DataFrame:
    return _with_time(rows).assign(host=[f"host{row % 3}" for row in range(len(rows))])


def _with_places(rows: pd.DataFrame) -> pd.DataFrame:
    """A district fixes its town, but for a few rows."""
    districts = np.random.default_rng(0).integers(40, size=len(rows))
    towns = np.where(np.arange(len(rows)) % 100 == 99, districts + 8, districts) % 40 // 4
    return rows.assign(district=[f"d{each}" for each in districts], town=[f"t{each}" for each in towns])


CASES = {
    "theory": Case("theory"),
    "graded with known anomalies": Case("graded", has_known=True),
    "graded on 300 columns": Case("graded", columns=300),
    "a series": Case("graded", with_more=_with_time, data={"time": "time"}),
    "a log": Case("graded", with_more=_with_hosts, data={"time": "time", "entity": "host", "window": "6m"}),
    "cells": Case("cells", with_more=_with_places),
}


def measure(bench: Bench) -> Iterator[Figure]:
    for name, case in CASES.items():
        rows = related(_ROWS + _NEW_ROWS, case.columns)
        raised = with_raised_cells(rows[_ROWS:], 1)[0]
        normal, new = (case.with_more(pd.concat([rows[:_ROWS], raised]))[part] for part in np.s_[:_ROWS, _ROWS:])
        loop = {"accelerator": bench.device, "max_epochs": bench.epochs}
        estimator = AnomalyClassifier(case.model, data_params=case.data, trainer_params=loop)
        detector = estimator.fit(normal, anomalies=new[:20] if case.has_known else None).detector_
        for figure in _compared(detector.to(bench.device), detector.to("cpu"), new, case.model == "cells"):
            yield Figure(f"{name}: {figure.name}", figure.value, figure.at_least, figure.at_most)


def _compared(there: Detector, here: Detector, rows: pd.DataFrame, lists_cells: bool) -> Iterator[Figure]:
    with _asking_for_tf32():
        found = there.explain(rows, 1)
    expected = here.explain(rows, 1)
    alerts, of = expected.anomaly == 1, partial(pd.DataFrame.filter, items=["reason_1", "normal_1"])
    yield Figure("scores differ by", apart(found.score.to_numpy(), expected.score.to_numpy()), at_most=SCORES_APART)
    yield Figure("share of the CPU's reasons", (of(found) == of(expected))[alerts].all(axis=1).mean(), _ALIKE)
    if lists_cells:
        lists = (each.cells(rows)[["row", "column", "expected"]] for each in (there, here))
        ours, theirs = (set(each.itertuples(index=False)) for each in lists)
        yield Figure("share of the CPU's wrong cells", len(ours & theirs) / max(len(ours | theirs), 1), _ALIKE)


@contextmanager
def _asking_for_tf32() -> Iterator[None]:
    """As many programs do. Scores must not follow."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
