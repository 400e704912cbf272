"""A generated Kitsune capture with 1,000,000 training and 500,000 test rows. It needs 7 GB of disk."""

import io
import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.speed.measuring import Figure, alternate, command, usage

ROWS, _BLOCK = 1_500_000, 10_000
_TIMED = "import sys, time; {}; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
_LOAD = _TIMED.format(
    "import pandas; from ocad.data.kitsune import Kitsune",
    "data = Kitsune(root=sys.argv[1], attack='fuzzing', train_rows=int(sys.argv[2])); data.train, data.test",
)
_PANDAS = _TIMED.format("import pandas", "pandas.read_csv(sys.argv[1], header=None)")


def generate(folder: Path, rows: int) -> None:
    """The last sixth is an attack. One block of each kind repeats, since formatting takes longer than parsing."""
    folder.mkdir()
    generator, blocks = np.random.default_rng(0), []
    for spread in (1, 2):
        np.savetxt(
            text := io.BytesIO(), generator.lognormal(np.linspace(0, 20, 115), spread, (_BLOCK, 115)), delimiter=","
        )
        blocks.append(text.getvalue())
    labels = np.arange(rows) // _BLOCK >= rows // _BLOCK * 5 // 6
    with (folder / "Fuzzing_dataset.csv").open("wb") as file:
        file.writelines(blocks[int(label)] for label in labels[::_BLOCK])
    (folder / "Fuzzing_labels.csv").write_text(
        '"","x"\n' + "".join(f'"{n}",{int(x)}\n' for n, x in enumerate(labels, 1))
    )


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    peaks: dict[str, float] = {}

    def python(name: str, code: str, *arguments: object) -> float:
        used = usage(sys.executable, "-c", code, *arguments)
        peaks[name] = max(peaks.get(name, 0), used.megabytes)
        return float(used.output)

    def load(rows: int, first: bool) -> float:
        if first:
            shutil.rmtree(folder / "cache", ignore_errors=True)
        return python("load", _LOAD, folder / str(rows), rows * 2 // 3)

    def train(rows: int) -> float:
        data = ["data=kitsune", f"data.root={folder}/{rows}", "data.attack=fuzzing", f"data.train_rows={rows * 2 // 3}"]
        used = usage(command("train"), *data, "trainer.max_epochs=1", "overwrite=true", f"output_dir={folder}/run")
        peaks["train"] = max(peaks.get("train", 0), used.megabytes)
        return used.seconds

    for rows in (ROWS // 10, ROWS):
        generate(folder / str(rows), rows)
    contenders = {
        "first load of a tenth": partial(load, ROWS // 10, True),
        "an epoch and scoring of a tenth": partial(train, ROWS // 10),
        "pandas.read_csv": partial(python, "pandas", _PANDAS, folder / f"{ROWS}/Fuzzing_dataset.csv"),
        "first load": partial(load, ROWS, True),
        "second load": partial(load, ROWS, False),
        "an epoch and scoring": partial(train, ROWS),
    }
    with patch.dict(os.environ, OCAD_CACHE=str(folder / "cache")):
        took = alternate(contenders, repeats)
    yield from (Figure(f"seconds: {name}", value) for name, value in took.items())
    yield Figure("first load over pandas", took["first load"] / took["pandas.read_csv"], at_most=1.25)
    yield Figure("second load over the first", took["second load"] / took["first load"], at_most=0.02)
    yield Figure("MB: pandas", peaks["pandas"])
    yield Figure("MB: loading, imports included", peaks["load"], at_most=1000)
    yield Figure("MB: training and scoring", peaks["train"], at_most=2500)
    for name in ("first load", "an epoch and scoring"):
        yield Figure(f"{name} over that of a tenth", took[name] / took[f"{name} of a tenth"], at_most=12.5)
