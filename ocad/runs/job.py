"""One run, alone or as a job of a sweep: whether it may use its folder, and what it leaves there if it fails."""

import logging
import shlex
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from ocad.access import afresh, create_folder, narrow_all_in, note_read
from ocad.errors import InputError, Interrupted, listing
from ocad.evaluation.metrics import Metrics
from ocad.models import NetworkModel
from ocad.runs.config import Settings, output_folder
from ocad.runs.devices import OWN_GPU, gpu_pool, is_local, pack_size
from ocad.runs.folder import RunFolder
from ocad.runs.logs import logging_to
from ocad.runs.plan import Plan, build_logger
from ocad.runs.shared_rows import SHARED_ROWS
from ocad.runs.tracking import Tracker, WandbSettings, WandbTracker
from ocad.runs.training import Training
from ocad.settings import PATH_KEYS
from ocad.tables import find_files
from ocad.training.checkpoints import read_checkpoint
from ocad.triage.verdicts import refuse_if_judged

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    status: Literal["finished", "skipped", "dry run"]
    metrics: Metrics


@dataclass(frozen=True)
class Job:
    settings: Settings
    folder: RunFolder
    sweep: str | None = None
    """The sweep's name. Its jobs record even a bad setting in their folder."""
    swept: tuple[str, ...] = ()
    number: int | None = None
    """Its number in the sweep, if it runs beside others and must share the machine's GPUs with them."""
    say: Callable[[str], None] | None = None
    """Where lines about its progress go, besides the log. Only a command that says them may use DDP."""

    @classmethod
    def of(cls, config: DictConfig, hydra: Any, say: Callable[[str], None]) -> Self:
        """The job that Hydra is running."""
        settings = Settings.of(config, hydra)
        if hydra.mode is not RunMode.MULTIRUN:
            return cls(settings, RunFolder(output_folder(config, hydra)), say=say)
        folder = Path(hydra.runtime.cwd, hydra.sweep.dir) if hydra.job.chdir else Path(hydra.sweep.dir)
        is_packed = pack_size(config) > 1
        number = hydra.job.num if is_local(hydra) or is_packed else None
        swept = tuple(OmegaConf.create({"keys": "${swept:}"})["keys"])
        return cls(settings, RunFolder(folder / hydra.sweep.subdir), folder.resolve().name, swept, number)

    @afresh()
    def run(self) -> Outcome:
        """Train, resume or skip."""
        _note_inputs(self.settings)
        config, folder = self.settings.config | {"swept": list(self.swept)}, self.folder
        plan = None
        if not self.sweep:  # a mistake must neither cost the earlier run nor leave a folder behind
            check_folder(folder, self.settings)
            plan = self._plan()
            plan.data.check()
        with folder.locked(), logging_to(folder.log):
            if plan and config["overwrite"]:  # a sweep clears its folders before the launch, so a requeued job resumes
                folder.clear()
            folder.check_holds(config)
            if plan:
                folder.check_rows(plan.data)
            if not self.sweep:
                warn_of_edits([(folder, self.settings)])
            if folder.has_finished(config):
                return Outcome("skipped", folder.metrics())
            refuse_if_judged(folder.path / "scores.csv")
            if folder.set_aside_former_checkpoint():
                plan = None  # its data may have been read as that checkpoint wanted it
            note_read(folder.checkpoint)
            folder.start(config)
            with self._recording_failure(), self._tracking(config) as tracker:
                show_progress = self.say is not None and sys.stdout.isatty()
                metrics = Training(self.settings, folder, tracker, self._tell, show_progress).run(plan or self._plan())
            if folder.is_finished and not self.settings.keeps_all:
                folder.keep_only_metrics()
        return Outcome("dry run" if self.settings.is_dry_run else "finished", metrics)

    def help_train(self) -> None:
        """All that the other processes of DDP do."""
        logging.disable(logging.WARNING)
        Training(self.settings, self.folder, Tracker(), self._tell).fit(self._plan())

    def _plan(self) -> Plan:
        plan = Plan.of(self.settings)
        self._place(plan)
        if plan.start_from and isinstance(plan.model, NetworkModel):
            plan.model.start_from(read_checkpoint(plan.start_from, "Name another in start_from."), plan.data)
        elif self.sweep:
            plan = replace(plan, data=SHARED_ROWS.served(plan.data, self.settings))
            plan.model.instruct(plan.data)
        return plan

    def _place(self, plan: Plan) -> None:
        """Settle which devices it trains on. A sweep may give a baseline the keys for a GPU, and a node without one."""
        loop = plan.loop
        if plan.has_network and self.number is not None and (pool := gpu_pool(loop.accelerator, loop.devices)):
            loop.devices = [OWN_GPU.take(pool, self.number)]
        can_share = self.say and plan.has_network and not self.settings.config["search_widths"]
        if not can_share:
            loop.take_one_device()
        if plan.has_network:
            loop.check_devices()
        if loop.is_distributed and not can_share and (plan.has_network or self.say):
            raise InputError("Only ocad-train with a single network trains on several devices. Pass trainer.devices=1.")

    def _tell(self, line: str) -> None:
        log.info(line)
        if self.say:
            self.say(line)

    @contextmanager
    def _tracking(self, config: dict[str, Any]) -> Iterator[Tracker]:
        logger = None if self.settings.is_dry_run else build_logger(self.settings, self.folder.path)
        if isinstance(logger, WandbSettings):
            tracker: Tracker = WandbTracker(logger, self.folder.path, self.sweep)
        else:
            tracker = Tracker(logger)
        own_folder = tracker.folder_in(self.folder.path)
        if own_folder:
            create_folder(own_folder)
        tracker.start(config)
        exit_code = 1
        try:
            yield tracker
            exit_code = 0
        finally:
            tracker.finish(exit_code)
            if own_folder:
                narrow_all_in(own_folder)

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if isinstance(error, InputError | Interrupted):
                reason = error.reason if isinstance(error, Interrupted) else str(error)
                log.error(reason)
            else:
                reason = "".join(traceback.format_exception_only(error)).strip()
                log.exception("The run failed.")
            self.folder.set_status("failed", reason)
            if not self.sweep and not isinstance(error, Interrupted) and self.folder.restore_replaced():
                log.warning("The earlier run in %s is kept.", self.folder.path)
            if isinstance(error, Interrupted) and self.say and self.folder.checkpoint.exists():
                self.say(f"To resume, run the same command with output_dir={shlex.quote(str(self.folder.path))}")
            raise


