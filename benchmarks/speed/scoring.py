"""`ocad-score` from CSV to CSV on 2 million NSL-KDD rows, beside the bare forward pass."""

import sys
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import torch

from benchmarks.speed.measuring import Figure, alternate, command, seconds, usage
from benchmarks.speed.training import Stock
from ocad import Detector
from ocad.data.nsl_kdd import TEST, NslKdd
from ocad.scoring.scorer import BLOCK_ROWS

ROWS = 2_000_000


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    data, peaks = NslKdd(), dict[int, float]()
    block = data.fitting[0][:BLOCK_ROWS]
    usage(command("train"), "data=nsl_kdd", "logger=none", f"output_dir={folder}/run")
    network, lines = (
        Detector.load(folder / "run").scorer.network,
        (data.root / TEST).read_text().splitlines(keepends=True),
    )
    for rows in (10, ROWS // 10, ROWS):
        with (folder / f"{rows}.csv").open("w") as file:
            file.writelines(islice(cycle(lines), rows))

    def score(rows: int) -> float:
        used = usage(
            command("score"), f"detector={folder}/run", f"input={folder}/{rows}.csv", f"output={folder}/out.csv"
        )
        peaks[rows] = max(peaks.get(rows, 0), used.megabytes)
        return used.seconds

    @torch.inference_mode()
    def forward(module: torch.nn.Module) -> None:
        for _ in range(ROWS // BLOCK_ROWS):
            module(block)

    contenders = {
        "2,000,000 rows": lambda: score(ROWS),
        "a plain forward pass": lambda: seconds(lambda: forward(Stock(block.shape[1], 500).layers)),
        "ocad's forward pass": lambda: seconds(lambda: forward(network)),
        "200,000 rows": lambda: score(ROWS // 10),
        "10 rows": lambda: score(10),
        "import torch": lambda: usage(sys.executable, "-c", "import torch").seconds,
    }
    took = alternate(contenders, repeats)
    yield from (Figure(f"seconds: {name}", value) for name, value in took.items())
    scoring = took["2,000,000 rows"] - took["10 rows"]
    yield Figure("speed as a share of the plain pass's, start-up aside", took["a plain forward pass"] / scoring, 0.55)
    yield Figure("speed as a share of ocad's own pass's", took["ocad's forward pass"] / scoring, 0.75)
    yield Figure("MB at the peak", peaks[ROWS], at_most=700)
    yield Figure("that peak over the one for 200,000 rows", peaks[ROWS] / peaks[ROWS // 10], at_most=1.2)
    yield Figure("10 rows over import torch", took["10 rows"] / took["import torch"], at_most=2)
