"""On NSL-KDD, whether 20 trials of TPE find better settings than 20 random ones, and than the defaults.

Each winner is trained again with seeds that its search never saw. The same command goes on where it stopped.
"""

import argparse
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
from joblib import cpu_count

from benchmarks.markdown import markdown_table
from ocad.evaluation.summary import Summary
from ocad.runs.folder import read_runs

ROOT = Path(__file__).parents[1]
NEW_SEEDS = "seed=1,2,3"


def train(folder: Path, *keys: str) -> str:
    """With one thread and one job at a time, so that the figures do not depend on the number of cores."""
    command = [sys.executable, str(ROOT / "train.py"), "-m", *keys, "logger=none", f"output_dir='{folder}'"]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(command, env=one_thread, stdout=subprocess.PIPE, text=True, check=True).stdout


def confirmed(folder: Path, *keys: str) -> list[str]:
    train(folder, *keys, NEW_SEEDS)
    (setting,) = Summary.of(read_runs([folder])).settings
    return [str(setting.spread("dev_aupr")), str(setting.spread("aupr"))]


def search(output: Path, sampler: str, seed: int) -> list[str]:
    folder = output / f"{sampler}-{seed}"
    printed = train(folder / "trials", "experiment=search", f"search.sampler={sampler}", f"search.seed={seed}")
    trials = pd.read_csv(folder / "trials/trials.csv")
    best = trials.loc[trials["dev_aupr"].idxmax()]
    found = ", ".join(str(best[key]) for key in ("model.width", "model.depth", "model.loss", "data.anomaly_ratio"))
    _, *keys = shlex.split(printed.splitlines()[-1])
    return [f"{sampler}, seed {seed}", found, f"{best['dev_aupr']:.3f}", *confirmed(folder / "best", *keys)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="searches with each sampler")
    parser.add_argument("--output", type=Path, default=Path("outputs/search"))
    arguments = parser.parse_args()
    with ThreadPoolExecutor(cpu_count()) as pool:
        searches = {
            (sampler, seed): pool.submit(search, arguments.output, sampler, seed)
            for seed in range(arguments.repeats)
            for sampler in ("tpe", "random")
        }
    rows = [["defaults", "", "", *confirmed(arguments.output / "defaults", "data=nsl_kdd")]]
    rows += [searches[key].result() for key in sorted(searches)]
    header = ["search", "width, depth, loss, n'/n", "its dev AUPR", "new seeds: dev AUPR", "test AUPR"]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
