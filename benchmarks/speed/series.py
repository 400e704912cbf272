"""`ocad-score` on generated series, beside the latest release, and with ten times the rows or entities."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.release import unpack_release
from benchmarks.speed.measuring import Figure, alternate, command, usage

_ROWS, _TRAINING_ROWS, _ENTITIES, _WIDE = 1_000_000, 20_000, 1000, 20
_RELEASED = "from ocad.cli.{} import main\nmain()\n"


def _write(path: Path, rows: int, entities: int = 1, columns: int = 1, first: int = 0) -> Path:
    """Each entity has a row every five minutes, with a daily course."""
    steps = first + np.arange(rows) // entities
    values = 5 * np.sin(steps / 288 * 2 * np.pi)[:, None] + np.random.default_rng(first).normal(50, 1, (rows, columns))
    table = pd.DataFrame(values.round(3)).add_prefix("sensor").assign(time=1_700_000_000 + 300 * steps)
    table.assign(tag=[f"tag{row % entities}" for row in range(rows)]).to_csv(path, index=False)
    return path


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    commands = {"today": lambda name: [command(name)]}
    if unpack_release(folder / "release"):
        for name in ("train", "score"):
            (folder / f"release/{name}.py").write_text(_RELEASED.format(name))
        commands["released"] = lambda name: [sys.executable, str(folder / f"release/{name}.py")]

    def score(version: str, run: str, rows: Path) -> float:
        keys = [f"detector={folder}/{version}-{run}", f"input={rows}", f"output={folder}/out.csv"]
        return usage(*commands[version]("score"), *keys).seconds

    for run, columns, rows in (("one column", 1, _ROWS), (f"{_WIDE} columns", _WIDE, _ROWS // 5)):
        training = _write(folder / "train.csv", _TRAINING_ROWS, columns=columns)
        later = _write(folder / "later.csv", rows, columns=columns, first=_TRAINING_ROWS)
        keys = ["data=table", "model=graded", "fpr=0.01", f"data.train={training}", "data.time=time", "data.entity=tag"]
        for version, started in commands.items():
            usage(*started("train"), *keys, "logger=none", f"output_dir={folder}/{version}-{columns}")
        took = alternate({version: partial(score, version, str(columns), later) for version in commands}, repeats)
        yield Figure(f"seconds: {rows:,} rows of {run}", took["today"])
        if "released" in took:
            yield Figure("over the release's", took["today"] / took["released"], at_most=1)

    sizes = {
        "few": (10, 1),
        "tenth": (_ROWS // 10, _ENTITIES),
        "rows": (_ROWS, _ENTITIES),
        "crowd": (_ROWS, 10 * _ENTITIES),
    }
    files = {name: _write(folder / f"{name}.csv", *size, first=_TRAINING_ROWS) for name, size in sizes.items()}
    took = alternate({name: partial(score, "today", "1", path) for name, path in files.items()}, repeats)
    yield Figure("seconds: 10 rows", took["few"])
    tenth, whole, crowd = (took[name] - took["few"] for name in ("tenth", "rows", "crowd"))
    yield Figure("ten times the rows, start-up aside", whole / tenth, at_most=12)
    yield Figure("ten times the entities", crowd / whole, at_most=12)
