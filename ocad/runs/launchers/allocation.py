"""What runs on a cluster's node."""

import os
import signal
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from joblib import cpu_count
from submitit import JobEnvironment
from submitit.helpers import Checkpointable

from ocad.runs.launchers.workers import Task, Workers


@dataclass
class Allocation(Checkpointable):
    """The jobs of one Slurm task, of which `at_once` run side by side.

    Slurm signals every process in it. This one keeps submitit's handlers, which sit out the SIGTERM before a
    preemption and requeue the task before its time limit. The workers ignore both signals, and train until they are
    killed.
    """

    tasks: Sequence[Task]
    at_once: int

    def __call__(self) -> None:
        cores = min(int(os.environ.get("SLURM_CPUS_PER_TASK") or cpu_count()), cpu_count())
        ignored = [signal.SIGTERM, signal.Signals[f"SIG{JobEnvironment.USR_SIG}"]]
        with closing(Workers(min(self.at_once, len(self.tasks)), cores, ignored, print)) as workers:
            workers.run(self.tasks)
