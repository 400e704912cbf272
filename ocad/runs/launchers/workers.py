"""Processes that run one job after another. In a common pool, one that is killed would end them all."""

import atexit
import gc
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait

from joblib.externals.loky import ProcessPoolExecutor

from ocad.runs.launchers.task import Task

_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


class Workers:
    """They share `cores` evenly, and leave the `ignored` signals to the process that started them."""

    def __init__(self, count: int, cores: int, ignored: Sequence[signal.Signals], say: Callable[[str], None]) -> None:
        self.count, self.ignored, self.say = count, ignored, say
        self.environment = dict.fromkeys(_THREAD_COUNTS, str(max(1, cores // count)))
        self._idle: list[ProcessPoolExecutor] = []
        self._busy: dict[Future[None], tuple[ProcessPoolExecutor, Task]] = {}

    def run(self, tasks: Sequence[Task]) -> None:
        waiting = deque(tasks)
        while waiting or self._busy:
            while waiting and len(self._busy) < self.count:
                self._start(waiting.popleft())
            for future in wait(self._busy, return_when=FIRST_COMPLETED).done:
                self._collect(future)

    def close(self) -> None:
        """A job that is still running is killed, and resumes from its last epoch when it is run again."""
        for worker, _ in self._busy.values():
            worker.shutdown(kill_workers=True)
        for worker in self._idle:
            worker.shutdown(wait=False)
        self._idle, self._busy = [], {}

    def _start(self, task: Task) -> None:
        worker = self._idle.pop() if self._idle else self._new_worker()
        try:
            self._busy[worker.submit(task.run)] = worker, task
        except BrokenExecutor:  # it was killed while it had nothing to do
            self._start(task)

    def _new_worker(self) -> ProcessPoolExecutor:
        arguments = (os.getpid(), self.ignored)
        return ProcessPoolExecutor(max_workers=1, initializer=_settle_in, initargs=arguments, env=self.environment)

    def _collect(self, future: Future[None]) -> None:
        worker, task = self._busy.pop(future)
        error = future.exception()
        if error is None and not _failed_on_gpu(task):
            self._idle.append(worker)
            return
        worker.shutdown(kill_workers=True)
        if isinstance(error, BrokenExecutor):
            self.say(task.conclude("Its process was killed, or crashed. Did it run out of memory?"))
        elif error:
            self.say(task.conclude(f"Its process failed with {error!r}"))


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
    atexit.register(gc.freeze)  # so that it ends without collecting torch's objects
    threading.Thread(target=end_with_parent, daemon=True).start()
