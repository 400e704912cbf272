"""A sweep, as the launching process sees it: which jobs belong to it, their folders, and whether they may run."""

import hashlib
import logging
import pickle
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, Literal

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from ocad.access import narrow
from ocad.data import DataModule
from ocad.data.base.known import KNOWN, named_groups
from ocad.errors import InputError
from ocad.evaluation.summary import TRAINING_KEYS
from ocad.runs.config import OWN_KEYS, Settings, explaining
from ocad.runs.devices import gpu_pool, is_local
from ocad.runs.folder import RunFolder, make_folder
from ocad.runs.job import check_folder, warn_of_edits
from ocad.runs.objective import Candidate, choose_objective
from ocad.runs.plan import Plan, build, build_model
from ocad.runs.shared_rows import SHARED_ROWS
from ocad.runs.slurm_queue import Queue
from ocad.settings import (
    Count,
    ForeignKeyError,
    Natural,
    NonNegative,
    Positive,
    SettingError,
    checked,
    defaults,
    is_under,
)

_OF_NETWORKS = ("trainer", "optimizer", "scheduler", "callbacks", "data.batch_size", "data.epoch_steps")
_OF_SAMPLING = ("data.sampler", "data.sampler_args", "data.resample")
_LONGEST_NAME = 150

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Member:
    overrides: tuple[str, ...]
    number: int
    folder: RunFolder
    settings: Settings
    composed: bytes
    """Hydra's config, pickled. Composing it again would take a good part of a small job's time."""

    @property
    def is_done(self) -> bool:
        return self.folder.has_finished(self.settings.config)


