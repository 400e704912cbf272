"""Jobs as they are sent to other processes, and those processes. In a common pool, a killed one would end all."""

import hashlib
import os
import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from typing import Any

import cloudpickle
from hydra.core.singleton import Singleton
from hydra.core.utils import run_job, setup_globals
from hydra.types import HydraContext, TaskFunction
from joblib.externals.loky import ProcessPoolExecutor
from omegaconf import DictConfig

from ocad.garbage import collect_seldom
from ocad.runs.folder import DRY_RUN, RunFolder, identity

_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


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


class Workers:
    """Up to `count` at once. They share `cores`, and leave the `ignored` signals to the process that started them.

    With `gpu_places`, that many run networks. A worker keeps its place on a GPU, so the baselines get other workers.
    """

    def __init__(
        self,
        count: int,
        cores: int,
        ignored: Sequence[signal.Signals],
        say: Callable[[str], None],
        gpu_places: int = 0,
    ) -> None:
        self.count, self.cores, self.ignored, self.say, self.gpu_places = count, cores, ignored, say, gpu_places
        self._waiting: dict[bool, deque[Task]] = {True: deque(), False: deque()}  # by whether they take a GPU's place
        self._idle: dict[bool, list[ProcessPoolExecutor]] = {True: [], False: []}
        self._busy: dict[Future[None], tuple[ProcessPoolExecutor, Task]] = {}

    def run(self, tasks: Sequence[Task]) -> None:
        self.start(tasks)
        while self._busy:
            self.wait()

    def start(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            self._waiting[self._takes_gpu(task)].append(task)
        self._fill()

    def wait(self) -> list[Task]:
        """Until some have ended, however they did."""
        ended = [self._collect(future) for future in wait(self._busy, return_when=FIRST_COMPLETED).done]
        self._fill()
        return ended

    def close(self) -> None:
        """A job that is still running is killed, and resumes from its checkpoint when it is run again."""
        for worker, _ in self._busy.values():
            worker.shutdown(kill_workers=True)
        self._busy = {}
        for idle in self._idle.values():
            while idle:
                idle.pop().shutdown(wait=False)

    def _takes_gpu(self, task: Task) -> bool:
        return bool(self.gpu_places) and task.needs_gpu

    def _fill(self) -> None:
        """Networks come first, so a baseline starts only in room that none of them can use."""
        on_gpus = sum(self._takes_gpu(task) for _, task in self._busy.values())
        for _ in range(min(len(self._waiting[True]), self.gpu_places - on_gpus, self.count - len(self._busy))):
            self._start(self._waiting[True].popleft())
        for _ in range(min(len(self._waiting[False]), self.count - len(self._busy))):
            self._start(self._waiting[False].popleft())

    def _start(self, task: Task) -> None:
        idle = self._idle[self._takes_gpu(task)]
        worker = idle.pop() if idle else self._new_worker(self.gpu_places if self._takes_gpu(task) else self.count)
        try:
            self._busy[worker.submit(task.run)] = worker, task
        except BrokenExecutor:  # it was killed while it had nothing to do
            self._start(task)

    def _new_worker(self, sharing: int) -> ProcessPoolExecutor:
        environment = dict.fromkeys(_THREAD_COUNTS, str(max(1, self.cores // sharing)))
        arguments = (os.getpid(), self.ignored)
        return ProcessPoolExecutor(max_workers=1, initializer=_settle_in, initargs=arguments, env=environment)

    def _collect(self, future: Future[None]) -> Task:
        worker, task = self._busy.pop(future)
        error = future.exception()
        if error is None and not _failed_on_gpu(task):
            self._idle[self._takes_gpu(task)].append(worker)
            return task
        worker.shutdown(kill_workers=True)
        if isinstance(error, BrokenExecutor):
            self.say(task.conclude("Its process was killed, or crashed. Did it run out of memory?"))
        elif error:
            self.say(task.conclude(f"Its process failed with {error!r}"))
        return task


def _failed_on_gpu(task: Task) -> bool:
    """After some of CUDA's errors, every later call in that process fails too."""
    status = task.folder.status()
    return status.get("status") == "failed" and str(status.get("device")).startswith("cuda")


def _settle_in(parent: int, ignored: Sequence[signal.Signals]) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    for number in ignored:
        signal.signal(number, signal.SIG_IGN)
    collect_seldom()
    threading.Thread(target=end_with_parent, daemon=True).start()
