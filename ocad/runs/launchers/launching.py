"""What ocad's launchers share: which of a batch's jobs to run, and what to tell the sweeper of each."""

import math
from collections.abc import Sequence
from typing import Protocol

from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext, TaskFunction
from omegaconf import OmegaConf

from ocad.runs.launchers.task import Task, pack_application
from ocad.runs.objective import returned_objective
from ocad.runs.plan import has_network
from ocad.runs.sweep import Member, Sweep


class Place(Protocol):
    def __init__(self, sweep: Sweep) -> None: ...

    def run(self, tasks: Sequence[Task]) -> None:
        """Returns when they have ended, however they did."""


class Launching:
    def __init__(self, sweep: Sweep, place: type[Place], context: HydraContext, function: TaskFunction) -> None:
        self.sweep, self.place = sweep, place(sweep)
        self.application = pack_application(context, function, sweep.config)

    def launch(self, batch: Sequence[Sequence[str]]) -> list[JobReturn]:
        members, tasks = self.sweep.admit(batch), []
        for member in {each.folder: each for each in members}.values():
            if member.is_done:
                self.sweep.say(f"  {member.folder.path.name}: skipped{member.folder.figures()}")
            else:
                tasks.append(self._task(member))
        if tasks:
            self.place.run(tasks)
        return [_job_return(member) for member in members]

    def _task(self, member: Member) -> Task:
        needs_gpu, config = has_network(member.settings), member.settings.config
        return Task(self.application, member.overrides, member.number, member.folder, needs_gpu, config)


def _job_return(member: Member) -> JobReturn:
    """A failed job counts as completed too, with NaN for its objective, or the sweeper would stop at it."""
    returned = JobReturn(member.overrides, OmegaConf.create(member.settings.config), status=JobStatus.COMPLETED)
    returned.return_value = returned_objective(member.folder) if member.is_done else math.nan
    return returned