class Sweep:
    """A grid admits all its jobs before the first starts. Any other sweeper's are admitted batch by batch."""

    current: ClassVar["Sweep | None"] = None
    """Hydra makes the sweeper and the launcher from their configs alone, and this is how they find it."""

    def __init__(self, config: DictConfig, say: Callable[[str], None]) -> None:
        self.config, self.say, self.folder = config, say, Path(config.hydra.sweep.dir)
        self.loader = GlobalHydra.instance().config_loader()
        preset = [f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items()]
        typed: Any = OmegaConf.to_container(config.hydra.overrides.task)  # each job resolves a ${...} with its own keys
        parsed = OverridesParser.create(self.loader).parse_overrides([*preset, *typed])
        self.overrides = list({each.get_key_element(): each for each in parsed}.values())
        swept = [key for key, each in {each.key_or_group: each for each in parsed}.items() if each.is_sweep_override()]
        for key in swept:
            if key in ("launcher", "output_dir") or key.partition(".")[0] == "search":
                raise InputError(f"{key} cannot be swept: all jobs of a sweep share it.")
        self.swept = swept
        _name_jobs(swept, [each.get_key_element().lstrip("+") for each in parsed], config.seed)
        _check_launcher(config)
        self.inspector = Inspector(is_local(config.hydra))
        self.members: dict[tuple[str, ...], Member] = {}
        self.resources = ExitStack()
        """What the launcher keeps from batch to batch."""
        self.verdict: list[str] = []
        """What a search has found so far."""
        self._candidates: list[Candidate] = []

    @classmethod
    def running(cls) -> "Sweep":
        if cls.current is None:
            raise InputError("ocad's launchers and its search work only in ocad-train.")
        return cls.current

    @property
    def is_grid(self) -> bool:
        return bool(self.config.hydra.sweeper["_target_"].endswith(("BasicSweeper", "ocad_plugins.GridSweeper")))

    @property
    def is_search(self) -> bool:
        return bool(self.config.hydra.sweeper["_target_"].endswith("ocad_plugins.SearchSweeper"))

    def admit_grid(self) -> list[Member]:
        """A sampler that lacks a swept key runs once, without it. A key that no job has stays, and fails them."""
        jobs = list(_grid(self.overrides))
        trimmed = list(map(self.without_foreign_keys, jobs))
        if {key for job in trimmed for key in _given(job)} == _given(jobs[0]).keys() and trimmed != jobs:
            jobs = list(dict.fromkeys(trimmed))
        return self._admit(jobs)

    def without_foreign_keys(self, job: Sequence[str]) -> tuple[str, ...]:
        """Without the overrides that are for another sampler, loss or peer than its own."""
        if not any(key.startswith(OWN_KEYS) for key in _given(job)):
            return tuple(job)
        try:
            Plan.of(self.compose(job).settings)
        except ForeignKeyError as error:
            if error.key in _given(job):
                return self.without_foreign_keys([each for each in job if error.key not in _given([each])])
        except InputError:  # it is reported when the job is inspected
            pass
        return tuple(job)

    def admit(self, batch: Sequence[Sequence[str]]) -> list[Member]:
        """Those that are new are checked, and make room if they are to overwrite."""
        jobs = [tuple(each) for each in batch]
        if new := [each for each in dict.fromkeys(jobs) if each not in self.members]:
            self._admit(new)
        return [self.members[each] for each in jobs]

    def compose(self, overrides: Sequence[str], number: int = 0) -> Member:
        with explaining(overrides):
            composed = self.loader.load_sweep_config(self.config, list(overrides))
            composed.hydra.job.num, composed.hydra.job.id = number, str(number)
            packed = pickle.dumps(composed)
            folder = RunFolder(self.folder / composed.hydra.sweep.subdir)
            return Member(tuple(overrides), number, folder, Settings.ahead_of_job(composed, folder.path), packed)

    def end(self) -> None:
        self.resources.close()
        narrow(self.folder / "multirun.yaml")
        SHARED_ROWS.clear()
        Sweep.current = None

    def unfinished(self, stopped: str | None) -> list[RunFolder]:
        """After the end. A job that left no word is marked as failed, unless Slurm may still have it."""
        folders = [each.folder for each in self.members.values() if not each.is_done and not each.folder.is_dry_run]
        for folder in folders:
            if not folder.submission():
                folder.mark_dead(stopped or "Its process ended without a result. Was it killed?")
        return folders

    @staticmethod
    def restore_replaced(failed: Sequence[RunFolder]) -> int:
        """Once their failures have been reported. Returns how many had an earlier run."""
        restored = 0
        for folder in failed:
            if not folder.submission() and folder.status().get("status") == "failed":
                with suppress(InputError), folder.locked():
                    restored += folder.restore_replaced()
        return restored

    def _admit(self, jobs: Sequence[tuple[str, ...]]) -> list[Member]:
        new = [self.compose(overrides, number) for number, overrides in enumerate(jobs, len(self.members))]
        taken = {each.folder for each in self.members.values()}
        for member in new:
            if member.folder in taken:
                raise InputError(f"The sweep holds the job {member.folder.path.name} twice. List each value once.")
            taken.add(member.folder)
            check_folder(member.folder, member.settings)
            if member.folder.has_work and not member.settings.config["overwrite"]:
                self.inspector.check_rows(member.folder, member.settings)
        replaced = [each for each in new if each.settings.config["overwrite"] and each.folder.path.exists()]
        self._inspect([each for each in new if not each.is_done or each.settings.config["overwrite"]], new, replaced)
        clear_all([member.folder for member in replaced])
        warn_of_edits([(each.folder, each.settings) for each in new])
        make_folder(self.folder)
        self.members |= {each.overrides: each for each in new}
        return new

    def _inspect(self, pending: Sequence[Member], new: Sequence[Member], replaced: Sequence[Member]) -> None:
        found = [self.inspector.inspect(each.settings) for each in pending]
        errors = [each for each in found if isinstance(each, InputError)]
        would_cost_results = any(each.folder.has_work for each in replaced)
        if errors and (would_cost_results or (self.is_grid and len(errors) == len(new))):
            raise errors[0]
        if self.is_grid and not errors and len(found) == len(new):
            _refuse_idle_sweep(self.swept, [each for each in found if isinstance(each, Candidate)])
        if errors:
            log.warning("%d job(s) will fail, the first with: %s", len(errors), errors[0])
        if not self.is_grid and not self.is_search:  # another sweeper, which will compare what the jobs return
            self._candidates += [each for each in found if isinstance(each, Candidate)]
            choose_objective("auto", self._candidates)


