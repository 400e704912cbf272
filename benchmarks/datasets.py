"""The data sets of the accuracy benchmark, each in a half for choosing designs or a half for confirming them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ocad.data import NORMAL, DataModule, Labelled
from ocad.data.kitsune import Kitsune
from ocad.data.nsl_kdd import NslKdd
from ocad.data.splits import hold_out
from ocad.data.table import UserTable

DEVELOPMENT, CONFIRMATION = "development", "confirmation"
_KITSUNE_SAMPLES = {"mirai": 1391, "os_scan": 1195}
_ROWS_FOR_EACH_ATTACK = 400


@dataclass(frozen=True)
class DataSet:
    name: str
    half: str
    is_adbench: bool
    build: Callable[..., DataModule]


class Adbench(DataModule):
    """A random half of the normal rows trains. The other half and the anomalies test.

    With `hidden`, unlabelled anomalies make up that share of the training rows, as far as half of them allows. The
    other half then tests at every share, 0 included, so that the figures compare.
    """

    def __init__(self, path: Path, hidden: float | None = None, **shared: Any) -> None:
        super().__init__(**shared)
        self.path, self.hidden = path, hidden

    @cached_property
    def _parts(self) -> tuple[Labelled, Labelled]:
        with np.load(self.path) as arrays:
            rows, labels = arrays["X"], arrays["y"]
        normal, anomalies = np.flatnonzero(labels == 0), np.flatnonzero(labels == 1)
        train, test = (normal[part] for part in hold_out(len(normal), 0.5, "random", self.test_seed))
        if self.hidden is not None:
            pool, anomalies = (anomalies[part] for part in hold_out(len(anomalies), 0.5, "random", self.test_seed))
            train = np.r_[train, pool[: round(len(train) * self.hidden / (1 - self.hidden))]]
        test = np.r_[test, anomalies]
        return Labelled.of(rows[train]), Labelled.of(rows[test], np.where(labels[test], "anomaly", NORMAL))

    def read_train(self) -> Labelled:
        return self._parts[0]

    def read_test(self) -> Labelled:
        return self._parts[1]


class KddTrain(NslKdd):
    """KDDTrain+ alone: an eighth of its normal rows and up to 400 rows of each attack test."""

    @cached_property
    def _parts(self) -> tuple[Labelled, Labelled]:
        whole = super().read_train()
        attacks, generator = whole.rows.categories("attack"), np.random.default_rng(self.test_seed)
        held = np.zeros(len(whole), bool)
        for attack in sorted(set(attacks)):
            rows = generator.permutation(np.flatnonzero(attacks == attack))
            held[rows[: len(rows) // 8 if attack == NORMAL else _ROWS_FOR_EACH_ATTACK]] = True
        return whole[~held], whole[held]

    def read_train(self) -> Labelled:
        return self._parts[0]

    def read_test(self) -> Labelled:
        return self._parts[1]


def find_data_sets(root: Path, adbench: Path) -> list[DataSet]:
    """Those that are there. ADBench's tables alternate between the halves, in the order of their numbers."""
    tables = sorted(adbench.glob("*.npz"), key=lambda path: (path.stem.partition("_")[0].zfill(9), path.stem))
    found = [
        DataSet(path.stem, (DEVELOPMENT, CONFIRMATION)[position % 2], True, partial(Adbench, path))
        for position, path in enumerate(tables)
    ]
    if (root / "nsl_kdd").is_dir():
        found.append(DataSet("kddtrain", DEVELOPMENT, False, partial(KddTrain, root=str(root / "nsl_kdd"))))
        found.append(DataSet("nsl_kdd", CONFIRMATION, False, partial(NslKdd, root=str(root / "nsl_kdd"))))
    if (unsw := root / "tables/unsw_nb15.csv.gz").is_file():
        table = partial(UserTable, train=str(unsw), label="label", group="attack_cat", holdout=0.5)
        found.append(DataSet("unsw_nb15", CONFIRMATION, False, table))
    if (samples := root / "kitsune_sample").is_dir():
        for attack, rows in _KITSUNE_SAMPLES.items():
            sample = partial(Kitsune, root=str(samples), attack=attack, train_rows=rows)
            found.append(DataSet(f"{attack}_sample", CONFIRMATION, False, sample))
    return found
