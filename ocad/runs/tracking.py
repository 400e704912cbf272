"""A run's logger. wandb is an onlooker: it gets a copy of everything, and no file or exit code depends on it."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any, Literal

from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.loggers.logger import DummyLogger

from ocad.atomic import write_text
from ocad.evaluation.metrics import Metrics
from ocad.runs.folder import RunFolder, identity
from ocad.settings import checked, flatten
from ocad.training.history import Epoch

_TABLE_COLUMNS = ["anomalies", "aupr", "prevalence", "auroc", "recall", "fpr"]

log = logging.getLogger(__name__)


class WandbSettings:
    @checked
    def __init__(
        self,
        *,
        mode: Literal["offline", "online"],
        project: str,
        entity: str | None,
        group: str | None,
        tags: list[str],
    ) -> None:
        self.mode, self.project, self.entity, self.group, self.tags = mode, project, entity, group, tags


@contextmanager
def _forgiving() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - whatever wandb raises, the run goes on
        reason = (str(error).splitlines() or [type(error).__name__])[0]
        log.warning("wandb failed, and the run goes on without it: %s", reason)


class Tracker:
    """Gives a Lightning logger what the Trainer does not: the run's config before training, and its results after."""

    def __init__(self, logger: Logger | None = None) -> None:
        self.logger = logger or DummyLogger()

    def start(self, config: Mapping[str, Any]) -> None:
        self.logger.log_hyperparams(_flat_config(config))

    def epoch(self, epoch: Epoch) -> None:
        """The logger has heard of it from the Trainer."""

    def results(self, metrics: Metrics, plots: Sequence[Path]) -> None:
        self.logger.log_metrics(_final_numbers(metrics))

    def finish(self, exit_code: int) -> None:
        self.logger.finalize("failed" if exit_code else "success")
        if isinstance(self.logger, WandbLogger):  # or the next job in the same process would join this run
            with _forgiving():
                self.logger.experiment.finish(exit_code)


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

    @_forgiving()
    def start(self, config: Mapping[str, Any]) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self.run = wandb.init(
            mode=self.settings.mode,
            project=self.settings.project,
            entity=self.settings.entity,
            group=self.settings.group or self.sweep,
            tags=self.settings.tags,
            id=_run_id(self.folder),
            resume="allow" if self.settings.mode == "online" else None,
            dir=self.folder,
            name=self.folder.name,
            config=_flat_config(config),
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off", init_timeout=30, symlink=False),
        )
        self.logger = _DirectCalls(experiment=self.run, save_dir=self.folder)
        self.uploaded_epochs = self.run.summary.get("epoch", 0) if self.run.resumed else 0

    @_forgiving()
    def epoch(self, epoch: Epoch) -> None:
        if self.run and epoch["epoch"] > self.uploaded_epochs:
            values = {name: value for name, value in epoch.items() if value is not None}
            self.run.log(values, step=max(epoch["epoch"], self.run.step), commit=True)

    @_forgiving()
    def results(self, metrics: Metrics, plots: Sequence[Path]) -> None:
        if not self.run:
            return
        import wandb

        groups = [*metrics["groups"].items(), ("all", metrics)]
        rows = [[name, *(group[key] for key in _TABLE_COLUMNS)] for name, group in groups]
        pictures = {plot.stem: wandb.Image(str(plot)) for plot in plots}
        self.run.log(_final_numbers(metrics) | pictures | {"per_group": wandb.Table(["group", *_TABLE_COLUMNS], rows)})
        self.run.summary.update(_numbers(metrics))


def _numbers(metrics: Metrics) -> dict[str, Any]:
    return {key.replace(".", "/"): value for key, value in flatten(metrics) if isinstance(value, int | float)}


def _final_numbers(metrics: Metrics) -> dict[str, Any]:
    """`dev_aupr` is a curve, to which the kept epoch's value would add a false last point."""
    return {key: value for key, value in _numbers(metrics).items() if key != "dev_aupr"}


def _run_id(folder: Path) -> str:
    """A resumed run keeps its id, and replaces its earlier offline record, since it logs all its epochs again."""
    path = folder / "wandb" / "run-id"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        write_text(path, token_hex(6))
    RunFolder(folder).forget_offline_runs()
    return path.read_text()


def _flat_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """`setting` is the same for all seeds of one point of a sweep, so that panels can group by it."""
    flat = {key: value for key, value in identity(config).items() if not key.endswith("_target_")}
    choices = {f"{group}.name": choice for group, choice in config["choices"].items()}
    values = flat | config["choices"]
    setting = " ".join(f"{key}={values.get(key)}" for key in config.get("swept", ()) if key != "seed")
    return flat | choices | {"setting": setting or "default"}
