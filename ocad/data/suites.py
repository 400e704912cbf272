"""Suites of many labelled tables, each a file of NumPy arrays."""

import zipfile
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ocad.data.base.downloads import data_folder, download
from ocad.data.base.labelled import NORMAL, Labelled
from ocad.data.base.module import DataModule
from ocad.data.base.splits import hold_out
from ocad.errors import InputError, listing, suggestion
from ocad.settings import FractionOrZero, Natural, PathName, SettingError, checked

ADBENCH_URL = (
    "https://raw.githubusercontent.com/Minqi824/ADBench/f7fed68dea6901fe9a81ed51b251b1d2456790cd"
    "/adbench/datasets/Classical"
)
ODDBENCH_URL = (
    "https://raw.githubusercontent.com/psorus/Outformer/6d616c7dc737ee1cd24f18cdc0a4989ba1f3c049/benchmarks/oddbench"
)
KNOWN = "known"
_MOST_TRAINING_ROWS, _MOST_TEST_ROWS = 5_000, 20_000

Arrays = Mapping[str, np.ndarray]


class Suite(DataModule):
    """One table of a suite.

    Args:
        name: The table, as its file is named.
        root: The folder with the files.
        download: Whether to fetch the table from `url` if it is missing or damaged.
        known: How many anomalies, at most half, move from the test rows to the training rows as the group `known`.
            They measure `dev_aupr`, or are trained on with `seen`.
        unlabelled: The share of anomalies to hide among the training rows, which are then the test rows too.
    """

    folder: ClassVar[str]
    arrays: ClassVar[tuple[str, ...]]

    @checked
    def __init__(
        self,
        *,
        name: str,
        url: str,
        root: PathName | None = None,
        download: bool = False,
        known: Natural = 0,
        unlabelled: FractionOrZero = 0.0,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        if known and unlabelled:
            raise SettingError("known", " and data.unlabelled are two protocols. Choose one.")
        self.table, self.root = name.removesuffix(".npz"), data_folder(root, self.folder)
        self.download, self.url, self.known, self.unlabelled = download, url, known, unlabelled

    def divide(self, arrays: Arrays, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Normal rows to train on, normal rows to test on, and anomalies."""
        raise NotImplementedError

    @classmethod
    def checksums(cls) -> dict[str, str]:
        """The SHA-256 of each table that can be downloaded."""
        lines = (Path(__file__).parent / "checksums" / f"{cls.folder}.txt").read_text().splitlines()
        return {name.removesuffix(".npz"): checksum for checksum, name in map(str.split, lines)}

    @classmethod
    def tables(cls, root: str | None = None, download: bool = False) -> list[str]:
        """The names of those that are present, or can be downloaded."""
        present = {path.stem for path in data_folder(root, cls.folder).glob("*.npz")}
        return sorted(present.union(cls.checksums() if download else ()))

    def fetch(self) -> Path:
        path, checksums = self.root / f"{self.table}.npz", self.checksums()
        if self.download and self.table in checksums:
            download(self.url, {path.name: checksums[self.table]}, self.root)
        if path.is_file():
            return path
        if self.table in checksums:
            advice = "Add data.download=true, or put it there."
        else:
            near = suggestion(self.table, self.tables(str(self.root), download=True))
            advice = f"ocad has no checksum to download it by, so put it there yourself. {near}"
        raise InputError(f"There is no {path}.\n{advice}\ndata.root or OCAD_DATA names another folder.")

    def read_train(self) -> Labelled:
        return self._parts[0]

    def read_test(self) -> Labelled:
        return self._parts[1]

    @cached_property
    def _parts(self) -> tuple[Labelled, Labelled]:
        generator = np.random.default_rng(self.test_seed)
        train, normal, anomalies = self.divide(self._load(), generator)
        anomalies = generator.permutation(anomalies)
        if self.unlabelled:
            ratio = self.unlabelled / (1 - self.unlabelled)
            normal = generator.permutation(train)[: min(_MOST_TRAINING_ROWS, round(len(anomalies) / ratio))]
            anomalies = anomalies[: round(len(normal) * ratio)]
            if not len(anomalies):
                raise InputError(
                    f"data.unlabelled={self.unlabelled} is less than one of {len(normal):,} rows. Raise it."
                )
            return Labelled.of(np.r_[normal, anomalies]), _labelled(normal, anomalies, "anomaly")
        known, anomalies = np.split(anomalies, [min(self.known, len(anomalies) // 2)])
        return _labelled(train, known, KNOWN), _labelled(normal, anomalies, "anomaly")

    def _load(self) -> Arrays:
        path = self.fetch()
        try:
            with np.load(path) as stored:
                return {name: stored[name] for name in self.arrays}
        except (KeyError, ValueError, EOFError, zipfile.BadZipFile):
            raise InputError(
                f"{path} is damaged, or lacks the arrays {listing(self.arrays)}.\ndata.download=true fetches it again."
            ) from None


def _labelled(normal: np.ndarray, anomalies: np.ndarray, group: str) -> Labelled:
    return Labelled.of(np.r_[normal, anomalies].astype(float), [NORMAL] * len(normal) + [group] * len(anomalies))


class Adbench(Suite):
    """Han, Hu, Huang, Jiang and Zhao: "ADBench: Anomaly Detection Benchmark" (2022).

    A random half of the normal rows trains. The other half and the anomalies test.
    """

    folder, arrays = "adbench", ("X", "y")

    def __init__(self, *, name: str = "6_cardio", url: str = ADBENCH_URL, **shared: Any) -> None:
        super().__init__(name=name, url=url, **shared)

    def divide(self, arrays: Arrays, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, is_anomaly = arrays["X"], arrays["y"] == 1
        normal = rows[~is_anomaly]
        train, test = hold_out(len(normal), 0.5, "random", self.test_seed)
        return normal[train], normal[test], rows[is_anomaly]


class OddBench(Suite):
    """Part of the MacrOData benchmarks. Its own split is cut to a random 5,000 rows to train on and 20,000 to test."""

    folder, arrays = "oddbench", ("train", "test", "test_labels")

    def __init__(self, *, name: str = "AbandonedMineLand", url: str = ODDBENCH_URL, **shared: Any) -> None:
        super().__init__(name=name, url=url, **shared)

    def divide(self, arrays: Arrays, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        chosen = generator.permutation(len(arrays["test"]))[:_MOST_TEST_ROWS]
        test, is_anomaly = arrays["test"][chosen], arrays["test_labels"][chosen] == 1
        return generator.permutation(arrays["train"])[:_MOST_TRAINING_ROWS], test[~is_anomaly], test[is_anomaly]