def _note_inputs(settings: Settings) -> None:
    """A sweep's job starts to write before it reads them. One that is missing is refused then."""
    for key in set(PATH_KEYS) - {"root"}:
        if isinstance(named := settings.config["data"].get(key), str | list):
            with suppress(InputError):
                for path in find_files(named if isinstance(named, str) else map(str, named)):
                    note_read(path)


def check_folder(folder: RunFolder, settings: Settings) -> None:
    """Refuse a run that would cost the work in this folder unasked."""
    config = settings.config
    if settings.is_dry_run and folder.has_work:
        raise InputError(f"{folder.path} holds a run, which a dry run must not replace. Choose another output_dir.")
    start = config["start_from"] and Path(str(config["start_from"])).expanduser().resolve()
    if start and folder.path.resolve() in (start, start.parent):
        raise InputError(
            f"start_from names this run's own folder, {folder.path}. Choose another output_dir.\n"
            "To train that run further, drop start_from and raise trainer.max_epochs."
        )
    if config["overwrite"]:
        folder.check_is_ours()
    else:
        folder.check_holds(config)


def warn_of_edits(runs: Sequence[tuple[RunFolder, Settings]]) -> None:
    """An edit may have nothing to do with these runs, so it is for the user to say whether they still hold."""
    edits = [edited for folder, settings in runs if (edited := folder.edited_modules(settings.config))]
    if edits:
        log.warning(
            "Your code in %s has changed since %d run(s) were trained with it. Their work is kept as it is.\n"
            "To train them again, pass overwrite=true.",
            listing(sorted({name for edited in edits for name in edited})),
            len(edits),
        )
