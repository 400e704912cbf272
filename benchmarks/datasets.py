"""The data sets of the accuracy benchmark, in suites, and the three ways in which a user may come to them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.planted import Planted
from ocad.data import NORMAL, DataModule, Labelled
from ocad.data.kitsune import Kitsune
from ocad.data.nsl_kdd import NslKdd
from ocad.data.splits import hold_out
from ocad.data.table import UserTable

SUITES = {
    "development": "OddBench, development half",
    "confirmation": "OddBench, confirmation half",
    "more_development": "Further OddBench tables, development half",
    "more_confirmation": "Further OddBench tables, confirmation half",
    "adbench": "ADBench",
    "mixed": "Tables of mixed types",
    "network": "Network traffic",
    "planted": "Planted errors, development",
    "planted_confirmation": "Planted errors, held-out tables and kinds",
}
ODDBENCH = ("development", "confirmation", "more_development", "more_confirmation")
PLANTED = ("planted", "planted_confirmation")
DEVELOPMENT = ("development", "more_development", "adbench", "mixed", "network", "planted")
KNOWN = "known"
_MOST_TRAINING_ROWS, _MOST_TEST_ROWS = 5_000, 20_000
_KITSUNE_SAMPLES = {"mirai": 1391, "os_scan": 1195}
_TABLES: dict[str, tuple[str, dict[str, Any]]] = {
    "unsw_nb15.csv.gz": ("network", {"label": "label", "group": "attack_cat"}),
    "rt_iot2022.csv.gz": ("mixed", {"label": "Attack_type", "normal": ["Thing_Speak", "MQTT_Publish", "Wipro_bulb"]}),
    "lending_club.csv.gz": ("mixed", {"label": "Class", "normal": "good"}),
    "hmda.csv": ("mixed", {"label": "deny", "normal": "no"}),
    "credit_data.csv": ("mixed", {"label": "Status", "normal": "good"}),
    "hypothyroid.arff": ("mixed", {"label": "Class", "normal": "negative"}),
}
_UNLABELLED: dict[str, dict[str, Any]] = {"taxis.csv.gz": {}, "cicids2017_benign.csv.gz": {"drop": ["Label"]}}
_DEVELOPMENT_TABLES = ("taxis.csv.gz", "lending_club.csv.gz", "credit_data.csv", "unsw_nb15.csv.gz")
_HELD_OUT_TABLES = ("hmda.csv", "hypothyroid.arff", "rt_iot2022.csv.gz", "cicids2017_benign.csv.gz")
_DEVELOPMENT_KINDS = ("another_value", "factor", "category")
_HELD_OUT_KINDS = ("decimal_point", "swap")


@dataclass(frozen=True)
class DataSet:
    name: str
    suite: str
    build: Callable[..., DataModule]

    @property
    def is_matrix(self) -> bool:
        """Whether it takes the keys of `Matrices`."""
        return self.suite in (*ODDBENCH, "adbench")


class Matrices(DataModule):
    """A table of numbers in an `.npz` file.

    Args:
        known: How many anomalies leave the test rows, at most half of them.
        unlabelled: The share of anomalies to mix into the training rows, which are then the test rows too.
        seen: With `known` in it, the anomalies that left are trained on.
    """

    def __init__(self, path: Path, known: int = 0, unlabelled: float = 0.0, **shared: Any) -> None:
        super().__init__(**shared)
        self.path, self.known, self.unlabelled = path, known, unlabelled

    def divide(self, arrays: Any, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Normal rows to train on, normal rows to test on, and anomalies."""
        raise NotImplementedError

    @cached_property
    def _parts(self) -> tuple[Labelled, Labelled]:
        generator = np.random.default_rng(self.test_seed)
        with np.load(self.path) as arrays:
            train, normal, anomalies = self.divide(arrays, generator)
        anomalies = generator.permutation(anomalies)
        if self.unlabelled:
            ratio = self.unlabelled / (1 - self.unlabelled)
            normal = generator.permutation(train)[: min(_MOST_TRAINING_ROWS, round(len(anomalies) / ratio))]
            anomalies = anomalies[: round(len(normal) * ratio)]
            return Labelled.of(np.r_[normal, anomalies]), _labelled(normal, anomalies, "anomaly")
        known, anomalies = np.split(anomalies, [min(self.known, len(anomalies) // 2)])
        return _labelled(train, known if self.seen else known[:0], KNOWN), _labelled(normal, anomalies, "anomaly")

    def read_train(self) -> Labelled:
        return self._parts[0]

    def read_test(self) -> Labelled:
        return self._parts[1]


def _labelled(normal: np.ndarray, anomalies: np.ndarray, group: str) -> Labelled:
    return Labelled.of(np.r_[normal, anomalies].astype(float), [NORMAL] * len(normal) + [group] * len(anomalies))


class Adbench(Matrices):
    """A random half of the normal rows trains. The other half and the anomalies test."""

    def divide(self, arrays: Any, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, is_anomaly = arrays["X"], arrays["y"] == 1
        normal = rows[~is_anomaly]
        train, test = hold_out(len(normal), 0.5, "random", self.test_seed)
        return normal[train], normal[test], rows[is_anomaly]


class OddBench(Matrices):
    """Its own split, cut to a random 5,000 rows to train on and 20,000 to test on."""

    def divide(self, arrays: Any, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        chosen = generator.permutation(len(arrays["test"]))[:_MOST_TEST_ROWS]
        test, is_anomaly = arrays["test"][chosen], arrays["test_labels"][chosen] == 1
        return generator.permutation(arrays["train"])[:_MOST_TRAINING_ROWS], test[~is_anomaly], test[is_anomaly]


def find_data_sets(root: Path) -> Iterator[DataSet]:
    """Those that are there. OddBench's tables alternate between the halves, in the order of their names."""
    for folder, halves in (("oddbench", ODDBENCH[:2]), ("oddbench_more", ODDBENCH[2:])):
        for position, path in enumerate(sorted((root / folder).glob("*.npz"))):
            yield DataSet(path.stem, halves[position % 2], partial(OddBench, path))
    for path in sorted((root / "adbench").glob("*.npz")):
        yield DataSet(path.stem, "adbench", partial(Adbench, path))
    for name, (suite, keys) in _TABLES.items():
        if (path := root / "tables" / name).is_file():
            yield DataSet(name.partition(".")[0], suite, partial(UserTable, train=str(path), holdout=0.5, **keys))
    if (root / "nsl_kdd").is_dir():
        yield DataSet("nsl_kdd", "network", partial(NslKdd, root=str(root / "nsl_kdd")))
    if (samples := root / "kitsune_sample").is_dir():
        for attack, rows in _KITSUNE_SAMPLES.items():
            sample = partial(Kitsune, root=str(samples), attack=attack, train_rows=rows)
            yield DataSet(f"{attack}_sample", "network", sample)
    yield from _with_planted_errors(root / "tables")


def _with_planted_errors(folder: Path) -> Iterator[DataSet]:
    for name in (*_DEVELOPMENT_TABLES, *_HELD_OUT_TABLES):
        if not (folder / name).is_file():
            continue
        table, stem = {"train": str(folder / name)}, name.partition(".")[0]
        table |= _TABLES[name][1] if name in _TABLES else _UNLABELLED[name]
        if name in _DEVELOPMENT_TABLES:
            yield DataSet(f"{stem}_planted", "planted", partial(Planted, table, _DEVELOPMENT_KINDS))
            yield DataSet(f"{stem}_new_kinds", "planted_confirmation", partial(Planted, table, _HELD_OUT_KINDS))
        else:
            kinds = (*_DEVELOPMENT_KINDS, *_HELD_OUT_KINDS)
            yield DataSet(f"{stem}_planted", "planted_confirmation", partial(Planted, table, kinds))
