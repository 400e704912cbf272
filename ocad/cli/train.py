"""`ocad-train`. Lightning is imported late, so that help and a mistyped key come at once."""

import gc
import shlex
from typing import TYPE_CHECKING, Any, ClassVar

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from ocad.cli.application import run_application
from ocad.cli.console import Exit, command, complain, exiting_on_mistakes, say, show_metrics, show_remarks
from ocad.errors import InputError, Interrupted, stop_on_signals
from ocad.runs.config import explaining
from ocad.runs.folder import sync_command

if TYPE_CHECKING:
    from ocad.runs.job import Job
    from ocad.runs.sweep import Sweep


@command
def main() -> Exit:
    Preflight.sweep = None
    try:
        run_application("config", train)
    except Interrupted as stop:
        if Preflight.sweep:
            _conclude(Preflight.sweep, stop.reason)
        raise
    except Exception as error:
        if Preflight.sweep is None:
            raise
        # Jobs keep their own failures, so this is the launcher's: a worker was killed, or Slurm refused.
        reason = " ".join(str(error).split())[:300]
        return _conclude(Preflight.sweep, f"The launcher stopped ({type(error).__name__}): {reason}")
    return _conclude(Preflight.sweep) if Preflight.sweep else Exit.DONE


class Preflight(Callback):
    sweep: ClassVar["Sweep | None"] = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        from ocad.runs.sweep import prepare

        try:
            with exiting_on_mistakes(), explaining():
                Preflight.sweep = sweep = prepare(config)
        except Exception as error:  # Hydra would turn it into a warning, and launch anyway
            raise SystemExit(complain(f"The sweep could not be prepared: {error!r}")) from error
        say(f"Sweep of {len(sweep.jobs)} job(s) in {sweep.folder}, {sweep.skipped} of them already finished.")


def train(config: DictConfig) -> None:
    from ocad.runs.job import Job
    from ocad.training.fitting import is_first_process

    job = Job.of(config, HydraConfig.get(), say)
    if job.sweep:
        _train_in_sweep(job)
    elif is_first_process():
        _train_alone(job)
    else:
        job.help_train()


def _train_alone(job: "Job") -> None:
    path = shlex.quote(str(job.folder.path))
    outcome = job.run()
    if outcome.status == "skipped":
        say(f"Skipped: {path} already holds this run, finished. Pass overwrite=true to train it again.")
    show_metrics(outcome.metrics)
    if outcome.status == "dry run":
        say(f"\nThis was a dry run, so no detector or metrics are kept. Its log is in {path}")
        return
    say(f"\nResults are in {path}")
    if job.folder.detector.exists():
        say(f"  Evaluate it:     ocad-evaluate detector={path} fpr=0.01")
        say(f"  Score new rows:  ocad-score detector={path} input=new.csv output=scores.csv explain=3")
    if sync := sync_command(job.folder.path):
        say(f"  Upload to wandb: {sync}")


def _train_in_sweep(job: "Job") -> None:
    """A failure stays in the job's folder, where the launching process finds it, and the next job starts."""
    show_remarks(on_terminal=False)
    stop_on_signals()
    try:
        done = job.run()
        outcome = done.status if done.metrics["aupr"] is None else f"{done.status}, AUPR {done.metrics['aupr']:.3f}"
    except InputError as error:
        outcome = f"failed: {str(error).splitlines()[0]}"
    except (Exception, SystemExit) as error:
        requeued = isinstance(error, SystemExit) and "submitit" in HydraConfig.get().launcher["_target_"]
        if isinstance(error, Interrupted) or requeued:
            raise
        outcome = f"failed, see {job.folder.log}"
    say(f"  {job.folder.path.name}: {outcome}")
    gc.collect()  # a Trainer holds its model and data in cycles


def _conclude(sweep: "Sweep", stopped: str | None = None) -> Exit:
    """Report on what finished, and list what did not."""
    from ocad.cli.report import report

    unfinished = sweep.unfinished(stopped)
    if any(job.is_finished for job in sweep.jobs):
        report([sweep.folder], sweep.folder, list_failures=False)
    if sync := sync_command(sweep.folder, "*/"):
        say(f"Upload to wandb: {sync}")
    if not unfinished:
        return Exit.DONE
    lines = [f"{len(unfinished)} of {len(sweep.jobs)} jobs did not finish:"]
    lines += [f"  {job.path.name}: {(job.status()['error'] or 'Still running.').splitlines()[0]}" for job in unfinished]
    lines += [f"To resume, run the same command with hydra.sweep.dir={shlex.quote(str(sweep.folder))}"]
    return complain("\n".join(lines))
