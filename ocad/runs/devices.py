"""Share one machine's GPUs or cores among the jobs of a sweep."""

import platform
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from joblib import cpu_count  # those that an affinity mask or a container's quota leaves to this process

from ocad.errors import InputError


def visible_gpus(accelerator: str) -> int:
    """torch counts only those that CUDA_VISIBLE_DEVICES lists."""
    import torch

    return 0 if accelerator in ("cpu", "mps") else torch.cuda.device_count()


def parallel_jobs(jobs: int | None, jobs_per_gpu: int, accelerator: str) -> int:
    for key, value in (("jobs", 1 if jobs is None else jobs), ("jobs_per_gpu", jobs_per_gpu)):
        if type(value) is not int or value < 1:
            raise InputError(f"launcher.{key}={value}: give a whole number from 1.")
    return jobs or visible_gpus(accelerator) * jobs_per_gpu or cpu_count()


def share_cores(workers: int) -> None:
    import pyarrow
    import torch

    threads = max(1, cpu_count() // workers) if workers > 0 else 1
    torch.set_num_threads(threads)
    pyarrow.set_cpu_count(threads)


def claim_gpu(folder: Path, gpus: int) -> tuple[int, BaseFileLock]:
    """A GPU with the fewest jobs, which is ours while the lock is held. A killed job's lock frees itself."""
    folder.mkdir(parents=True, exist_ok=True)
    for slot in count():
        lock = FileLock(folder / f"{platform.node()}-{slot}.lock")
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
    return slot % gpus, lock


worker_gpu = cache(claim_gpu)
"""A worker keeps its GPU from job to job, since each GPU that a process touches costs it a CUDA context."""
