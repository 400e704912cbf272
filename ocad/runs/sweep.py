"""What happens around a Hydra sweep: naming its jobs, checking it before the launch, and summing it up after."""

import hashlib
import logging
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from ocad.data import DataModule
from ocad.errors import InputError
from ocad.runs.folder import RunFolder, make_folder
from ocad.runs.job import check_folder
from ocad.runs.plan import Plan
from ocad.runs.settings import Settings
from ocad.settings import defaults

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
    skipped: int

    def unfinished(self, stopped: str | None) -> list[RunFolder]:
        """Once the launcher is done. A job that left no word is marked as failed, with `stopped` as the reason."""
        for job in self.jobs:
            if job.status().get("status") in (None, "running"):
                with suppress(InputError), job.locked():  # a job that holds its lock is alive, on the cluster
                    job.set_status("failed", stopped or "Its process ended without a result. Was it killed?")
        return [job for job in self.jobs if not job.is_finished and not job.is_dry_run]


def _grid(overrides: Sequence[Override]) -> Iterator[tuple[str, ...]]:
    """Each job's overrides, as Hydra's basic sweeper makes them."""
    axes = {}
    for each in overrides:
        if each.is_sweep_override() and not each.is_discrete_sweep():
            raise InputError(f"{each.input_line} is not a list of values. Write them out, or use range(...).")
        values = each.sweep_string_iterator() if each.is_sweep_override() else [each.get_value_element_as_str()]
        axes[each.get_key_element()] = [f"{each.get_key_element()}={value}" for value in values]
    return product(*axes.values())


def prepare(config: DictConfig) -> Sweep:
    """Runs once in the launching process, before any job."""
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
    for overrides in _grid(parsed):
        composed = loader.load_sweep_config(config, list(overrides))
        composed.hydra.job.num = len(jobs)
        if (job := RunFolder(folder / composed.hydra.sweep.subdir)) in jobs:
            raise InputError(f"The sweep holds the job {job.path.name} twice. List each value once.")
        jobs[job] = Settings.ahead_of_job(composed, job.path)
    replaced = [job for job, settings in jobs.items() if settings.config["overwrite"] and job.path.exists()]
    for job, settings in jobs.items():
        check_folder(job, settings)
    pending = [settings for job, settings in jobs.items() if job in replaced or not job.has_finished(settings.config)]
    errors = _check(pending)
    if errors and (replaced or len(errors) == len(jobs)):  # no job could run, or a mistake would cost earlier results
        raise errors[0]
    if errors:
        log.warning("%d job(s) will fail, the first with: %s", len(errors), errors[0])
    for job in replaced:
        with job.locked():
            job.clear()
    make_folder(folder)
    return Sweep(folder, list(jobs), len(jobs) - len(pending))


def _check(jobs: Sequence[Settings]) -> list[InputError]:
    """Read or download each data set once, and return the error of each job that is bound to fail."""
    errors, checked = [], dict[str, InputError | None]()
    for settings in jobs:
        try:
            plan = Plan.of(settings)
        except InputError as error:
            errors.append(error)
            continue
        plan.loop.take_one_device()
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
