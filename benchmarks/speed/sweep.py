"""A 12-job NSL-KDD sweep with `launcher=local`, beside 12 separate commands."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

import psutil

from benchmarks.speed.measuring import Figure, alternate, command, usage

_SEEDS, _WIDTHS = range(6), (119, 500)


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    train = [command("train"), "data=nsl_kdd", "trainer.accelerator=cpu"]
    peaks: dict[int, float] = {}  # the largest worker's megabytes, by the number of finished jobs

    def separately() -> float:
        jobs = ([f"seed={seed}", f"model.width={width}"] for seed, width in product(_SEEDS, _WIDTHS))
        return sum(usage(*train, *job, f"output_dir={tempfile.mkdtemp(dir=folder)}").seconds for job in jobs)

    def swept() -> float:
        output, start = Path(tempfile.mkdtemp(dir=folder)), time.perf_counter()
        lists = [f"{key}={','.join(map(str, values))}" for key, values in (("seed", _SEEDS), ("model.width", _WIDTHS))]
        with psutil.Popen(
            [*train, *lists, "launcher=local", f"output_dir={output}"], stdout=subprocess.DEVNULL
        ) as sweep:
            while sweep.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    done = len(list(output.glob("*/metrics.json")))
                    sizes = [worker.memory_info().rss / 1e6 for worker in sweep.children()]
                    peaks[done] = max([peaks.get(done, 0), *sizes])
                time.sleep(0.25)
        if sweep.returncode:
            raise RuntimeError("The sweep failed.")
        return time.perf_counter() - start

    took = alternate({"12 commands": separately, "the sweep": swept}, repeats)
    yield from (Figure(f"seconds: {name}", value) for name, value in took.items())
    yield Figure("the sweep's time over the commands'", took["the sweep"] / took["12 commands"], at_most=0.5)
    early, late = (max(size for done, size in peaks.items() if (done < 6) == first) for first in (True, False))
    yield Figure("MB: a worker's peak in the first six jobs", early)
    yield Figure("its peak in the last six over that", late / early, at_most=1.1)
