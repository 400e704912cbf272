"""The data sets of the accuracy benchmark, in suites."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.planted import Planted
from ocad.data import Adbench, DataModule, OddBench
from ocad.data.kitsune import Kitsune
from ocad.data.nsl_kdd import NslKdd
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
DEVELOPMENT_TABLES = ("taxis.csv.gz", "lending_club.csv.gz", "credit_data.csv", "unsw_nb15.csv.gz")
HELD_OUT_TABLES = ("hmda.csv", "hypothyroid.arff", "rt_iot2022.csv.gz", "cicids2017_benign.csv.gz")
_DEVELOPMENT_KINDS = ("another_value", "factor", "category")
_HELD_OUT_KINDS = ("decimal_point", "swap")


@dataclass(frozen=True)
class DataSet:
    name: str
    suite: str
    build: Callable[..., DataModule]

    @property
    def is_matrix(self) -> bool:
        """Whether it takes the keys `known` and `unlabelled`."""
        return self.suite in (*ODDBENCH, "adbench")


def find_data_sets(root: Path) -> Iterator[DataSet]:
    """Those that are there. OddBench's tables alternate between the halves, in the order of their names."""
    for folder, halves in (("oddbench", ODDBENCH[:2]), ("oddbench_more", ODDBENCH[2:])):
        for position, name in enumerate(OddBench.tables(str(root / folder))):
            yield DataSet(name, halves[position % 2], partial(OddBench, name=name, root=root / folder))
    for name in Adbench.tables(str(root / "adbench")):
        yield DataSet(name, "adbench", partial(Adbench, name=name, root=root / "adbench"))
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


def planted_source(path: Path) -> dict[str, Any]:
    """The keys that read the normal rows of one of the tables that get errors."""
    return {"train": str(path)} | (_TABLES[path.name][1] if path.name in _TABLES else _UNLABELLED[path.name])


def _with_planted_errors(folder: Path) -> Iterator[DataSet]:
    for name in (*DEVELOPMENT_TABLES, *HELD_OUT_TABLES):
        if not (folder / name).is_file():
            continue
        table, stem = planted_source(folder / name), name.partition(".")[0]
        if name in DEVELOPMENT_TABLES:
            yield DataSet(f"{stem}_planted", "planted", partial(Planted, table, _DEVELOPMENT_KINDS))
            yield DataSet(f"{stem}_new_kinds", "planted_confirmation", partial(Planted, table, _HELD_OUT_KINDS))
        else:
            kinds = (*_DEVELOPMENT_KINDS, *_HELD_OUT_KINDS)
            yield DataSet(f"{stem}_planted", "planted_confirmation", partial(Planted, table, kinds))
