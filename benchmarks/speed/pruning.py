"""`experiment=search` on NSL-KDD, with pruning and without."""

import statistics
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.speed.measuring import Figure, command, usage

SEEDS_DEVIATION = 0.002
"""Of a winner's `dev_aupr`, as `make search` measures it. Noise is twice that."""


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    """Each round has another `search.seed`, since that decides how long the trials are."""

    def search(seed: int, prune: bool) -> tuple[float, float]:
        output = folder / f"{seed}-{prune}"
        keys = ["experiment=search", f"search.seed={seed}", f"search.prune={prune}", "trainer.accelerator=cpu"]
        used = usage(command("train"), *keys, "keep=metrics", "logger=none", f"output_dir={output}")
        return used.seconds, pd.read_csv(output / "trials.csv")["best_so_far"].max()

    rounds = [(*search(seed, prune=False), *search(seed, prune=True)) for seed in range(repeats)]
    full_seconds, full_best, seconds, best = map(statistics.median, zip(*rounds, strict=True))
    yield Figure("seconds: 20 trials in full", full_seconds)
    yield Figure("with pruning, as a share of that", seconds / full_seconds, at_most=0.6)
    yield Figure("the best dev_aupr in full", full_best)
    yield Figure("with pruning, it is lower by", full_best - best, at_most=2 * SEEDS_DEVIATION)
