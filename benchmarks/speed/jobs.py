"""What a small job costs beside its training, and whether that grows over a long sweep."""

import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import psutil
import torch

from benchmarks.speed.measuring import Figure, alternate, command, seconds, usage
from benchmarks.speed.training import Stock, plain_epoch
from ocad.data import DataModule, NslKdd, Wdbc
from ocad.runs import run
from ocad.runs.folder import RunFolder

_FEW, _MANY, _TINY_JOBS = 2, 14, 200
_QUIET = ["keep=metrics", "trainer.accelerator=cpu"]


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    yield from one_more_job(folder, repeats)
    yield from short_epochs(folder, repeats + 2)
    yield from long_sweep(folder)


def one_more_job(folder: Path, repeats: int) -> Iterator[Figure]:
    """In CPU time, with one thread as in a launcher's worker. Jobs with other seeds cannot share their encoding."""
    data, threads = NslKdd(), torch.get_num_threads()

    def plain() -> float:
        start = time.process_time()
        for _ in range(5):
            plain_epoch(data, 32)
        return (time.process_time() - start) / 5

    def sweep(key: str, jobs: int) -> float:
        keys = ["data=nsl_kdd", "model.width=32", "trainer.max_epochs=1", f"{key}=range({jobs})", *_QUIET]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        with patch.dict("os.environ", OMP_NUM_THREADS="1"):
            usage(command("train"), "-m", *keys, "logger=none", f"output_dir={tempfile.mkdtemp(dir=folder)}")
        return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)

    def one_more(key: str) -> float:
        return (sweep(key, _MANY) - sweep(key, _FEW)) / (_MANY - _FEW)

    torch.set_num_threads(1)
    plain()
    jobs = {"a job with another seed": "seed", "a job with another setting": "trainer.warmup_steps"}
    took = alternate({"a plain epoch": plain} | {name: partial(one_more, key) for name, key in jobs.items()}, repeats)
    torch.set_num_threads(threads)
    yield from (Figure(f"CPU seconds: {name}", value) for name, value in took.items())
    yield from (Figure(f"{name}, in plain epochs", took[name] / took["a plain epoch"], at_most=3) for name in jobs)


def plain_fit(data: DataModule, epochs: int) -> None:
    """Each epoch is one step and one validation, on as many rows as ocad's."""
    model, generator, normal = Stock(data.encoder.width, 500), torch.Generator(), data.fitting[0]
    optimizer, labels = model.configure_optimizers(), torch.tensor([1.0, -1.0]).repeat_interleave(len(normal))
    (validation,) = data.val_dataloader()
    for _ in range(epochs):
        optimizer.zero_grad()
        model.training_step((torch.cat([normal, torch.rand(normal.shape, generator=generator)]), labels)).backward()
        optimizer.step()
        with torch.no_grad():
            model.training_step((validation.features, validation.labels)).item()


def short_epochs(folder: Path, repeats: int) -> Iterator[Figure]:
    """The default run, with its checkpoints and its wandb record."""

    def default_run() -> RunFolder:
        run("trainer.accelerator=cpu", f"output_dir={(output := tempfile.mkdtemp(dir=folder))}")
        return RunFolder(Path(output))

    plain = partial(plain_fit, Wdbc(), default_run().metrics()["epochs"])
    took = alternate(
        {"plain": partial(seconds, plain), "ocad": lambda: default_run().metrics()["fit_seconds"]}, repeats
    )
    yield from (Figure(f"seconds to train on wdbc: {name}", value) for name, value in took.items())
    yield Figure("the default run's training over the plain loop's", took["ocad"] / took["plain"], at_most=2)


def long_sweep(folder: Path) -> Iterator[Figure]:
    """In one process, whose first few jobs still import things. The bounds leave room for the machine's noise."""
    grid = ["model.width=4,8,12,16,20", "model.depth=2,3,4,5", f"seed=range({_TINY_JOBS // 20})"]
    keys = ["-m", *grid, "trainer.max_epochs=2", *_QUIET, "logger=none", f"output_dir={folder / 'long'}"]
    ends, megabytes = [], []
    with psutil.Popen([command("train"), *keys], stdout=subprocess.PIPE, text=True) as sweep:
        for line in sweep.stdout:
            if ": finished" in line:
                ends.append(time.perf_counter())
                megabytes.append(sweep.memory_info().rss / 1e6)
        report = time.perf_counter() - ends[-1]
    if sweep.returncode or len(ends) != _TINY_JOBS:
        raise RuntimeError("The sweep failed.")
    gaps = [later - earlier for earlier, later in pairwise(ends)]
    first, last = statistics.median(gaps[10:50]), statistics.median(gaps[-40:])
    yield Figure("seconds: an early one of 200 tiny jobs", first)
    yield Figure("a late one over that", last / first, at_most=1.1)
    yield Figure("MB: after 10 of them", megabytes[9])
    yield Figure("after all over that", megabytes[-1] / megabytes[9], at_most=1.1)
    yield Figure("seconds: their report", report, at_most=10)
