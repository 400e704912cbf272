"""Experiment tracking, with a Lightning logger or with wandb.

wandb is an onlooker: it gets a copy of everything, and no file or exit code depends on it.
"""

import hashlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any, Literal

import numpy as np
from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.loggers.logger import DummyLogger

from ocad.atomic import write_text
from ocad.evaluation.metrics import Metrics, precision_recall
from ocad.evaluation.results import Results
from ocad.runs.folder import RunFolder, identity
from ocad.settings import checked, flatten, plain_key
from ocad.training.callbacks import Epoch

START_SECONDS = 15
"""How long wandb's server has to answer."""
_TABLE_COLUMNS = ["anomalies", "aupr", "prevalence", "auroc", "recall", "fpr"]
_LONGEST_NAME, _LONGEST_TAG = 128, 64
_OLDER_MODES = {"dryrun": "offline", "run": "online"}
_CURVE_POINTS = 101

log = logging.getLogger(__name__)


@contextmanager
def _forgiving() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - whatever wandb raises, the run goes on
        log.warning("wandb failed, and the run goes on without it: %s", _reason(error))


def _reason(error: Exception) -> str:
    return (str(error).splitlines() or [type(error).__name__])[0]


class Tracker:
    """Gives a Lightning logger what the Trainer does not: the run's config before training, and its results after."""

    def __init__(self, logger: Logger | None = None) -> None:
        self.logger = logger or DummyLogger()

    def folder_in(self, run: Path) -> Path | None:
        """Where the logger writes, if that is a folder of its own in the run's."""
        folder = self.logger.log_dir and Path(self.logger.log_dir)
        return folder if folder and run in folder.parents else None

    def start(self, config: Mapping[str, Any]) -> None:
        self.logger.log_hyperparams(_flat_config(config))

    def epoch(self, epoch: Epoch) -> None:
        """The logger has heard of it from the Trainer."""

    def results(self, results: Results, metrics: Metrics, plots: Sequence[Path]) -> None:
        self.logger.log_metrics(_final_numbers(metrics))

    def finish(self, exit_code: int) -> None:
        self.logger.finalize("failed" if exit_code else "success")
        if isinstance(self.logger, WandbLogger):  # or the next job in the same process would join this run
            with _forgiving():
                self.logger.experiment.finish(exit_code)


def _numbers(metrics: Metrics) -> dict[str, Any]:
    return {key.replace(".", "/"): value for key, value in flatten(metrics) if isinstance(value, int | float)}


def _final_numbers(metrics: Metrics) -> dict[str, Any]:
    """`dev_aupr` is a curve, to which the kept epoch's value would add a false last point."""
    return {key: value for key, value in _numbers(metrics).items() if key != "dev_aupr"}


def _flat_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """`setting` is the same for all seeds of one point of a sweep, so that panels can group by it."""
    flat = {key: value for key, value in identity(config).items() if not key.endswith("_target_")}
    choices = {f"{group}.{key}": choice for group, choice in config["choices"].items() for key in ("name", "option")}
    values = flat | config["choices"]
    setting = " ".join(f"{key}={values.get(key)}" for key in config.get("swept", ()) if key != "seed")
    trial = {"search_trial": config["search"]["trial"]} if config.get("search") else {}
    return choices | flat | trial | {"setting": setting or "default"}


class WandbSettings:
    @checked
    def __init__(
        self,
        *,
        mode: Literal["offline", "online", "disabled", "shared", "dryrun", "run"],
        project: str,
        entity: str | None,
        group: str | None,
        tags: list[str],
    ) -> None:
        self.mode: Any = _OLDER_MODES.get(mode, mode)
        self.project, self.entity, self.group, self.tags = project, entity, group, tags


def _with_plain_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Each key also stays as it is, as a command line spells it."""
    return {plain_key(key): value for key, value in values.items()} | dict(values)


def _shortened(name: str, longest: int = _LONGEST_NAME) -> str:
    """wandb's server would refuse a longer one, and for an offline run only once that is synced."""
    if len(name) <= longest:
        return name
    return f"{name[: longest - 7]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


class _DirectCalls(WandbLogger):
    """Passes on what callbacks log themselves. What `self.log` gave comes with `epoch`, in a row of the history."""

    @_forgiving()
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if "epoch" not in metrics:
            self.experiment.log(dict(metrics))


