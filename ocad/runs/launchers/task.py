"""A job in the form in which it is sent to another process."""

import pickle
from dataclasses import dataclass

import cloudpickle
from hydra.core.singleton import Singleton
from hydra.core.utils import run_job, setup_globals
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from ocad.runs.folder import RunFolder


def pack_application(context: HydraContext, function: TaskFunction, config: DictConfig) -> bytes:
    """What all jobs share. It stays packed until a worker runs one, so that only workers import the user's code."""
    return cloudpickle.dumps((context, function, config, Singleton.get_state()))


@dataclass(frozen=True)
class Task:
    application: bytes
    overrides: tuple[str, ...]
    number: int
    folder: RunFolder
    needs_gpu: bool
    digest: str
    """Of the settings that decide its result."""

    def run(self) -> None:
        """The result, or the reason why there is none, is left in the folder."""
        context, function, config, state = pickle.loads(self.application)
        Singleton.set_state(state)
        setup_globals()
        own = context.config_loader.load_sweep_config(config, list(self.overrides))
        own.hydra.job.num, own.hydra.job.id = self.number, str(self.number)
        done = run_job(function, own, "hydra.sweep.dir", "hydra.sweep.subdir", context)
        _ = done.return_value  # raises what the job raised before it had its folder
