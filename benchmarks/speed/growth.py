"""What ten times the rows cost, where each row brings a new value."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.speed.measuring import Figure, alternate, seconds
from ocad import AnomalyClassifier
from ocad.detector.scoring_pass import ScoringPass
from ocad.tables import ReadOptions, load_table, read_chunks
from ocad.tables.roles import find_roles
from ocad.triage.ranking import shortlist

ROWS = 2_000_000


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    generator = np.random.default_rng(0)
    rows = pd.DataFrame({"user": [f"u{n:x}q" for n in generator.permutation(ROWS)], "size": generator.random(ROWS)})
    normal = rows[["size"]][:1000] / 2  # so that half of all rows are alerts
    detector = AnomalyClassifier("theory", model_params={"width": 8}).fit(normal).detector_
    paths = {count: folder / f"{count}.csv" for count in (ROWS, ROWS // 10)}
    for count, path in paths.items():
        rows[:count].to_csv(path, index=False)

    def group(path: Path) -> None:
        chunks = read_chunks([path], ReadOptions())
        shortlist(ScoringPass(detector, by=["user"]).scored(chunks), None, is_grouped=True)

    def find_types(path: Path) -> None:
        path.touch()  # or the cache would answer
        table = load_table([path], ReadOptions())
        find_roles(table.rows(), table.names)

    for name, work in (("by=", group), ("typing a text column", find_types)):
        took = alternate({str(count): partial(seconds, partial(work, path)) for count, path in paths.items()}, repeats)
        yield Figure(f"seconds: {name}", took[str(ROWS)])
        yield Figure(f"{name}: over that for a tenth of the rows", took[str(ROWS)] / took[str(ROWS // 10)], at_most=12)
