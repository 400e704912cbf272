"""Which of a batch's jobs to run, what to tell the sweeper of each, and the places for them on this machine."""

import math
import signal
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Protocol

from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from joblib import cpu_count
from omegaconf import OmegaConf

from ocad.runs.devices import gpu_pool, jobs_at_once
from ocad.runs.folder import RunFolder
from ocad.runs.launchers.workers import Application, PackedApplication, Task, Workers
from ocad.runs.objective import returned_objective
from ocad.runs.plan import has_network
from ocad.runs.shared_rows import rows_key
from ocad.runs.sweep import Member, Sweep


class Place(Protocol):
    def __init__(self, sweep: Sweep) -> None: ...

    def start(self, tasks: Sequence[Task]) -> Sequence[Task]:
        """Returns at once, with those that are under way or waiting for room."""

    def wait(self) -> Sequence[Task]:
        """Returns some that have ended, however they did, or that it has stopped waiting for."""


class ThisProcess:
    """Without a launcher, one job runs after another."""

    def __init__(self, sweep: Sweep) -> None:
        self._waiting: deque[Task] = deque()

    def start(self, tasks: Sequence[Task]) -> Sequence[Task]:
        self._waiting += tasks
        return tasks

    def wait(self) -> Sequence[Task]:
        task = self._waiting.popleft()
        task.run()
        return [task]


class ThisMachine:
    """`launcher=local`. The workers stay from batch to batch, since each takes seconds to import Lightning."""

    def __init__(self, sweep: Sweep) -> None:
        config, count = sweep.config, jobs_at_once(sweep.config)
        gpu_places = count if gpu_pool(config.trainer.accelerator, config.trainer.devices) else 0
        if gpu_places and not OmegaConf.select(config, "launcher.jobs"):  # baselines get the cores that are left
            count = max(cpu_count(), gpu_places + 1)
        self.workers = Workers(count, cpu_count(), [signal.SIGINT], sweep.say, gpu_places)
        sweep.resources.callback(self.workers.close)

    def start(self, tasks: Sequence[Task]) -> Sequence[Task]:
        self.workers.start(tasks)
        return tasks

    def wait(self) -> Sequence[Task]:
        return self.workers.wait()


class Launching:
    def __init__(self, sweep: Sweep, place: type[Place], context: HydraContext, function: TaskFunction) -> None:
        self.sweep, self.place = sweep, place(sweep)
        application = Application(context, function)
        self.application = application if place is ThisProcess else PackedApplication(application)

    def launch(self, batch: Sequence[Sequence[str]]) -> list[JobReturn]:
        members = self.sweep.admit(batch)
        under_way = self.start(members)
        while under_way:
            under_way -= self.wait()
        return [_job_return(member) for member in members]

    def start(self, members: Sequence[Member]) -> set[RunFolder]:
        """Returns the folders of those that are now under way. Jobs on the same rows go one after another."""
        by_rows = defaultdict(list)
        for member in {each.folder: each for each in members}.values():
            if member.is_done:
                self.sweep.say(f"  {member.folder.path.name}: skipped{member.folder.figures()}")
            else:
                by_rows[rows_key(member.settings)].append(self._task(member))
        tasks = [task for alike in by_rows.values() for task in alike]
        return {task.folder for task in self.place.start(tasks)} if tasks else set()

    def wait(self) -> set[RunFolder]:
        return {task.folder for task in self.place.wait()}

    def _task(self, member: Member) -> Task:
        needs_gpu, config = has_network(member.settings), member.settings.config
        return Task(self.application, member.composed, member.folder, needs_gpu, config)


class InRounds:
    """Lets a launcher that is not ocad's, which returns only when all its jobs have ended, stand in for `Launching`."""

    def __init__(self, launcher: Launcher) -> None:
        self.launcher = launcher
        self._round: list[Member] = []

    def start(self, members: Sequence[Member]) -> set[RunFolder]:
        self._round += members
        return {member.folder for member in members}

    def wait(self) -> set[RunFolder]:
        members, self._round = self._round, []
        self.launcher.launch([list(each.overrides) for each in members], initial_job_idx=members[0].number)
        return {member.folder for member in members}


def _job_return(member: Member) -> JobReturn:
    """A failed job counts as completed too, with NaN for its objective, or the sweeper would stop at it."""
    returned = JobReturn(member.overrides, OmegaConf.create(member.settings.config), status=JobStatus.COMPLETED)
    returned.return_value = returned_objective(member.folder) if member.is_done else math.nan
    return returned
