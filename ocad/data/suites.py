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
from ocad.settings import FractionOrZero, PathName, SettingError, checked

_ADBENCH = (
    "https://raw.githubusercontent.com/Minqi824/ADBench/3dac8221081e190f157d78e93bfa8867f90d0965/adbench/datasets"
)
_MACRODATA = "https://raw.githubusercontent.com/psorus/Outformer/99aebce03692d1a21a4e9ccaac097fe2cc73eceb/benchmarks"
_MOST_TRAINING_ROWS, _MOST_TEST_ROWS = 5_000, 20_000

Arrays = Mapping[str, np.ndarray]


class Suite(DataModule):
    """One table of a suite.

    Args:
        name: The table, as its file is named.
        root: The folder with the files.
        download: Whether to fetch the table from `url` if it is missing or damaged.
        unlabelled: The share of anomalies to hide among the training rows, which are then the test rows too.
    """

    folder: ClassVar[str]
    arrays: ClassVar[tuple[str, ...]]
    files: ClassVar[str] = "*.npz"

    @checked
    def __init__(
        self,
        *,
        name: str,
        url: str,
        root: PathName | None = None,
        download: bool = False,
        unlabelled: FractionOrZero = 0.0,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        if self.known and unlabelled:
            raise SettingError("known", " and data.unlabelled are two protocols. Choose one.")
        self.table, self.root = name.removesuffix(".npz"), data_folder(root, self.folder)
        self.download, self.url, self.unlabelled = download, url, unlabelled

    def divide(self, arrays: Arrays, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Normal rows to train on, normal rows to test on, and anomalies."""
        raise NotImplementedError

    @classmethod
    def checksums(cls) -> dict[str, str]:
        """Of each table that can be downloaded: its SHA-256, or where we never had the file, its ID in git."""
        lines = (Path(__file__).parent / "checksums" / f"{cls.folder}.txt").read_text().splitlines()
        return {name.removesuffix(".npz"): checksum for checksum, name in (line.split(maxsplit=1) for line in lines)}

    @classmethod
    def tables(cls, root: str | None = None, download: bool = False) -> list[str]:
        """The names of those that are present, or can be downloaded."""
        folder = data_folder(root, cls.folder)
        present = {path.relative_to(folder).as_posix().removesuffix(".npz") for path in folder.glob(cls.files)}
        return sorted(present.union(cls.checksums() if download else ()))

    def fetch(self) -> Path:
        path, checksums = self.root / f"{self.table}.npz", self.checksums()
        if self.download and self.table in checksums:
            download(self.url, {f"{self.table}.npz": checksums[self.table]}, self.root)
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
            normal = generator.permutation(train)[: self._cut(_MOST_TRAINING_ROWS)][: round(len(anomalies) / ratio)]
            anomalies = anomalies[: round(len(normal) * ratio)]
            if not len(anomalies):
                raise InputError(
                    f"data.unlabelled={self.unlabelled} is less than one of {len(normal):,} rows. Raise it."
                )
            return Labelled.of(np.r_[normal, anomalies]), _labelled(normal, anomalies)
        # Here they can join the training rows, which are one matrix with the test rows.
        known, anomalies = np.split(anomalies, [min(self.known or 0, len(anomalies) // 2)])
        return _labelled(train, known), _labelled(normal, anomalies)

    def _cut(self, most: int) -> int | None:
        return None if self.protocol == "published" else most

    def _load(self) -> Arrays:
        path = self.fetch()
        try:
            with np.load(path) as stored:
                return {name: stored[name] for name in self.arrays}
        except (KeyError, ValueError, EOFError, zipfile.BadZipFile):
            raise InputError(
                f"{path} is damaged, or lacks the arrays {listing(self.arrays)}.\ndata.download=true fetches it again."
            ) from None


def _labelled(normal: np.ndarray, anomalies: np.ndarray) -> Labelled:
    return Labelled.of(np.r_[normal, anomalies].astype(float), [NORMAL] * len(normal) + ["anomaly"] * len(anomalies))


class Adbench(Suite):
    """Han, Hu, Huang, Jiang and Zhao: "ADBench: Anomaly Detection Benchmark" (2022).

    A random half of the normal rows trains. The other half and the anomalies test.
    """

    folder, arrays = "adbench", ("X", "y")

    def __init__(self, *, name: str = "6_cardio", url: str = f"{_ADBENCH}/Classical", **shared: Any) -> None:
        super().__init__(name=name, url=url, **shared)

    def divide(self, arrays: Arrays, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, is_anomaly = arrays["X"], arrays["y"] == 1
        normal = rows[~is_anomaly]
        train, test = hold_out(len(normal), 0.5, "random", self.test_seed)
        return normal[train], normal[test], rows[is_anomaly]


class AdbenchVectors(Adbench):
    """ADBench's embeddings of images and texts. A table's name starts with the folder of its encoder."""

    folder, files = "adbench_vectors", "*/*.npz"

    def __init__(self, *, name: str = "CV_by_ResNet18/MVTec-AD_bottle", url: str = _ADBENCH, **shared: Any) -> None:
        super().__init__(name=name, url=url, **shared)


class OddBench(Suite):
    """Part of the MacrOData benchmarks. Its own split is cut to a random 5,000 rows to train on and 20,000 to test.

    The published protocol cuts nothing.
    """

    folder, arrays = "oddbench", ("train", "test", "test_labels")

    def __init__(self, *, name: str = "AbandonedMineLand", url: str = f"{_MACRODATA}/oddbench", **shared: Any) -> None:
        super().__init__(name=name, url=url, **shared)

    def divide(self, arrays: Arrays, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        chosen = generator.permutation(len(arrays["test"]))[: self._cut(_MOST_TEST_ROWS)]
        test, is_anomaly = arrays["test"][chosen], arrays["test_labels"][chosen] == 1
        train = generator.permutation(arrays["train"])[: self._cut(_MOST_TRAINING_ROWS)]
        return train, test[~is_anomaly], test[is_anomaly]


class OvrBench(OddBench):
    """MacrOData's tables for classification, with one class as normal and the rest as anomalies. It is split alike."""

    folder = "ovrbench"

    def __init__(
        self, *, name: str = "Amazon_employee_access", url: str = f"{_MACRODATA}/ovrbench", **shared: Any
    ) -> None:
        super().__init__(name=name, url=url, **shared)
