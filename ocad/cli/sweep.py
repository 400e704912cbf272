"""What happens around a Hydra sweep: naming its jobs, checking it before the launch, and summing it up after."""

import hashlib
import logging
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ocad.cli.application import explain
from ocad.cli.console import Exit, complain, say
from ocad.cli.run_folder import RunFolder
from ocad.errors import InputError
from ocad.settings import defaults

if TYPE_CHECKING:
    from ocad.cli.plan import Settings

_LONGEST_NAME = 150

log = logging.getLogger(__name__)


def job_name(swept: Sequence[str], overrides: Sequence[str]) -> str:
    """Such as `model.width-119_seed-0`: free of what Hydra or a shell would want quoted."""
    given = {key.lstrip("+"): value for key, _, value in (override.partition("=") for override in overrides)}
    given = {key: value.lower() if value in ("True", "False") else value for key, value in given.items()}
    name = "_".join(f"{key}-{given.get(key, 0)}" for key in dict.fromkeys([*(k for k in swept if k != "seed"), "seed"]))
    safe = re.sub(r"[^A-Za-z0-9_.+-]+", "+", name)
    if safe == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{safe[:_LONGEST_NAME]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


@dataclass(frozen=True)
class Sweep:
    folder: Path
    jobs: list[RunFolder]

    def conclude(self, stopped: str | None = None) -> Exit:
        """Report on what finished, and list what did not."""
        from ocad.cli.report import report
        from ocad.cli.tracking import sync_command

        for job in self.jobs:
            if job.status().get("status") in (None, "running"):
                with suppress(InputError), job.locked():  # a job that holds its lock is alive, on the cluster
                    job.set_status("failed", stopped or "Its process ended without a result. Was it killed?")
        if any(job.is_finished for job in self.jobs):
            report([self.folder], self.folder, list_failures=False)
        if sync := sync_command(self.folder, "*/"):
            say(f"Upload to wandb: {sync}")
        if not (unfinished := [job for job in self.jobs if not job.is_finished]):
            return Exit.DONE
        reasons = [
            f"  {job.path.name}: {(job.status()['error'] or 'Still running.').splitlines()[0]}" for job in unfinished
        ]
        again = f"To resume, run the same command with hydra.sweep.dir={shlex.quote(str(self.folder))}"
        return complain("\n".join([f"{len(unfinished)} of {len(self.jobs)} jobs did not finish:", *reasons, again]))


class Preflight(Callback):
    """Runs once in the launching process, before any job."""

    sweep: ClassVar[Sweep | None] = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        # Hydra turns a callback's exceptions into warnings and launches anyway. Only an exit gets through.
        try:
            Preflight.sweep = _prepare(config)
        except InputError as error:
            raise SystemExit(complain(str(error), Exit.BAD_INPUT)) from None
        except (HydraException, OmegaConfBaseException) as error:
            raise SystemExit(complain(explain(error), Exit.BAD_INPUT)) from None
        except Exception as error:
            raise SystemExit(complain(f"The sweep could not be prepared: {error!r}")) from error


def _prepare(config: DictConfig) -> Sweep:
    from ocad.cli.plan import Settings

    loader = GlobalHydra.instance().config_loader()
    preset = [f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items()]
    parsed = OverridesParser.create(config_loader=loader).parse_overrides([*preset, *config.hydra.overrides.task])
    swept = [key for key, each in {each.key_or_group: each for each in parsed}.items() if each.is_sweep_override()]
    for key in {"launcher", "output_dir"}.intersection(swept):
        raise InputError(f"{key} cannot be swept: all jobs of a sweep share it.")
    seed = [f"seed={config.seed}"]
    # Hydra hands its resolvers to the workers, so these two reach every job.
    OmegaConf.register_new_resolver("job_name", lambda overrides: job_name(swept, [*seed, *overrides]), replace=True)
    OmegaConf.register_new_resolver("swept", partial(list, swept), replace=True)
    launcher: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
    if launcher["_target_"].endswith("SlurmLauncher") and not shutil.which("sbatch"):
        raise InputError("launcher=slurm needs sbatch, which is not on PATH. Run it on the cluster's login node.")
    folder, jobs = Path(config.hydra.sweep.dir), dict[RunFolder, Settings]()
    for overrides in BasicSweeper.split_arguments(parsed, None)[0]:
        composed = loader.load_sweep_config(config, list(overrides))
        composed.hydra.job.num = len(jobs)
        if (job := RunFolder(folder / composed.hydra.sweep.subdir)) in jobs:
            raise InputError(f"The sweep holds the job {job.path.name} twice. List each value once.")
        jobs[job] = Settings.of(composed, composed.hydra.runtime)
    replaced = [job for job, settings in jobs.items() if settings.config["overwrite"] and job.path.exists()]
    for job, settings in jobs.items():
        if job in replaced:
            job.check_is_ours()
        else:
            job.check_holds(settings.config)
    pending = [settings for job, settings in jobs.items() if job in replaced or not job.is_finished]
    errors = _check(pending)
    if errors and (replaced or len(errors) == len(jobs)):  # no job could run, or a mistake would cost earlier results
        raise errors[0]
    if errors:
        log.warning("%d job(s) will fail, the first with: %s", len(errors), errors[0])
    for job in replaced:
        with job.locked():
            job.clear()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The folder {folder} cannot be written: {error.strerror}.") from None
    say(f"Sweep of {len(jobs)} job(s) in {folder}, {len(jobs) - len(pending)} of them already finished.")
    return Sweep(folder, list(jobs))


def _check(jobs: Sequence["Settings"]) -> list[InputError]:
    """Read or download each data set once, and return the error of each job that is bound to fail."""
    from ocad.cli.plan import Plan
    from ocad.data import DataModule

    errors, checked = [], dict[str, InputError | None]()
    for settings in jobs:
        try:
            plan = Plan.of(settings)
        except InputError as error:
            errors.append(error)
            continue
        if plan.loop.is_distributed:
            raise InputError(
                "A sweep cannot use DDP, whose processes would each start the whole sweep again.\n"
                "Drop trainer.devices and use launcher=local for a job on each GPU, or drop -m."
            )
        source = repr([item for item in settings.config["data"].items() if item[0] not in defaults(DataModule)])
        if source not in checked:
            try:
                _ = plan.data.train, plan.data.test
                checked[source] = None
            except InputError as error:
                checked[source] = error
        if failure := checked[source]:
            errors.append(failure)
    return errors
