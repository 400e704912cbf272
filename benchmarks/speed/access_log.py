"""Reading 2 million lines of an access log, beside the same rows as CSV."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.speed.measuring import Figure, alternate, usage
from ocad.tables import ReadOptions, read_chunks

LINES, _DISTINCT = 2_000_000, 100_000
_AGENTS = (
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0.0.0 Safari/537.36",
    "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "curl/8.5.0",
)
_READ = """
import sys, time
from ocad.tables import ReadOptions, find_files, read_chunks
start = time.perf_counter()
sum(map(len, read_chunks(find_files(sys.argv[1]), ReadOptions())))
print(time.perf_counter() - start)
"""


def _lines() -> str:
    generator = np.random.default_rng(0)
    times = pd.date_range("2025-03-17", periods=_DISTINCT, freq="700ms").strftime("%d/%b/%Y:%H:%M:%S")
    return "".join(
        f'198.18.{client >> 8}.{client & 255} - - [{time} +0100] "GET /shop/item/{item}?ref=home HTTP/1.1" 200 {item} '
        f'"https://example.org/shop" "{_AGENTS[client % 3]}"\n'
        for time, (client, item) in zip(times, generator.integers(60_000, size=(_DISTINCT, 2)).tolist(), strict=True)
    )


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    lines, peaks = _lines(), dict[str, float]()
    for name, count in (("all.log", LINES), ("tenth.log", LINES // 10)):
        (folder / name).write_text(lines * (count // _DISTINCT))
    chunks = read_chunks([folder / "all.log"], ReadOptions())
    pd.concat(chunk.batch.to_pandas() for chunk in chunks).to_csv(folder / "all.csv", index=False)

    def read(name: str) -> float:
        used = usage(sys.executable, "-c", _READ, folder / name)
        peaks[name] = max(peaks.get(name, 0), used.megabytes)
        return float(used.output)

    took = alternate({name: partial(read, name) for name in ("all.log", "all.csv", "tenth.log")}, repeats)
    yield Figure("lines a second", LINES / took["all.log"])
    yield Figure("as a share of that for CSV", took["all.csv"] / took["all.log"], at_least=1 / 3)
    yield Figure("peak memory, over that for a tenth of the lines", peaks["all.log"] / peaks["tenth.log"], at_most=1.2)