def clear_all(folders: Sequence[RunFolder]) -> None:
    """Or none of them, if any is still a live job's."""
    submitted: dict[str | None, dict[str, RunFolder]] = defaultdict(dict)
    for folder in folders:
        if (submission := folder.submission()) and shutil.which("squeue"):
            submitted[submission.get("cluster")][submission["task"]] = folder
    for cluster, tasks in submitted.items():
        for task in sorted(Queue(cluster).still_there(tasks)):
            raise InputError(
                f"Slurm's task {task} is still to write {tasks[task].path}.\n"
                f"Drop overwrite=true to wait for it, or run `scancel {task}` first."
            )
    for folder in folders:
        with folder.locked():
            folder.check_is_ours()
    for folder in folders:
        with folder.locked():
            folder.clear()


def _grid(overrides: Sequence[Override]) -> Iterator[tuple[str, ...]]:
    """Each job's overrides, as Hydra's basic sweeper makes them."""
    axes = []
    for each in overrides:
        if each.is_sweep_override() and not each.is_discrete_sweep():
            raise InputError(
                f"{each.input_line} is not a list of values. Write them out, use range(...), or add search=optuna."
            )
        values = each.sweep_string_iterator() if each.is_sweep_override() else [each.get_value_element_as_str()]
        axes.append([f"{each.get_key_element()}={value}" for value in values])
    return product(*axes)


class Inspector:
    """What can be found out about jobs before they run, with each data set read once."""

    def __init__(self, is_local: bool) -> None:
        self.is_local = is_local
        self._groups: dict[str, list[str] | InputError] = {}
        self._rows: dict[tuple[str, int, bool], str | None] = {}

    def inspect(self, settings: Settings) -> Candidate | InputError:
        """The error of a job that is bound to fail. One that would harm the others is raised."""
        try:
            plan = Plan.of(settings)
        except InputError as error:
            return error
        self._refuse_ddp(plan)
        groups, data = self._anomaly_groups(settings, plan.data), plan.data
        if isinstance(groups, InputError):
            return groups
        if data.known is not None and not named_groups(data.seen, data.known):
            groups = [KNOWN] if data.known else []
        has_development = bool(set(groups) - set(data.seen)) and not plan.model.trains_on_all_anomalies
        validation_anomalies = data.synthetic_ratio > 0, bool(data.seen)
        return Candidate(settings, has_development, plan.has_network, validation_anomalies, data.fits_all)

    def check_rows(self, folder: RunFolder, settings: Settings) -> None:
        """The seed is part of the source, since it may decide which rows are held out to test."""
        seed = settings.config["seed"]
        leave_rows_alone = [key.removeprefix("data.") for key in TRAINING_KEYS if key != "data.max_rows"]
        data = build(settings, "data", DataModule, seed=seed)
        build_model(settings).instruct(data)
        source = (_source(settings, leave_rows_alone), seed, data.checks_cells)
        if source not in self._rows:
            try:
                self._rows[source] = data.prepared_set.fingerprint()
            except InputError as error:
                self._rows[source] = None
                log.warning("Earlier results are taken as they are, since their data cannot be read: %s", error)
        if (rows := self._rows[source]) and folder.has_other_rows(rows):
            folder.check_rows(data)

    def _refuse_ddp(self, plan: Plan) -> None:
        loop = plan.loop
        loop.take_one_device()
        if self.is_local and gpu_pool(loop.accelerator, loop.devices):
            loop.devices = 1  # they are the GPUs that the jobs share
        elif self.is_local and loop.is_distributed:
            loop.check_devices()  # a missing GPU is the better thing to hear of
        if loop.is_distributed:
            raise InputError(
                "A sweep cannot use DDP, whose processes would each start the whole sweep again.\n"
                "Drop trainer.devices and use launcher=local for a job on each GPU, or drop -m."
            )

    def _anomaly_groups(self, settings: Settings, data: DataModule) -> list[str] | InputError:
        """This also downloads the data and fills the cache, so that no two jobs do."""
        source = _source(settings, defaults(DataModule).keys() - {"known"})
        if source not in self._groups:
            try:
                self._groups[source] = data.train.anomaly_groups
                _ = data.test
            except InputError as error:
                self._groups[source] = error
        return self._groups[source]


