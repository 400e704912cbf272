"""`launcher=local`."""

import signal
from collections.abc import Sequence

from joblib import cpu_count, effective_n_jobs

from ocad.runs.launchers.task import Task
from ocad.runs.launchers.workers import Workers
from ocad.runs.sweep import Sweep


class ThisMachine:
    """The workers stay from batch to batch, since each takes seconds to import Lightning."""

    def __init__(self, sweep: Sweep) -> None:
        at_once = effective_n_jobs(sweep.config.hydra.launcher.n_jobs)
        self.workers = Workers(at_once, cpu_count(), [signal.SIGINT], sweep.say)
        sweep.resources.callback(self.workers.close)

    def run(self, tasks: Sequence[Task]) -> None:
        self.workers.run(tasks)
