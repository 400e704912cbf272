"""A sweep, as the launching process sees it: which jobs belong to it, and whether they may run."""

import logging
import pickle
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from ocad.access import narrow
from ocad.errors import InputError
from ocad.runs.config import explaining
from ocad.runs.folder import RunFolder, make_folder
from ocad.runs.inspection import Inspector, refuse_idle_sweep
from ocad.runs.job import check_folder, warn_of_edits
from ocad.runs.launcher_settings import check_launcher, is_local
from ocad.runs.naming import name_jobs
from ocad.runs.objective import Candidate, choose_objective
from ocad.runs.queue import Queue
from ocad.runs.settings import Settings
from ocad.runs.shared_rows import SHARED_ROWS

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
        name_jobs(swept, [each.get_key_element().lstrip("+") for each in parsed], config.seed)
        check_launcher(config)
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
        return self._admit(list(_grid(self.overrides)))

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
            refuse_idle_sweep(self.swept, [each for each in found if isinstance(each, Candidate)])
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
