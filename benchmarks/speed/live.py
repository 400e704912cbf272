"""How soon a watch writes a row's score while it keeps a state or also a page, and whether its memory stays flat.

A page holds the latest rows, so memory may grow until it is full. The rows that fill it are not measured.
"""

import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.speed.measuring import Figure, command, seconds
from ocad import AnomalyClassifier
from ocad.scoring.calibration import DEFAULT_FPR
from ocad.triage.casebook import LATEST_ALERTS, LATEST_ROWS

_BURSTS, _BURST_ROWS = 30, 5000
_FULL_PAGE = min(LATEST_ROWS, round(LATEST_ALERTS / DEFAULT_FPR))  # rows


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(_BURST_ROWS, 10))).add_prefix("x")
    AnomalyClassifier().fit(rows).detector_.save(folder / "detector")
    for case, more in (("state", []), ("state and page", [f"report={folder}/page.html"])):
        for figure in _watched(folder, rows, repeats, [f"state={folder}/{case}", *more]):
            yield replace(figure, name=f"{case}: {figure.name}")


def _watched(folder: Path, rows: pd.DataFrame, repeats: int, more: list[str]) -> Iterator[Figure]:
    generator = np.random.default_rng(0)
    header, *lines = rows.to_csv(index=False).splitlines(keepends=True)
    (log := folder / "live.csv").write_text(header)
    keys = [f"detector={folder}/detector", f"input={log}", "follow=true", *more]
    with subprocess.Popen([command("score"), *keys], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:

        def add_and_await(new: list[str], answers: int) -> None:
            with log.open("a") as file:
                file.writelines(new)
            for _ in range(answers):
                if not (process.stdout and process.stdout.readline()):
                    raise RuntimeError("ocad-score has ended")

        delays, of_bursts, megabytes = [], [], []
        try:
            add_and_await(lines[:1], 2)
            for _ in range(2 * _FULL_PAGE // _BURST_ROWS):
                add_and_await(lines, len(lines))
            for _ in range(_BURSTS * repeats):
                of_bursts.append(seconds(lambda: add_and_await(lines, len(lines))))
                time.sleep(generator.random() / 3)
                delays.append(seconds(lambda: add_and_await(lines[:1], 1)))
                megabytes.append(psutil.Process(process.pid).memory_info().rss / 1e6)
        finally:
            process.terminate()
    third = len(megabytes) // 3
    yield Figure("median seconds from a row to its score", statistics.median(delays))
    yield Figure("the longest, alone or in a burst", max(*delays, *of_bursts), at_most=2)
    yield Figure(
        "memory in the last third over the first", max(megabytes[-third:]) / max(megabytes[:third]), at_most=1.1
    )
