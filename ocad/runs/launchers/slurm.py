"""`launcher=slurm`: job arrays through submitit, and the wait for them."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any, TypeVar

import submitit
from omegaconf import OmegaConf
from submitit.core.utils import FailedJobError, FailedSubmissionError

from ocad.access import create_folder
from ocad.errors import InputError
from ocad.runs.devices import pack_size
from ocad.runs.launchers.allocation import Allocation
from ocad.runs.launchers.workers import Task
from ocad.runs.slurm_queue import STANDING_STILL, Queue, State, TaskWatch
from ocad.runs.sweep import Sweep

T = TypeVar("T")
_NOT_SLURMS_OWN = {"name", "timeout_min", "mem_gb", "nodes", "cpus_per_task", "gpus_per_node", "tasks_per_node"}
_NOT_SLURMS_OWN |= {"stderr_to_stdout"}
_SET_BY_THE_USER = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")
_FOR_GPUS = ("gpus_per_node", "gpus_per_task", "cpus_per_gpu", "mem_per_gpu")


class Cluster:
    def __init__(self, sweep: Sweep) -> None:
        self.say, self.settings = sweep.say, sweep.config.launcher
        keys: Any = OmegaConf.to_container(sweep.config.hydra.launcher, resolve=True)
        self.logs, self.requeues = keys.pop("submitit_folder"), keys.pop("max_num_timeout")
        if sweep.folder in (of_logs := Path(self.logs.partition("%")[0])).parents:  # a job's error may quote a cell
            create_folder(of_logs)
        self.keys = {key: value for key, value in keys.items() if key != "_target_" and value is not None}
        self.pack = pack_size(sweep.config)
        if cores := self.keys.get("cpus_per_task"):  # in Slurm 22.05 to 23.02, srun does not inherit it
            self.keys["srun_args"] = [f"--cpus-per-task={cores}", *self.keys.get("srun_args", ())]
        named = self.keys.get("additional_parameters", {})
        variables = [os.environ.get(name) for name in ("SBATCH_CLUSTERS", "SLURM_CLUSTERS")]
        self.queue = Queue(next(filter(None, [named.get("clusters"), named.get("cluster"), *variables]), None))
        self._watch = TaskWatch(self.queue, 60 * self.settings.suspended_minutes)
        self._watched: dict[str, list[Task]] = defaultdict(list)

    def start(self, tasks: Sequence[Task]) -> Sequence[Task]:
        under_way = _submitted_before(tasks, self.queue)
        if under_way:
            self.say(f"Waiting for {len(under_way)} task(s) that were submitted before.")
        taken = {task.folder for each in under_way.values() for task in each}
        under_way |= self._submit([task for task in tasks if task.folder not in taken])
        self._watch.add(under_way)
        for name, its_jobs in under_way.items():
            self._watched[name] += its_jobs
        return [task for its_jobs in under_way.values() for task in its_jobs]

    def wait(self) -> Sequence[Task]:
        ended = []
        for name, state in self._watch.endings().items():
            for task in self._watched.pop(name):
                self.say(self._conclude(task, name, state))
                ended.append(task)
        return ended

    def _conclude(self, task: Task, name: str, state: State) -> str:
        if state.name in STANDING_STILL:
            return f"  {task.folder.path.name}: suspended, and left in Slurm as task {name}"
        if state.can_never_start:
            reason = (
                f"Slurm would never start it ({state.reason}), so it was cancelled. "
                "Check that the partition, the account and the QOS allow launcher.minutes, cpus, memory_gb and gpus."
            )
        else:
            reason = (
                f"Its Slurm task {name} ended as {state.name}, without a result. See {self.logs.replace('%j', name)}"
            )
        line = task.conclude(reason)
        task.folder.set_submission(None)
        return line

    def _submit(self, tasks: Sequence[Task]) -> dict[str, Sequence[Task]]:
        """The jobs of each new Slurm task, by its id."""
        arrays, parallel = list(self._arrays(tasks)), self.keys["array_parallelism"]
        submitted: dict[str, Sequence[Task]] = {}
        accepted: list[str] = []  # with more arrays than may run at once, each waits for an earlier one
        for array, share in zip(arrays, shares(parallel, [len(each) for each in arrays]), strict=True):
            names = self._submit_array(array, share, after=accepted[-parallel] if len(accepted) >= parallel else None)
            if names:
                accepted.append(names[0].partition("_")[0])
            for name, allocation in zip(names, array, strict=False):
                submitted[name] = allocation.tasks
                for task in allocation.tasks:
                    task.folder.set_submission({"task": name, "digest": task.digest, "cluster": self.queue.cluster})
        return submitted

    def _arrays(self, tasks: Sequence[Task]) -> Iterator[Sequence[Allocation]]:
        """All tasks of an array ask for the same, so those that need no GPU get their own."""
        largest = self.queue.largest_array() if tasks else 1
        for needs_gpu in (True, False):
            alike = [task for task in tasks if task.needs_gpu == needs_gpu]
            packs = pieces(alike, self.pack * self.settings.turns)
            yield from pieces([Allocation(each, self.pack) for each in packs], largest)

    def _submit_array(self, array: Sequence[Allocation], at_once: int, after: str | None) -> list[str]:
        """No ids if Slurm refuses it."""
        keys = self.keys if array[0].tasks[0].needs_gpu else self._keys_without_gpus()
        keys = keys | {"array_parallelism": at_once} | ({"dependency": f"afterany:{after}"} if after else {})
        executor = submitit.AutoExecutor(self.logs, "slurm", slurm_max_num_timeout=self.requeues)
        executor.update_parameters(**{key if key in _NOT_SLURMS_OWN else f"slurm_{key}": keys[key] for key in keys})
        tasks = [task for allocation in array for task in allocation.tasks]
        for task in tasks:
            task.folder.mark_queued()
        try:
            with _outside_any_job():
                jobs = executor.submit_array(array)
        except (FailedJobError, FailedSubmissionError) as error:
            for task in tasks:
                task.conclude(f"Slurm refused it: {' '.join(str(error).split())[:300]}")
            return []
        gpus = "" if array[0].tasks[0].needs_gpu else ", without GPUs"
        self.say(f"Submitted {len(tasks)} job(s) in {len(jobs)} task(s) of {jobs[0].job_id.partition('_')[0]}{gpus}.")
        return [job.job_id for job in jobs]

    def _keys_without_gpus(self) -> dict[str, Any]:
        keys = {key: value for key, value in self.keys.items() if key not in (*_FOR_GPUS, "gres")}
        if others := [each for each in self.keys.get("gres", "").split(",") if each and not each.startswith("gpu")]:
            keys["gres"] = ",".join(others)
        if self.settings.cpu_partition:
            keys.pop("constraint", None)  # it names a feature of the other partition's nodes
            keys["partition"] = self.settings.cpu_partition
        return keys


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """A sweep that is started inside a job would hand that job's memory and CPU binding to all of its own."""
    if "SLURM_JOB_ID" not in os.environ:
        yield
        return
    users_own = {name: value for name, value in os.environ.items() if name.startswith(_SET_BY_THE_USER)}
    with submitit.helpers.clean_env():
        os.environ.update(users_own)
        yield


