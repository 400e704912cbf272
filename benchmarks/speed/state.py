"""What `state=` costs a watch that works through a backlog."""

import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.speed.measuring import Figure, alternate, command, usage
from benchmarks.speed.windows import write_hour
from ocad import AnomalyClassifier

_ROWS, _HOURS = 250_000, 40


def _rows(folder: Path) -> None:
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(_ROWS, 10)).round(4)).add_prefix("x")
    AnomalyClassifier().fit(rows[:5000]).detector_.save(folder / "rows")
    rows.to_csv(folder / "rows.log", index=False)


def _windows(folder: Path) -> None:
    for hour in range(100, 148):
        write_hour(folder / f"train.{hour}.txt", hour, 5000, 10)
    keys = ["data=table", "data.entity=id.orig_h", "data.window=5m", "model=graded", "logger=none"]
    usage(command("train"), *keys, f"data.train={folder}/train.*.txt", f"output_dir={folder}/windows")
    with (folder / "windows.log").open("wb") as log:
        for hour in range(_HOURS):
            write_hour(folder / "hour.txt", hour)
            log.writelines((folder / "hour.txt").read_bytes().splitlines(keepends=True)[3 if hour else 0 :])


def _catching_up(folder: Path, kind: str, has_state: bool, share: float) -> float:
    """Seconds from the first line of output until it is this `share` of the size that scoring the file gives."""
    output, state = folder / "out.csv", folder / "state"
    output.write_bytes(b"")
    state.unlink(missing_ok=True)
    keys = [f"detector={folder / kind}", f"input={folder / kind}.log", f"output={output}", "follow=true"]
    size = share * (folder / f"{kind}.csv").stat().st_size
    arguments = [command("score"), *keys, f"state={state if has_state else 'none'}"]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        times = []
        for least in (1, size):
            while output.stat().st_size < least:
                if process.poll() is not None:
                    raise RuntimeError("ocad-score has ended")
                time.sleep(0.01)
            times.append(time.perf_counter())
        process.terminate()
    return times[1] - times[0]


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    for kind, prepare in (("rows", _rows), ("windows", _windows)):
        prepare(folder)
        keys = [f"detector={folder / kind}", f"input={folder / kind}.log", f"output={folder / kind}.csv"]
        usage(command("score"), *keys, f"state={folder / kind}.state")
        runs = {name: partial(_catching_up, folder, kind, name == "with", 0.95) for name in ("with", "without")}
        took = alternate(runs, 2 * repeats + 1)
        yield from (Figure(f"{kind}: seconds {name} state", value) for name, value in took.items())
        yield Figure(f"{kind}: speed with state, as a share of that without", took["without"] / took["with"], 0.9)
