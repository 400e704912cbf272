"""The graded classifier: fitting beside LUNAR and the authors' recipe, and scoring beside exact neighbours."""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.datasets import find_data_sets
from benchmarks.peers import lunar
from benchmarks.speed.measuring import Figure, alternate, seconds
from benchmarks.speed.training import AUTHORS_EPOCHS, stock_epoch
from ocad import AnomalyClassifier, Detector
from ocad.data.nsl_kdd import NslKdd
from ocad.models.catalogue import MODELS
from ocad.training import Loop, fit


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    yield from on_nsl_kdd(repeats)
    yield from beside_lunar(NslKdd().root.parent)
    yield from beside_cells(repeats)


def beside_cells(repeats: int) -> Iterator[Figure]:
    for columns in (12, 60):
        rows = np.random.default_rng(0).normal(size=(5000, columns))
        fits = {name: partial(seconds, partial(AnomalyClassifier(name).fit, rows)) for name in ("cells", "graded")}
        took = alternate(fits, repeats)
        ratio = took["cells"] / took["graded"]
        yield Figure(f"cells' fit time over graded's, on 5,000 rows of {columns} columns", ratio, at_most=2)


def beside_lunar(root: Path) -> Iterator[Figure]:
    """They take turns on every eighteenth of OddBench's tables."""
    ours, theirs = [], []
    for data_set in [each for each in find_data_sets(root) if each.suite in ("development", "confirmation")][::18]:
        data = data_set.build()
        rows = data.encoder.encode_rows(data.train.rows).features.double().numpy()
        ours.append(seconds(partial(fit, MODELS["graded"](), data, Loop(accelerator="cpu"))))
        theirs.append(seconds(partial(lunar, rows, 0)))
    if ours:
        yield Figure("median seconds to fit an OddBench table", statistics.median(ours))
        yield Figure("that over LUNAR's", statistics.median(ours) / statistics.median(theirs), at_most=1 / 3)


def on_nsl_kdd(repeats: int) -> Iterator[Figure]:
    detectors: dict[str, Detector] = {}

    def fit_seconds(label: str, name: str, max_rows: int | None = None) -> float:
        data = NslKdd(max_rows=max_rows)
        _ = data.train
        fitted = fit(MODELS[name](), data, Loop(accelerator="cpu"))
        detectors[label] = fitted.detector
        return fitted.detector.origin.fit_seconds or 0

    data = NslKdd()
    took = alternate(
        {"fit": partial(fit_seconds, "graded", "graded"), "stock": partial(stock_epoch, data, 500)}, repeats
    )
    yield Figure("seconds to fit", took["fit"])
    yield Figure("fit time over that of 8 stock epochs", took["fit"] / (AUTHORS_EPOCHS * took["stock"]), at_most=2)
    fit_seconds("knn", "knn")
    fit_seconds("small", "graded", max_rows=5000)
    rows = data.test.rows.whole().batch.to_pandas()
    scorings = {name: partial(seconds, partial(each.score, rows)) for name, each in detectors.items()}
    took = alternate(scorings, repeats + 2)
    yield Figure("rows scored a second", len(rows) / took["graded"])
    yield Figure("scoring: times as fast as exact neighbours", took["knn"] / took["graded"], at_least=12)
    yield Figure("scoring time after 53,875 rows over that after 5,000", took["graded"] / took["small"], at_most=1.25)
