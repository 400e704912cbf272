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


@dataclass(frozen=True)
class Application:
    """What all jobs share."""

    context: HydraContext
    function: TaskFunction

    def run(self, config: DictConfig) -> None:
        done = run_job(self.function, config, "hydra.sweep.dir", "hydra.sweep.subdir", self.context)
        _ = done.return_value  # raises what the job raised before it had its folder


class PackedApplication:
    """It stays packed until a worker runs a job, so that only workers import the user's code."""

    def __init__(self, application: Application) -> None:
        self._packed = cloudpickle.dumps((application, Singleton.get_state()))

    def run(self, config: DictConfig) -> None:
        application, state = pickle.loads(self._packed)
        Singleton.set_state(state)
        setup_globals()
        application.run(config)


@dataclass(frozen=True)
class Task:
    application: Application | PackedApplication
    composed: bytes
    """Hydra's config for it, pickled."""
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
        self.application.run(pickle.loads(self.composed))
