"""`launcher=local`."""

import signal
from collections.abc import Sequence

from joblib import cpu_count
from omegaconf import OmegaConf

from ocad.runs.devices import gpu_pool
from ocad.runs.launcher_settings import jobs_at_once
from ocad.runs.launchers.task import Task
from ocad.runs.launchers.workers import Workers
from ocad.runs.sweep import Sweep


class ThisMachine:
    """The workers stay from batch to batch, since each takes seconds to import Lightning."""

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