class WandbTracker(Tracker):
    """One wandb run for a job however often it is resumed, with a row for each epoch, as in `history.csv`."""

    def __init__(self, settings: WandbSettings, folder: Path, sweep: str | None) -> None:
        super().__init__()
        self.settings, self.folder, self.sweep = settings, folder.resolve(), sweep
        self.run: Any = None
        self.uploaded_epochs = 0

    def folder_in(self, run: Path) -> Path | None:
        return None if self.settings.mode == "disabled" else run / "wandb"

    @_forgiving()
    def start(self, config: Mapping[str, Any]) -> None:
        if self.settings.mode == "disabled":
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        try:
            self.run = self._begin(config, self.settings.mode, self._run_id())
        except wandb.Error as error:
            if self.settings.mode == "offline":
                raise
            log.warning("wandb cannot be reached, so this run is recorded offline: %s", _reason(error))
            # wandb still holds the id of the attempt that failed.
            self.run = self._begin(config, "offline", token_hex(6))
        self.logger = _DirectCalls(experiment=self.run, save_dir=self.folder)
        self.uploaded_epochs = self.run.summary.get("epoch", 0) if self.run.resumed else 0

    def _begin(self, config: Mapping[str, Any], mode: Any, run_id: str) -> Any:
        import wandb

        write_text(self.folder / "wandb" / "run-id", run_id)
        group = self.settings.group or self.sweep
        return wandb.init(
            mode=mode,
            project=_shortened(self.settings.project),
            entity=self.settings.entity,
            group=group and _shortened(group),
            tags=[_shortened(tag, _LONGEST_TAG) for tag in self.settings.tags if tag] or None,
            id=run_id,
            resume="allow" if mode == "online" else None,
            dir=self.folder,
            name=_shortened(self._own_variable("WANDB_NAME") or self.folder.name),
            config=_with_plain_keys(_flat_config(config)),
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off", init_timeout=START_SECONDS, symlink=False),
        )

    @_forgiving()
    def epoch(self, epoch: Epoch) -> None:
        if self.run and epoch["epoch"] > self.uploaded_epochs:
            values = {name: value for name, value in epoch.items() if value is not None}
            self.run.log(values, step=max(epoch["epoch"], self.run.step), commit=True)

    @_forgiving()
    def results(self, results: Results, metrics: Metrics, plots: Sequence[Path]) -> None:
        if not self.run:
            return
        import wandb

        groups = [*metrics["groups"].items(), ("all", metrics)]
        rows = [[name, *(group[key] for key in _TABLE_COLUMNS)] for name, group in groups]
        media: dict[str, Any] = {plot.stem: wandb.Image(str(plot)) for plot in plots}
        media["per_group"] = self._table("per_group", ["group", *_TABLE_COLUMNS], rows)
        if metrics["aupr"] is not None:
            curve = self._table("pr_curve_table", ["recall", "precision"], _curve(results))
            media["pr_curve"] = wandb.plot.line(curve, "recall", "precision", title="Precision against recall")
        self.run.log(_final_numbers(metrics) | media)
        self.run.summary.update(_with_plain_keys(_numbers(metrics)))

    def _table(self, key: str, columns: list[Any], rows: list[list[Any]]) -> Any:
        """As a file in the run's folder. Left to itself, wandb would also stage an artifact in the user's home."""
        import wandb

        table = wandb.Table(columns, rows)
        table.bind_to_run(self.run, key, self.run.step)
        return table

    def _own_variable(self, name: str) -> str | None:
        """One that names a single run, and so cannot hold for all jobs of a sweep."""
        return None if self.sweep else os.environ.get(name)

    def _run_id(self) -> str:
        """A resumed run keeps its id, and replaces its earlier offline record, since it logs all its epochs again."""
        RunFolder(self.folder).forget_offline_runs()
        path = self.folder / "wandb" / "run-id"
        return self._own_variable("WANDB_RUN_ID") or (path.read_text() if path.exists() else token_hex(6))


def _curve(results: Results) -> list[list[float]]:
    """The precision at which each of evenly spaced recalls is first reached."""
    precision, recall = (each[-2::-1] for each in precision_recall(results.scores, results.test.is_anomaly))
    levels = np.linspace(0, 1, _CURVE_POINTS)
    return np.column_stack([levels, precision[np.searchsorted(recall, levels)]]).round(6).tolist()
