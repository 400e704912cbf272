"""The graded classifier on NSL-KDD: fitting beside the authors' recipe, and scoring beside exact neighbours."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.speed.measuring import Figure, alternate, seconds
from benchmarks.speed.training import AUTHORS_EPOCHS, stock_epoch
from ocad import Detector
from ocad.data.nsl_kdd import NslKdd
from ocad.models.catalogue import MODELS
from ocad.training import Loop, fit


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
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
    took = alternate({name: partial(seconds, partial(each.score, rows)) for name, each in detectors.items()}, repeats)
    yield Figure("rows scored a second", len(rows) / took["graded"])
    yield Figure("scoring: times as fast as exact neighbours", took["knn"] / took["graded"], at_least=5)
    yield Figure("scoring time after 53,875 rows over that after 5,000", took["graded"] / took["small"], at_most=1.25)
