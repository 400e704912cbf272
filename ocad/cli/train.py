"""`ocad-train`. Lightning is imported late, so that help and a mistyped key come at once."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from ocad.cli.application import run_application
from ocad.cli.console import Exit, Interrupted, command, say, show_remarks, stop_on_signals
from ocad.cli.devices import share_cores, visible_gpus, worker_gpu
from ocad.cli.run_folder import RunFolder
from ocad.cli.sweep import Preflight
from ocad.errors import InputError

if TYPE_CHECKING:
    from ocad.cli.plan import Settings


@command
def main() -> Exit:
    Preflight.sweep = None
    try:
        run_application("config", train)
    except Interrupted as stop:
        if Preflight.sweep:
            Preflight.sweep.conclude(stop.reason)
        raise
    except Exception as error:
        if Preflight.sweep is None:
            raise
        # Jobs keep their own failures, so this is the launcher's: a worker was killed, or Slurm refused.
        reason = " ".join(str(error).split())[:300]
        return Preflight.sweep.conclude(f"The launcher stopped ({type(error).__name__}): {reason}")
    return Preflight.sweep.conclude() if Preflight.sweep else Exit.DONE


def train(config: DictConfig) -> None:
    from ocad.cli.job import Job
    from ocad.cli.plan import Settings
    from ocad.training.fitting import is_first_process

    hydra = HydraConfig.get()
    settings = Settings.of(config, hydra.runtime)
    if hydra.mode is RunMode.MULTIRUN:
        _train_in_sweep(settings, hydra)
        return
    job = Job(settings, RunFolder(Path(hydra.sweep.dir)))
    if is_first_process():
        job.conclude(job.run())
    else:
        job.help_train()


def _train_in_sweep(settings: "Settings", hydra: Any) -> None:
    """A failure stays in the job's folder, where the launching process finds it, and the next job starts."""
    from ocad.cli.job import Job

    sweep, gpu = Path(hydra.sweep.dir), None
    show_remarks(on_terminal=False)
    stop_on_signals()
    if "n_jobs" in hydra.launcher:
        share_cores(hydra.launcher.n_jobs)
        if gpus := visible_gpus(settings.config["trainer"]["accelerator"]):
            gpu, _ = worker_gpu(sweep / ".gpus", gpus)
    folder = RunFolder(sweep / hydra.sweep.subdir)
    swept = tuple(OmegaConf.create({"keys": "${swept:}"})["keys"])
    try:
        outcome = "finished" if Job(settings, folder, sweep.resolve().name, swept, gpu).run() else "skipped"
        aupr = folder.metrics()["aupr"]
        outcome += "" if aupr is None else f", AUPR {aupr:.3f}"
    except InputError as error:
        outcome = f"failed: {str(error).splitlines()[0]}"
    except (Exception, SystemExit) as error:
        if isinstance(error, Interrupted) or (isinstance(error, SystemExit) and "submitit" in hydra.launcher._target_):
            raise  # a signal, or submitit leaving after it has requeued the job
        outcome = f"failed, see {folder.log}"
    say(f"  {folder.path.name}: {outcome}")
    gc.collect()  # a Trainer holds its model and data in cycles
