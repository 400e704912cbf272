"""How many jobs run at once, and how the jobs of all of a user's sweeps share one machine's GPUs."""

import math
import os
import tempfile
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any

import psutil
from filelock import Timeout
from joblib import (
    cpu_count,  # those that an affinity mask or a container's quota leaves to this process
    effective_n_jobs,
)
from omegaconf import DictConfig, ListConfig, OmegaConf

from ocad.errors import InputError
from ocad.locks import file_lock

_GIGABYTES_FOR_A_JOB = 2
_MOST_ON_A_GPU = 8


def gpu_pool(accelerator: str, devices: Any) -> list[int]:
    """The GPUs over which a sweep spreads its jobs. `devices=1` asks for one for each job, whichever it is."""
    from ocad.gpus import usable_gpus  # torch comes with it

    if accelerator == "cpu" or not (usable := usable_gpus()):
        return []
    if isinstance(devices, list | ListConfig):
        return list(devices)
    if isinstance(devices, int) and devices > 1:  # too many are refused when a job gets one that is not there
        return usable[:devices] if devices <= len(usable) else list(range(devices))
    return usable


def parallel_jobs(jobs: int | None, jobs_per_gpu: int | str, accelerator: str, devices: Any = 1) -> int:
    """How many networks train at once."""
    for key, value, usual in (("jobs", jobs, None), ("jobs_per_gpu", jobs_per_gpu, "auto")):
        if value != usual and (type(value) is not int or value < 1):
            raise InputError(f"launcher.{key}={value}: give a whole number from 1, or {usual or 'null'}.")
    if jobs:
        return jobs
    if not (pool := gpu_pool(accelerator, devices)):
        return int(cpu_count())
    return len(pool) * (jobs_per_gpu if isinstance(jobs_per_gpu, int) else _room_on_each(pool))


def jobs_that_fit(cores: float, gigabytes: float) -> int:
    """On one GPU. These networks are so small that the host limits them: each job keeps one core busy."""
    return max(1, int(min(cores, gigabytes / _GIGABYTES_FOR_A_JOB, _MOST_ON_A_GPU)))


def _room_on_each(pool: list[int]) -> int:
    from ocad.gpus import gpu_gigabytes

    gigabytes = min(_free_gigabytes() / len(pool), *map(gpu_gigabytes, pool))
    return jobs_that_fit(cpu_count() / len(pool), gigabytes)


def _free_gigabytes() -> float:
    """Of the machine, or the limit that a container or a Slurm job puts on this process if that is less."""
    limits = [psutil.virtual_memory().available]
    with suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().rpartition("::")[2].strip().lstrip("/"))
        files = (Path("/sys/fs/cgroup", each, "memory.max") for each in (group, *group.parents))
        limits += [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]
    return float(min(limits) / 2**30)


def is_local(hydra: Any) -> bool:
    return "n_jobs" in hydra.launcher


def pack_size(config: DictConfig) -> int:
    """How many jobs run side by side in one of Slurm's allocations."""
    pack = OmegaConf.select(config, "launcher.pack", default=1)
    if pack != "auto":
        return int(pack)
    keys = config.launcher
    gpus = max(keys.gpus or 0, 1)
    return gpus * jobs_that_fit((keys.cpus or 1) / gpus, (keys.memory_gb or math.inf) / gpus)


def jobs_at_once(config: DictConfig) -> int:
    if is_local(config.hydra):
        return int(effective_n_jobs(config.hydra.launcher.n_jobs))
    return int(config.hydra.launcher.get("array_parallelism", 1)) * pack_size(config)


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
