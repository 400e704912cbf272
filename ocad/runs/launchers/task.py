"""A job in the form in which it is sent to another process."""

import hashlib
import pickle
from dataclasses import dataclass
from typing import Any

import cloudpickle
from hydra.core.singleton import Singleton
from hydra.core.utils import run_job, setup_globals
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from ocad.runs.folder import DRY_RUN, RunFolder, identity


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
    config: dict[str, Any]

    @property
    def digest(self) -> str:
        """Of the settings that decide its result."""
        return hashlib.sha256(repr(identity(self.config)).encode()).hexdigest()

    def conclude(self, reason: str) -> str:
        """Once its process is gone: leave `reason` if it left no word of its own, and return a line on how it did."""
        folder = self.folder
        folder.mark_dead(reason)
        if folder.has_finished(self.config):
            return f"  {folder.path.name}: finished{folder.figures()}"
        if folder.is_finished:  # it was to be trained further, and the shorter run still stands
            folder.set_status("finished", not_extended=reason)
        outcome = DRY_RUN if folder.is_dry_run else f"failed: {folder.why_unfinished().splitlines()[0]}"
        return f"  {folder.path.name}: {outcome}"

    def run(self) -> None:
        """The result, or the reason why there is none, is left in the folder."""
        context, function, config, state = pickle.loads(self.application)
        Singleton.set_state(state)
        setup_globals()
        own = context.config_loader.load_sweep_config(config, list(self.overrides))
        own.hydra.job.num, own.hydra.job.id = self.number, str(self.number)
        done = run_job(function, own, "hydra.sweep.dir", "hydra.sweep.subdir", context)
        _ = done.return_value  # raises what the job raised before it had its folder
