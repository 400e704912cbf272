"""Share one machine's GPUs among the jobs of all of a user's sweeps."""

import os
import tempfile
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any

import psutil
from filelock import Timeout
from joblib import cpu_count  # those that an affinity mask or a container's quota leaves to this process
from omegaconf import ListConfig

from ocad.errors import InputError
from ocad.locks import file_lock


def gpu_pool(accelerator: str, devices: Any) -> list[int]:
    """The GPUs over which a sweep spreads its jobs. `devices=1` asks for one for each job, whichever it is."""
    from ocad.gpus import usable_gpus  # torch comes with it

    if accelerator in ("cpu", "mps") or not usable_gpus():
        return []
    if isinstance(devices, list | ListConfig):
        return list(devices)
    return list(range(devices if isinstance(devices, int) and devices > 1 else usable_gpus()))


def parallel_jobs(jobs: int | None, jobs_per_gpu: int, accelerator: str, devices: Any = 1) -> int:
    for key, value in (("jobs", 1 if jobs is None else jobs), ("jobs_per_gpu", jobs_per_gpu)):
        if type(value) is not int or value < 1:
            raise InputError(f"launcher.{key}={value}: give a whole number from 1.")
    return jobs or len(gpu_pool(accelerator, devices)) * jobs_per_gpu or cpu_count()


class GpuClaim:
    """A process keeps its GPU from job to job, since each GPU that it touches costs it a CUDA context."""

    def __init__(self) -> None:
        self._gpu: int | None = None
        self._held = ExitStack()

    def take(self, pool: list[int], job_number: int) -> int:
        """The GPU of the pool that has the fewest jobs. Where locks are refused, jobs take turns by their numbers."""
        if self._gpu is None or self._gpu not in pool:
            self.release()
            self._gpu = self._lock_a_place(pool)
        if self._gpu is None:
            self._gpu = pool[job_number % len(pool)]
        return self._gpu

    def release(self) -> None:
        self._held.close()
        self._gpu = None

    def _lock_a_place(self, pool: list[int]) -> int | None:
        folder = Path(tempfile.gettempdir(), f"ocad-gpus-{psutil.Process().username()}")
        folder.mkdir(parents=True, exist_ok=True)
        for turn in count():
            place, gpu = turn // len(pool), pool[turn % len(pool)]
            with suppress(Timeout):
                is_held = self._held.enter_context(file_lock(folder / f"{_machines_name(gpu)}-{place}", wait=False))
                break
        return gpu if is_held else None


def _machines_name(gpu: int) -> str:
    """torch numbers the visible GPUs from 0, so two sweeps may know one GPU by different numbers."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    name = visible[gpu].strip() if gpu < len(visible) else ""
    return name.replace("/", "-") or str(gpu)


OWN_GPU = GpuClaim()
