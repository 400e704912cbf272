"""`ocad-score` from CSV to CSV on 2 million NSL-KDD rows, beside pandas and a plain network."""

import sys
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import torch

from benchmarks.speed.measuring import Figure, alternate, command, seconds, usage
from benchmarks.speed.training import Stock
from ocad.data.nsl_kdd import TEST, NslKdd
from ocad.scoring.scorer import BLOCK_ROWS

ROWS = 2_000_000
_WITH_PANDAS = """
import sys
import numpy as np, pandas as pd, torch
from torch import nn

source, output, width = sys.argv[1], sys.argv[2], int(sys.argv[3])
rows = pd.read_csv(source, header=None).iloc[:, :41]
numbers = rows.select_dtypes("number")
low, high = numbers.min(), numbers.max()
scaled = ((numbers - low) / (high - low).replace(0, 1)).to_numpy(np.float32)
one_hot = pd.get_dummies(rows.select_dtypes(exclude="number")).to_numpy(np.float32)
features = torch.from_numpy(np.hstack([scaled, one_hot]))
hidden = [nn.Linear(features.shape[1], width), nn.LeakyReLU(), nn.Linear(width, width), nn.LeakyReLU()]
network = nn.Sequential(*hidden, nn.Linear(width, 1))
with torch.inference_mode():
    scores = torch.cat([network(block) for block in features.split(1024)])[:, 0].numpy()
pd.DataFrame({"score": scores, "anomaly": (scores > 0).astype(int)}).to_csv(output, index_label="row")
"""


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    data, peaks, of_pandas = NslKdd(), dict[int, float](), list[float]()
    block = data.fitting[0][:BLOCK_ROWS]
    usage(command("train"), "data=nsl_kdd", "logger=none", f"output_dir={folder}/run")
    lines = (data.root / TEST).read_text().splitlines(keepends=True)
    for rows in (10, ROWS // 10, ROWS):
        with (folder / f"{rows}.csv").open("w") as file:
            file.writelines(islice(cycle(lines), rows))

    def score(rows: int) -> float:
        used = usage(
            command("score"), f"detector={folder}/run", f"input={folder}/{rows}.csv", f"output={folder}/out.csv"
        )
        peaks[rows] = max(peaks.get(rows, 0), used.megabytes)
        return used.seconds

    def with_pandas() -> float:
        used = usage(sys.executable, "-c", _WITH_PANDAS, folder / f"{ROWS}.csv", folder / "out.csv", 500)
        of_pandas.append(used.megabytes)
        return used.seconds

    @torch.inference_mode()
    def forward(module: torch.nn.Module) -> None:
        for _ in range(ROWS // BLOCK_ROWS):
            module(block)

    contenders = {
        "2,000,000 rows": lambda: score(ROWS),
        "a plain forward pass": lambda: seconds(lambda: forward(Stock(block.shape[1], 500).layers)),
        "pandas and a plain network": with_pandas,
        "200,000 rows": lambda: score(ROWS // 10),
        "10 rows": lambda: score(10),
        "import torch": lambda: usage(sys.executable, "-c", "import torch").seconds,
    }
    took = alternate(contenders, repeats)
    yield from (Figure(f"seconds: {name}", value) for name, value in took.items())
    scoring = took["2,000,000 rows"] - took["10 rows"]
    yield Figure("speed as a share of the plain pass's, start-up aside", took["a plain forward pass"] / scoring, 0.55)
    yield Figure("times as fast as pandas", took["pandas and a plain network"] / took["2,000,000 rows"], at_least=1.3)
    yield Figure("MB at the peak", peaks[ROWS], at_most=700)
    yield Figure("that peak as a share of pandas'", peaks[ROWS] / min(of_pandas), at_most=0.25)
    yield Figure("that peak over the one for 200,000 rows", peaks[ROWS] / peaks[ROWS // 10], at_most=1.2)
    yield Figure("10 rows over import torch", took["10 rows"] / took["import torch"], at_most=2)
