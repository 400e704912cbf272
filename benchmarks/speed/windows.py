"""`ocad-score` with windows on 5 million lines of a generated Zeek log, beside reading them."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.speed.measuring import Figure, alternate, command, usage

LINES = 5_000_000
_HOSTS, _LINES_AN_HOUR = 200, 100_000  # which makes about 40 records in a window, as a busy workstation has
_COUNTS = ("orig_bytes", "resp_bytes", "missed_bytes", "orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes")
_TYPES = "time string addr port addr port enum string interval string string".split() + ["count"] * len(_COUNTS)
_READ = """
import sys, time
from ocad.tables import ReadOptions, find_files, read_chunks
from ocad.tables.types import Asked, typed
start = time.perf_counter()
chunks = read_chunks(find_files(sys.argv[1]), ReadOptions())
if sys.argv[2] == "typed":
    typed(chunks, "", Asked(numeric=["ts"]), lambda batch: None)
else:
    for _ in chunks:
        pass
print(time.perf_counter() - start)
"""


def write_hour(path: Path, hour: int, lines: int = _LINES_AN_HOUR, hosts: int = _HOSTS) -> None:
    """A connection is logged when it ends, so the lines are out of order and spill into the next file."""
    generator = np.random.default_rng(hour)

    def pick(*choices: object) -> np.ndarray:
        return generator.choice(np.array(choices), lines)

    duration = generator.exponential(20, lines).round(6)
    columns = {
        "ts": (1_700_000_000 + 3600 * (hour + np.sort(generator.random(lines))) - duration).round(6),
        "uid": [f"C{number:017x}" for number in generator.integers(1 << 62, size=lines)],
        "id.orig_h": pick(*(f"10.0.{number >> 8}.{number & 255}" for number in range(hosts))),
        "id.orig_p": generator.integers(49_152, 65_536, lines),
        "id.resp_h": pick(*(f"198.18.{number >> 8}.{number & 255}" for number in range(3000))),
        "id.resp_p": pick(443, 443, 443, 80, 53, 123),
        "proto": pick("tcp", "tcp", "udp"),
        "service": pick("ssl", "http", "dns", "-"),
        "duration": duration,
        "conn_state": pick("SF", "SF", "S1", "OTH", "RSTO"),
        "history": pick("ShADadFf", "ShADadfF", "Dd", "ShADad", "S"),
    } | {name: generator.lognormal(5, 2, lines).astype(int) for name in _COUNTS}
    with path.open("w") as file:
        file.write(
            "\n".join(["#separator \\x09", "\t".join(["#fields", *columns]), "\t".join(["#types", *_TYPES]), ""])
        )
        pd.DataFrame(columns).to_csv(file, sep="\t", header=False, index=False)


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    hours, peaks = LINES // _LINES_AN_HOUR, dict[str, float]()
    for hour in range(hours):
        write_hour(folder / f"{'tenth' if hour < hours // 10 else 'rest'}.{hour}.log", hour)
    for hour in range(hours // 10):
        write_hour(folder / f"crowd.{hour}.txt", hour, hosts=10 * _HOSTS)
    write_hour(folder / "few.txt", 0, lines=10)
    keys = ["data=table", "data.entity=id.orig_h", "data.window=5m", "model=graded", "logger=none"]
    for hour in range(100, 148):  # two days, or there would be no counts over the day to keep
        write_hour(folder / f"train.{hour}.txt", hour, _LINES_AN_HOUR // 20, _HOSTS // 20)
    usage(command("train"), *keys, f"data.train={folder}/train.*.txt", f"output_dir={folder}/run")

    def score(files: str) -> float:
        used = usage(command("score"), f"detector={folder}/run", f"input={files}", f"output={folder}/out.csv")
        peaks[files] = max(peaks.get(files, 0), used.megabytes)
        return used.seconds

    everything, tenth = f"[{folder}/tenth.*.log,{folder}/rest.*.log]", f"{folder}/tenth.*.log"
    contenders = {
        "5,000,000 lines": lambda: score(everything),
        "reading them": lambda: float(usage(sys.executable, "-c", _READ, f"{folder}/*.log", "typed").output),
        "only splitting them into cells": lambda: float(
            usage(sys.executable, "-c", _READ, f"{folder}/*.log", "").output
        ),
        "500,000 lines": lambda: score(tenth),
        "500,000 lines of ten times the hosts": lambda: score(f"{folder}/crowd.*.txt"),
        "10 lines": lambda: score(f"{folder}/few.txt"),
    }
    took = alternate(contenders, repeats)
    yield from (Figure(f"seconds: {name}", value) for name, value in took.items())
    work, for_a_tenth = (took[name] - took["10 lines"] for name in ("5,000,000 lines", "500,000 lines"))
    yield Figure("windows and scores, over reading, start-up aside", work / took["reading them"], at_most=3)
    yield Figure("over that for a tenth of the lines", work / for_a_tenth, at_most=12)
    crowd = took["500,000 lines of ten times the hosts"] - took["10 lines"]
    yield Figure("ten times the hosts, over that tenth", crowd / for_a_tenth, at_most=12)
    yield Figure("MB at the peak", peaks[everything], at_most=1000)