def _refuse_idle_sweep(swept: Sequence[str], jobs: Sequence[Candidate]) -> None:
    """A job may ignore a key that another needs. If all ignore a swept one, their folders would only look different."""
    for key in swept:
        if is_under(key, _OF_NETWORKS) and not any(each.has_network for each in jobs):
            raise InputError(f"{key} is swept, but reaches nothing: a baseline has no training loop. Drop it.")
        if is_under(key, _OF_SAMPLING) and not any(each.validation_anomalies[0] for each in jobs):
            raise InputError(f"{key} is swept, but reaches nothing: these jobs draw no synthetic rows. Drop it.")


def _source(settings: Settings, left_out: Collection[str]) -> str:
    return repr([(key, value) for key, value in settings.config["data"].items() if key not in left_out])


def _check_launcher(config: DictConfig) -> None:
    resolved: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
    if not resolved["_target_"].endswith("SlurmLauncher"):
        return
    try:
        _check_slurm(**config.get("launcher", {}))
    except SettingError as error:
        raise InputError(f"launcher.{error}") from None
    for command in ("sbatch", "srun", "squeue", "scontrol"):
        if not shutil.which(command):
            raise InputError(
                f"launcher=slurm needs {command}, which is not on PATH. Run it on the cluster's login node."
            )


@checked
def _check_slurm(
    *,
    cpus: Count | None = None,
    memory_gb: Positive | None = None,
    minutes: Count = 1,
    pack: Count | Literal["auto"] = 1,
    turns: Count = 1,
    parallel: Count = 1,
    requeues: Natural = 0,
    suspended_minutes: NonNegative = 0,
    **others: Any,
) -> None:
    """The annotations do the checking."""


def job_name(swept: Sequence[str], overrides: Sequence[str]) -> str:
    """Such as `model.width-119_seed-0`: free of what Hydra or a shell would want quoted."""
    given = {key: value.lower() if value in ("True", "False") else value for key, value in _given(overrides).items()}
    keys = dict.fromkeys(
        [*(key for key in swept if key != "seed" and (key in given or not key.startswith(OWN_KEYS))), "seed"]
    )
    name = "_".join(f"{key}-{given.get(key, 0)}" for key in keys)
    safe = re.sub(r"[^A-Za-z0-9_.+-]+", "+", name)
    if safe == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{safe[:_LONGEST_NAME]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _name_jobs(swept: Sequence[str], fixed: Sequence[str], seed: int) -> None:
    """Hydra hands its resolvers to the workers, so these reach every job."""

    def name(overrides: Sequence[str]) -> str:
        # Another sweeper may keep its space in a config of its own, and then its keys first show here.
        unannounced = [key for key in _given(overrides) if key not in (*fixed, *swept, "search.trial")]
        return job_name([*swept, *unannounced], [f"seed={seed}", *overrides])

    OmegaConf.register_new_resolver("job_name", name, replace=True)
    OmegaConf.register_new_resolver("swept", partial(list, swept), replace=True)


def _given(overrides: Sequence[str]) -> dict[str, str]:
    return {key.lstrip("+"): value for key, _, value in (override.partition("=") for override in overrides)}
