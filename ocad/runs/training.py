"""The work of one run: from its plan to the files in its folder."""

import logging
import math
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import torch
from lightning.pytorch.callbacks import Callback, EarlyStopping, ModelCheckpoint, ProgressBar, TQDMProgressBar

from ocad.atomic import write_json
from ocad.detector import Detector
from ocad.errors import InputError
from ocad.evaluation.metrics import Metrics, development_figures
from ocad.evaluation.results import Results
from ocad.runs.config import Settings, with_full_paths
from ocad.runs.folder import DRY_RUN, RunFolder
from ocad.runs.objective import VALIDATION
from ocad.runs.plan import Plan, build_model
from ocad.runs.pruning import Pruning
from ocad.runs.results import all_metrics, describe_data, remarks_on_known, save_results, treatment, warn_of_oddities
from ocad.runs.tracking import Tracker
from ocad.tables.writer import table_writer
from ocad.training import Fitted, fit
from ocad.training.callbacks import Epoch
from ocad.training.width_search import search_width

_OUR_FIGURES = ("epoch", "train_loss", "val_loss", "val_chance", "dev_aupr", *VALIDATION)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Training:
    settings: Settings
    folder: RunFolder
    tracker: Tracker
    tell: Callable[[str], None]
    show_progress: bool = False

    def run(self, plan: Plan) -> Metrics:
        data, folder = plan.data, self.folder
        devices = plan.loop.device_names() if plan.has_network else ["cpu"]
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
        folder.set_status("running", device=",".join(devices), visible_gpus=gpus, threads=torch.get_num_threads())
        data.check()
        folder.narrow()
        folder.set_status("running", train_rows=folder.check_rows(data))
        for line in describe_data(data):
            self.tell(line)
        remarks = [*data.remarks(), *remarks_on_known(data), *(plan.loop.remarks() if plan.has_network else ())]
        for remark in remarks:
            log.warning(remark)
        found: Metrics = {}
        if widths := self.settings.config["search_widths"]:
            found["width"] = search_width(widths, partial(build_model, self.settings), data, plan.loop)
            plan = replace(plan, model=build_model(self.settings, **found))
            self.tell(f"The width search chose {found['width']}.")
        pruning = Pruning.of(self.settings, folder) if plan.has_network else None
        if pruning:
            plan = replace(plan, callbacks=[*plan.callbacks, pruning])
        detector, validation, is_cut_off = self._train(plan, devices)
        placed = detector.to(devices[0])
        if not plan.model.trains_on_all_anomalies and data.prepared_set.development:
            found |= development_figures(placed.scorer, *data.prepared_set.development, data.prepared_set.families)
            detector = replace(detector, origin=replace(detector.origin, dev_aupr=found["dev_aupr"]))
        results = Results.of(placed, data.test, data.seen_groups)
        metrics = all_metrics(results, placed, data, plan.measures) | found
        if self.settings.is_dry_run:
            folder.set_status(DRY_RUN)
            return metrics
        warn_of_oddities(results, metrics, detector.stage)
        self.tracker.results(results, metrics, self._save(plan, detector, results, metrics))
        folder.set_status(
            "finished",
            gpu_name=torch.cuda.get_device_name(devices[0]) if devices[0].startswith("cuda") else None,
            validation=validation,
            test_rows=detector.origin.test_rows,
            remarks=[*remarks, *plan.model.remarks],
            treatment=asdict(treatment(plan.model, data)),
            cut_off=is_cut_off,
            pruned=bool(pruning and pruning.has_stopped_it),
            curve=pruning.curve if pruning else None,
        )
        folder.forget_replaced()
        return metrics

    def _save(self, plan: Plan, detector: Detector, results: Results, metrics: Metrics) -> list[Path]:
        """Returns the plots."""
        if not self.settings.keeps_all:
            write_json(self.folder.path / "metrics.json", metrics)
            return []
        if detector.scorer.network.can_be_saved:
            detector.save(self.folder.detector)
        elif plan.has_network:
            log.warning("No detector file is written, since %s has no kind=.", type(plan.model.network).__name__)
        return save_results(results, metrics, self.folder.path, plan.data)

    def fit(self, plan: Plan) -> Fitted:
        """The part that all processes of DDP share."""
        return fit(
            plan.model,
            plan.data,
            plan.loop,
            fpr=self.settings.config["fpr"],
            checkpoint=None if self.settings.is_dry_run else self.folder.checkpoint,
            callbacks=self._callbacks(plan),
            logger=self.tracker.logger,
            on_epoch=self.tracker.epoch,
            keep_weights=self.settings.keeps_all,
        )

    def _callbacks(self, plan: Plan) -> list[Callback]:
        for each in plan.callbacks if plan.has_network else ():
            if isinstance(each, ModelCheckpoint) and each.dirpath is None:
                each.dirpath = str((self.folder.path / "checkpoints").resolve())
            watches_development = isinstance(each, EarlyStopping | ModelCheckpoint) and each.monitor == "dev_aupr"
            if watches_development and not plan.data.prepared_set.development:
                raise InputError(
                    f"{type(each).__name__} monitors dev_aupr, but the training rows have no labelled anomalies that "
                    "are not seen.\nMonitor val_loss instead."
                )
        has_bar = any(isinstance(each, ProgressBar) for each in plan.callbacks)
        wants_bar = self.show_progress and "enable_progress_bar" not in plan.loop.extra
        return [*plan.callbacks, TQDMProgressBar()] if wants_bar and not has_bar else plan.callbacks

    def _train(self, plan: Plan, devices: list[str]) -> tuple[Detector, dict[str, float | None], bool]:
        """The detector with all that it records of its origin, the kept epoch's figures, and whether it was cut off."""
        data, config, resuming = plan.data, self.settings.config, self.folder.checkpoint.exists()
        if resuming:
            self.tell(f"Resuming from {self.folder.checkpoint}.")
        fitted = self.fit(plan)
        origin, history = fitted.detector.origin, fitted.history
        epochs = f"{len(history)} epoch(s), keeping epoch {fitted.best_epoch}, " if history else ""
        ending = " It hit trainer.max_epochs before it converged." if fitted.is_cut_off else ""
        self.tell(f"Trained {epochs}in {origin.fit_seconds:.1f} s on {','.join(devices)}.{ending}")
        if resuming and fitted.stopped_early:
            why = "its validation loss is 0" if history[-1]["val_loss"] == 0 else "trainer.patience ran out"
            log.warning("The run stopped early, after epoch %d: %s.", len(history), why)
        for remark in plan.model.remarks:
            log.warning(remark)
        if history and self.settings.keeps_all:
            _write_history(history, self.folder.path / "history.csv")
        # With full paths, the test rows are found again from any folder.
        keys = with_full_paths({key: value for key, value in config["data"].items() if key != "_target_"}, Path.cwd())
        origin = replace(origin, data=config["choices"]["data"], settings=keys, test_rows=data.test.fingerprint())
        kept = next((epoch for epoch in history if epoch["epoch"] == fitted.best_epoch), {})
        validation = {name: kept.get(name) for name in (*VALIDATION, "val_chance")}
        origin = replace(origin, seen=data.seen_groups, logged=_own_figures(kept))
        return replace(fitted.detector, origin=origin), validation, fitted.is_cut_off


def _own_figures(epoch: Epoch) -> dict[str, float]:
    """Those that a user's model or callback has logged."""
    logged = {name: value for name, value in epoch.items() if name not in _OUR_FIGURES and value is not None}
    return {name: value for name, value in logged.items() if math.isfinite(value)}


def _write_history(history: list[Epoch], path: Path) -> None:
    names = dict.fromkeys(name for epoch in history for name in epoch)
    with table_writer(path) as write:
        write(pa.record_batch({name: [epoch.get(name) for epoch in history] for name in names}))
