"""The Kitsune Network Attack Dataset of Mirsky, Doitshman, Elovici and Shabtai (NDSS 2018)."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ocad.data.base.downloads import data_folder
from ocad.data.base.labelled import NORMAL, Labelled
from ocad.data.base.module import DataModule
from ocad.data.base.prepared import TrainingSet
from ocad.errors import InputError, listing
from ocad.features.packets import PacketFeatures
from ocad.features.stage import Stage
from ocad.packets.columns import FEATURES
from ocad.settings import Count, PathName, checked, choose
from ocad.tables import Chunk, ReadOptions, load_table
from ocad.tables.names import loosely

PREFIXES = {
    "mirai": "Mirai",
    "os_scan": "OS_Scan",
    "fuzzing": "Fuzzing",
    "ssdp_flood": "SSDP_Flood",
    "syn_dos": "SYN_DoS",
    "arp_mitm": "ARP_MitM",
    "active_wiretap": "Active_Wiretap",
    "ssl_renegotiation": "SSL_Renegotiation",
    "video_injection": "Video_Injection",
}
_OPTIONS = ReadOptions(separator=",", numeric=lambda header: header.names, section="data.")


class Kitsune(DataModule):
    """The first `train_rows` packets of one capture train, and the rest test.

    Args:
        root: A folder that holds the capture's two files, in Kaggle's layout or UCI's, plain or gzipped.
        train_rows: By default 1,000,000 as in the papers, and for the shorter Mirai 55,000 as in Kitsune's demo.
    """

    is_stream = True
    may_hold_copies = False

    @checked
    def __init__(
        self, *, root: PathName | None = None, attack: str = "mirai", train_rows: Count | None = None, **shared: Any
    ) -> None:
        super().__init__(**shared)
        self.root, self.attack, self.prefix = data_folder(root, "kitsune"), attack, choose("attack", attack, PREFIXES)
        self.train_rows = train_rows or (55_000 if attack == "mirai" else 1_000_000)

    def read_training_set(self, stage: Stage | None) -> TrainingSet:
        return super().read_training_set(stage or PacketFeatures("published"))

    def read_train(self) -> Labelled:
        return self._capture[: self.train_rows]

    def read_test(self) -> Labelled:
        return self._capture[self.train_rows :]

    def remarks(self) -> list[str]:
        attacks = np.flatnonzero(self.train.is_anomaly)
        if not len(attacks):
            return []
        fate = "train as seen anomalies" if self.seen else "are left out of training"
        if self.known:
            fate = "give the known anomalies"
        return [
            f"{len(attacks):,} attack rows lie in the training prefix, the first at row {attacks[0]:,}. They {fate}."
        ]

    @cached_property
    def _capture(self) -> Labelled:
        features_path, labels_path = self._find("dataset"), self._find("labels")
        labels = load_table([labels_path], _OPTIONS, prepare=_label, variant="kitsune labels", always_cache=True)
        is_attack = np.concatenate([chunk.numbers("label") for chunk in labels.rows().chunks()]).astype(int)
        features = load_table(
            [features_path], _OPTIONS, numeric=FEATURES, prepare=_features, variant="kitsune", always_cache=True
        )
        if len(features) != len(labels):
            raise InputError(
                f"{features_path} has {len(features):,} rows, but {labels_path} has {len(labels):,} labels.\n"
                "One of them is cut off, or a copy has lost or gained a header. Fetch both again."
            )
        if self.train_rows >= len(features):
            raise InputError(
                f"data.train_rows={self.train_rows} leaves nothing to test: {features_path} has {len(features):,} rows."
            )
        return Labelled(features.rows(), np.array([NORMAL, self.attack], object)[is_attack])

    def _find(self, kind: Literal["dataset", "labels"]) -> Path:
        """Layouts differ in case, spaces and folders, and unzipping often adds a folder named like the file."""
        names = [loosely(f"{self.prefix}{kind}{suffix}") for suffix in ("csv", "csvgz")]
        nearby = [path for depth in range(1, 5) for path in sorted(self.root.glob("/".join("*" * depth)))]
        for name in names:
            found = [path for path in nearby if loosely(path.name) == name and path.is_file() and path.name[0] != "."]
            if len({path.stat().st_size for path in found}) > 1:
                raise InputError(f"There are different copies: {listing(found, most=2)}. Narrow data.root to one.")
            if found:
                return found[0]
        raise InputError(
            f"Kitsune's {self.attack} capture is missing: there is no {self.prefix}_{kind}.csv under {self.root}.\n"
            "Get the Kitsune Network Attack Dataset from the UCI repository (data set 516) or from Kaggle.\n"
            f"Put {self.prefix}_dataset.csv and {self.prefix}_labels.csv, plain or gzipped, there or set data.root."
        )


def _features(chunk: Chunk) -> Chunk:
    names = chunk.names
    if len(names) == len(FEATURES) + 1:  # Mirai starts each row with its number
        numbers = chunk.numbers(names[0])
        if (np.diff(numbers) > 0).all() and (numbers % 1 == 0).all():
            names = names[1:]
    if len(names) != len(FEATURES):
        raise InputError(f"{chunk.source} has {len(names)} columns, where Kitsune has 115, after a row number at most.")
    chunk = replace(chunk.renamed(dict(zip(FEATURES, names, strict=True))), has_header=True)
    chunk.require_filled("Kitsune")
    return chunk


def _label(chunk: Chunk) -> Chunk:
    """Bare labels, or a header and a row number before each."""
    if len(chunk.names) > 2:
        raise InputError(f"{chunk.source} has {len(chunk.names)} columns, where a label file has one or two.")
    chunk = replace(chunk.renamed({"label": chunk.names[-1]}), has_header=True)
    for row in np.flatnonzero(~np.isin(chunk.numbers("label"), (0, 1)))[:1]:
        raise InputError(f"{chunk.place(row)} has a label other than 0 or 1. Is the file cut off?")
    return chunk