def _submitted_before(tasks: Sequence[Task], queue: Queue) -> dict[str, Sequence[Task]]:
    """The jobs that an earlier command left in the queue, by their Slurm task."""
    earlier = defaultdict(list)
    for task in tasks:
        if submission := task.folder.submission():
            earlier[submission["task"]].append(task)
    alive = queue.still_there(earlier)
    for name in alive:
        for task in earlier[name]:
            if task.folder.submission()["digest"] != task.digest:
                raise InputError(
                    f"Slurm's task {name} is to write {task.folder.path} with other settings.\n"
                    f"Wait for it, run `scancel {name}`, or choose another folder."
                )
    return {name: earlier[name] for name in alive}


def pieces(items: Sequence[T], largest: int) -> list[Sequence[T]]:
    """As few as can be, and as even."""
    count = math.ceil(len(items) / largest)
    return [items[len(items) * piece // count : len(items) * (piece + 1) // count] for piece in range(count)]


def shares(places: int, sizes: Sequence[int]) -> list[int]:
    """Deal out the places in turn. Each gets at least one, and none more than its size."""
    dealt = [1] * len(sizes)
    spare = min(places, sum(sizes)) - len(sizes)
    turns = cycle(range(len(sizes)))
    while spare > 0:
        turn = next(turns)
        if dealt[turn] < sizes[turn]:
            dealt[turn] += 1
            spare -= 1
    return dealt
