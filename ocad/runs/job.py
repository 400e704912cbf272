"""One training run, alone or as a job of a sweep."""

import logging
import os
import shlex
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import torch
from hydra.types import RunMode
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from omegaconf import DictConfig, OmegaConf

from ocad.errors import InputError, Interrupted, stop_on_signals
from ocad.evaluation.results import Results
from ocad.models import Model
from ocad.runs.config import INHERITED_FOLDER
from ocad.runs.devices import share_cores, visible_gpus, worker_gpu
from ocad.runs.folder import RunFolder
from ocad.runs.plan import Plan, Settings
from ocad.runs.results import describe_data, save_results
from ocad.runs.tracking import Tracker
from ocad.tables.writer import table_writer
from ocad.training import Fitted, fit
from ocad.training.width_search import search_width

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    settings: Settings
    folder: RunFolder
    sweep: str | None = None
    """The sweep's name. Its jobs record even a bad setting in their folder."""
    swept: tuple[str, ...] = ()
    gpu: int | None = None
    say: Callable[[str], None] | None = None
    """Where lines about its progress go, besides the log."""

    @classmethod
    def of(cls, config: DictConfig, hydra: Any, say: Callable[[str], None] | None = None) -> Self:
        """The job that Hydra has composed. In a local sweep it takes its share of the cores, and a GPU."""
        settings, folder, gpu = Settings.of(config, hydra.runtime), Path(hydra.sweep.dir), None
        if hydra.mode is not RunMode.MULTIRUN:
            return cls(settings, RunFolder(folder), say=say)
        if "n_jobs" in hydra.launcher:
            share_cores(hydra.launcher.n_jobs)
            if gpus := visible_gpus(settings.config["trainer"]["accelerator"]):
                gpu, _ = worker_gpu(folder / ".gpus", gpus)
        swept = tuple(OmegaConf.create({"keys": "${swept:}"})["keys"])
        return cls(settings, RunFolder(folder / hydra.sweep.subdir), folder.resolve().name, swept, gpu)

    def run(self) -> bool:
        """Train, resume or skip, and return whether there was work to do."""
        config = self.settings.config | {"swept": list(self.swept)}
        plan = None if self.sweep else self._plan()
        if plan:
            if not config["overwrite"]:
                self.folder.check_holds(config)
            plan.data.check()  # a mistake must neither cost the earlier run nor leave a folder behind
        with self.folder.locked(), _logging_to(self.folder.log):
            if plan and config["overwrite"]:  # a sweep clears its folders before the launch, so a requeued job resumes
                self.folder.clear()
            self.folder.check_holds(config)
            if plan:
                self.folder.check_rows(plan.data.train.fingerprint())
            if self.folder.is_finished:
                return False
            self.folder.start(config)
            tracker = Tracker()
            with self._recording_failure(tracker):
                tracker.start(config, self.folder.path, self.sweep)
                self._train(plan or self._plan(), tracker)
            tracker.finish(0)
        return True

    def help_train(self) -> None:
        """All that the other processes of DDP do."""
        logging.disable(logging.WARNING)
        self._fit(self._plan(), Tracker())

    def _plan(self) -> Plan:
        plan = Plan.of(self.settings)
        if self.gpu is not None:
            plan.loop.devices = [self.gpu]
        plan.loop.check_devices()
        if plan.loop.is_distributed and (self.settings.config["search_widths"] or not plan.has_network):
            raise InputError("Only a single network trains on several devices. Pass trainer.devices=1.")
        return plan

    def _tell(self, line: str) -> None:
        log.info(line)
        if self.say:
            self.say(line)

    def _train(self, plan: Plan, tracker: Tracker) -> None:
        data, folder = plan.data, self.folder
        device = plan.loop.device_names() if plan.has_network else "cpu"
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
        folder.set_status("running", device=device, visible_gpus=gpus, threads=torch.get_num_threads())
        data.check()
        folder.check_rows(rows := data.train.fingerprint())
        folder.set_status("running", train_rows=rows)
        for line in describe_data(data):
            self._tell(line)
        for remark in (remarks := data.remarks()):
            log.warning(remark)
        found = {}
        if widths := self.settings.config["search_widths"]:
            build = partial(self.settings.build, "model", Model)
            found["width"] = search_width(widths, build, data, plan.loop)
            plan = replace(plan, model=build(**found))
            self._tell(f"The width search chose {found['width']}.")
        if folder.checkpoint.exists():
            self._tell(f"Resuming from {folder.checkpoint}.")
        fitted = self._fit(plan, tracker)
        epochs = f"{len(fitted.history)} epoch(s), keeping epoch {fitted.best_epoch}, " if fitted.history else ""
        self._tell(f"Trained {epochs}in {fitted.detector.origin.fit_seconds:.1f} s on {device}.")
        for remark in plan.model.remarks:
            log.warning(remark)
        self._save(fitted, test_rows := data.test.fingerprint())
        results = Results.of(fitted.detector, data.test, data.seen)
        metrics = results.metrics | data.measure(fitted.detector) | found
        metrics |= {"epochs": fitted.detector.origin.epochs, "fit_seconds": fitted.detector.origin.fit_seconds}
        plots = save_results(results, metrics, folder.path, data)
        tracker.results(metrics, plots)
        folder.set_status("finished", test_rows=test_rows, remarks=[*remarks, *plan.model.remarks])

    def _fit(self, plan: Plan, tracker: Tracker) -> Fitted:
        if plan.loop.is_distributed:
            os.environ[INHERITED_FOLDER] = str(self.folder.path)
        return fit(
            plan.model,
            plan.data,
            plan.loop,
            fpr=self.settings.config["fpr"],
            checkpoint=self.folder.checkpoint,
            on_epoch=tracker.epoch,
            callbacks=[_OwnSignals(), TQDMProgressBar()] if self.say and sys.stdout.isatty() else [_OwnSignals()],
        )

    def _save(self, fitted: Fitted, test_rows: str) -> None:
        if fitted.history:
            with table_writer(self.folder.path / "history.csv") as write:
                write(pa.RecordBatch.from_pylist(fitted.history))
        if fitted.detector.scorer.network.can_be_saved:
            config = self.settings.config
            settings = {key: _absolute(key, value) for key, value in config["data"].items() if key != "_target_"}
            trained_on = {"data": config["choices"]["data"], "settings": settings, "test_rows": test_rows}
            replace(fitted.detector, origin=replace(fitted.detector.origin, **trained_on)).save(self.folder.detector)

    @contextmanager
    def _recording_failure(self, tracker: Tracker) -> Iterator[None]:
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
            tracker.finish(1)
            if isinstance(error, Interrupted) and self.say and self.folder.checkpoint.exists():
                self.say(f"To resume, run the same command with output_dir={shlex.quote(str(self.folder.path))}")
            raise


def _absolute(key: str, value: Any) -> Any:
    """So that the test rows are found again from any folder."""
    if key not in ("root", "train", "test") or value is None:
        return value
    if isinstance(value, list):
        return [_absolute(key, each) for each in value]
    return str(Path(str(value)).expanduser().absolute())


class _OwnSignals(Callback):
    """Lightning's handler waits for the batch to end and then exits with 0, as if all were well."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        stop_on_signals()

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        if trainer.strategy.launcher is not None:
            trainer.strategy.launcher.kill(signal.SIGTERM)


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    """Our messages and the libraries' warnings all go to the log. Only ours reach the terminal as well."""
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    loggers = [logging.getLogger(name) for name in ("ocad", "py.warnings")]
    logging.captureWarnings(True)
    try:
        for logger in loggers:
            logger.addHandler(handler)
            logger.propagate = False
        yield
    finally:
        logging.captureWarnings(False)
        for logger in loggers:
            logger.removeHandler(handler)
            logger.propagate = True
        handler.close()
