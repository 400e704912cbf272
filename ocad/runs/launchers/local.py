"""`launcher=local`."""

import signal
from collections.abc import Sequence

from joblib import cpu_count

from ocad.runs.launcher_settings import jobs_at_once
from ocad.runs.launchers.task import Task
from ocad.runs.launchers.workers import Workers
from ocad.runs.sweep import Sweep


class ThisMachine:
    """The workers stay from batch to batch, since each takes seconds to import Lightning."""

    def __init__(self, sweep: Sweep) -> None:
        self.workers = Workers(jobs_at_once(sweep.config), cpu_count(), [signal.SIGINT], sweep.say)
        sweep.resources.callback(self.workers.close)

    def run(self, tasks: Sequence[Task]) -> None:
        self.workers.run(tasks)
