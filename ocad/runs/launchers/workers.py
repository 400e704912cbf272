"""Processes that run one job after another. In a common pool, one that is killed would end them all."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait

from joblib.externals.loky import ProcessPoolExecutor

from ocad.garbage import collect_seldom
from ocad.runs.launchers.task import Task

_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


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
