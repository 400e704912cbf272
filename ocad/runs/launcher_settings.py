"""The `launcher.*` keys, checked before anything is launched."""

import math
import shutil
from typing import Any, Literal

from joblib import effective_n_jobs
from omegaconf import DictConfig, OmegaConf

from ocad.errors import InputError
from ocad.runs.devices import jobs_that_fit
from ocad.settings import Count, Natural, NonNegative, Positive, SettingError, checked


def check_launcher(config: DictConfig) -> None:
    resolved: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
    if not resolved["_target_"].endswith("SlurmLauncher"):
        return
    try:
        _check_slurm(**config.get("launcher", {}))
    except SettingError as error:
        raise InputError(f"launcher.{error}") from None
    for command in ("sbatch", "srun", "squeue", "scontrol"):
        if not shutil.which(command):
            raise InputError(
                f"launcher=slurm needs {command}, which is not on PATH. Run it on the cluster's login node."
            )


@checked
def _check_slurm(
    *,
    cpus: Count | None = None,
    memory_gb: Positive | None = None,
    minutes: Count = 1,
    pack: Count | Literal["auto"] = 1,
    turns: Count = 1,
    parallel: Count = 1,
    requeues: Natural = 0,
    suspended_minutes: NonNegative = 0,
    **others: Any,
) -> None:
    """The annotations do the checking."""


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
