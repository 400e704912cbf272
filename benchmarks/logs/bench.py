"""What all parts of this benchmark share."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from ocad import Detector
from ocad.data import UserTable
from ocad.models import GradedClassifier
from ocad.tables import ReadOptions, find_files, load_table
from ocad.training import fit

FPR = 0.01
HOST = "id.orig_h"
DEVELOPMENT, HELD_OUT = "development", "held out"


@dataclass(frozen=True)
class Bench:
    root: Path
    parts: tuple[str, ...] = (DEVELOPMENT, HELD_OUT)
    """Work on the development cases alone. Both have had a say in today's design."""
    seed: int = 0
    pieces: dict[str, float] = field(default_factory=dict)

    def train(self, rows: Any, fpr: float = FPR, **keys: Any) -> Detector:
        """`rows` are files or a DataFrame, and `keys` are those of `data=table`."""
        with TemporaryDirectory() as folder:
            if isinstance(rows, pd.DataFrame):
                rows.to_csv(Path(folder, "train.csv"), index=False)
                rows = Path(folder, "train.csv")
            data = UserTable(train=rows, seed=self.seed, **keys)
            return fit(GradedClassifier(pieces=self.pieces), data, fpr=fpr).detector

    def halves(self, cases: list[Path]) -> list[tuple[str, Path]]:
        """Every second case is held out."""
        named = [(HELD_OUT if position % 2 else DEVELOPMENT, case) for position, case in enumerate(sorted(cases))]
        return [(part, case) for part, case in named if part in self.parts]


def scored(detector: Detector, rows: Any, **keys: Any) -> pd.DataFrame:
    """What `ocad-score` writes for files or a DataFrame."""
    with TemporaryDirectory() as folder:
        if isinstance(rows, pd.DataFrame):
            rows.to_csv(Path(folder, "later.csv"), index=False)
            rows = Path(folder, "later.csv")
        return pd.concat(detector.score_file(rows, **keys), ignore_index=True)


def read_records(files: Any) -> pd.DataFrame:
    return load_table(find_files(files), ReadOptions()).rows().whole().batch.to_pandas()


def zeek_records(files: Any) -> pd.DataFrame:
    """In the order of time."""
    return read_records(files).astype({"ts": float}).sort_values("ts", ignore_index=True)
