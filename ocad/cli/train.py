"""`ocad-train`. Lightning is imported late, so that help and a mistyped key come at once."""

import gc
import logging
import shlex
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from ocad.cli.application import run_application
from ocad.cli.console import (
    Exit,
    command,
    complain,
    exiting_on_mistakes,
    hiding_remarks,
    remarks_last,
    say,
    show_metrics,
)
from ocad.errors import InputError, Interrupted
from ocad.evaluation.summary import Summary
from ocad.runs.config import explaining
from ocad.runs.default_model import choose_model_for_each_job
from ocad.runs.folder import read_runs, sync_command

if TYPE_CHECKING:
    from ocad.runs.job import Job
    from ocad.runs.sweep import Sweep

log = logging.getLogger(__name__)


@command
def main() -> Exit:
    Preflight.sweep = None
    try:
        run_application("config", train, trains=True)
    except Interrupted as stop:
        if Preflight.sweep:
            _conclude(Preflight.sweep, stop.reason)
        raise
    except InputError:
        raise
    except Exception as error:
        if Preflight.sweep is None or not Preflight.sweep.members:
            raise
        # Jobs keep their own failures, so this is the launcher's or the sweeper's.
        reason = " ".join(str(error).split())[:300]
        stopped = f"The sweep stopped ({type(error).__name__}): {reason}"
        _conclude(Preflight.sweep, stopped)
        return complain(stopped)
    else:
        return _conclude(Preflight.sweep) if Preflight.sweep else Exit.DONE
    finally:
        if Preflight.sweep:
            Preflight.sweep.end()


class Preflight(Callback):
    sweep: ClassVar["Sweep | None"] = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        from ocad.runs.sweep import Sweep

        try:
            with exiting_on_mistakes(), explaining():
                choose_model_for_each_job()
                sweep = Sweep(config, say)
                grid = sweep.admit_grid() if sweep.is_grid else []
        except Exception as error:  # Hydra would turn it into a warning, and launch anyway
            raise SystemExit(complain(f"The sweep could not be prepared: {error!r}")) from error
        Preflight.sweep = Sweep.current = sweep
        if grid:
            done = sum(member.is_done for member in grid)
            say(f"Sweep of {len(grid)} job(s) in {sweep.folder}, {done} of them already finished.")


def train(config: DictConfig) -> float:
    """Returns the job's objective, for whichever sweeper has launched it."""
    from ocad.runs.job import Job
    from ocad.runs.objective import returned_objective
    from ocad.training.fitting import is_first_process

    hydra = HydraConfig.get()
    if Preflight.sweep:  # a launcher of Hydra's may run its jobs in this process, and admits none
        Preflight.sweep.admit([hydra.overrides.task])
    job = Job.of(config, hydra, say)
    if job.sweep:
        _train_in_sweep(job)
    elif is_first_process():
        with remarks_last():
            _train_alone(job)
    else:
        job.help_train()
    return returned_objective(job.folder)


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
        if job.settings.config["choices"].get("model") == "cells":
            say(f"  List cells:      ocad-score detector={path} input=table.csv output=scores.csv cells=cells.csv")
        say(f"  Score new rows:  ocad-score detector={path} input=new.csv output=scores.csv explain=3")
    if sync := sync_command(job.folder.path):
        say(f"  Upload to wandb: {sync}")


def _train_in_sweep(job: "Job") -> None:
    """A failure stays in the job's folder, where the launching process finds it, and the next job starts."""
    try:
        with hiding_remarks():
            outcome = job.run().status + job.folder.figures()
    except InputError as error:
        outcome = f"failed: {str(error).splitlines()[0]}"
    except (Exception, SystemExit) as error:
        requeued = isinstance(error, SystemExit) and "submitit" in HydraConfig.get().launcher["_target_"]
        if isinstance(error, Interrupted) or requeued:
            raise
        outcome = f"failed, see {job.folder.log}"
    say(f"  {job.folder.path.name}: {outcome}")
    gc.collect()  # a Trainer holds its model and data in cycles
    _spare_the_imports()


@cache
def _spare_the_imports() -> None:
    """After a process's first job. Looking through all that torch has made would take longer than a small job."""
    gc.freeze()


def _conclude(sweep: "Sweep", stopped: str | None = None) -> Exit:
    """Report on what finished, and list what did not. A search has done its job if it has a best trial."""
    from ocad.cli.report import report

    sweep.end()
    unfinished = sweep.unfinished(stopped)
    summary = Summary.of(read_runs([sweep.folder]))
    if summary.settings:
        try:
            summary = summary.ranked_by()
        except InputError as error:
            log.warning("The report ranks by AUPR instead of %s", error)
        report(summary, sweep.folder, list_failures=False, name_best=not sweep.is_search)
    if sync := sync_command(sweep.folder, "*/"):
        say(f"Upload to wandb: {sync}")
    for line in sweep.verdict:
        say(line)
    if not unfinished:
        return Exit.DONE
    lines = [f"{len(unfinished)} of {len(sweep.members)} jobs did not finish:"]
    lines += [f"  {job.path.name}: {job.why_unfinished().splitlines()[0]}" for job in unfinished]
    if sweep.is_grid and not stopped and (kept := sweep.restore_replaced(unfinished)):
        lines += [f"{kept} of them still hold their earlier run."]
    lines += [f"To resume, run the same command with hydra.sweep.dir={shlex.quote(str(sweep.folder))}"]
    if sweep.verdict and not stopped:
        log.warning("\n".join(lines))
        return Exit.DONE
    return complain("\n".join(lines))
