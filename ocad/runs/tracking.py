"""A run's logger."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.loggers.logger import DummyLogger

from ocad.evaluation.metrics import Metrics
from ocad.evaluation.results import Results
from ocad.runs.folder import identity
from ocad.settings import flatten
from ocad.training.callbacks import Epoch

log = logging.getLogger(__name__)


@contextmanager
def forgiving() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - whatever wandb raises, the run goes on
        reason = (str(error).splitlines() or [type(error).__name__])[0]
        log.warning("wandb failed, and the run goes on without it: %s", reason)


class Tracker:
    """Gives a Lightning logger what the Trainer does not: the run's config before training, and its results after."""

    def __init__(self, logger: Logger | None = None) -> None:
        self.logger = logger or DummyLogger()

    def folder_in(self, run: Path) -> Path | None:
        """Where the logger writes, if that is a folder of its own in the run's."""
        folder = self.logger.log_dir and Path(self.logger.log_dir)
        return folder if folder and run in folder.parents else None

    def start(self, config: Mapping[str, Any]) -> None:
        self.logger.log_hyperparams(flat_config(config))

    def epoch(self, epoch: Epoch) -> None:
        """The logger has heard of it from the Trainer."""

    def results(self, results: Results, metrics: Metrics, plots: Sequence[Path]) -> None:
        self.logger.log_metrics(final_numbers(metrics))

    def finish(self, exit_code: int) -> None:
        self.logger.finalize("failed" if exit_code else "success")
        if isinstance(self.logger, WandbLogger):  # or the next job in the same process would join this run
            with forgiving():
                self.logger.experiment.finish(exit_code)


def numbers(metrics: Metrics) -> dict[str, Any]:
    return {key.replace(".", "/"): value for key, value in flatten(metrics) if isinstance(value, int | float)}


def final_numbers(metrics: Metrics) -> dict[str, Any]:
    """`dev_aupr` is a curve, to which the kept epoch's value would add a false last point."""
    return {key: value for key, value in numbers(metrics).items() if key != "dev_aupr"}


def flat_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """`setting` is the same for all seeds of one point of a sweep, so that panels can group by it."""
    flat = {key: value for key, value in identity(config).items() if not key.endswith("_target_")}
    choices = {f"{group}.{key}": choice for group, choice in config["choices"].items() for key in ("name", "option")}
    values = flat | config["choices"]
    setting = " ".join(f"{key}={values.get(key)}" for key in config.get("swept", ()) if key != "seed")
    trial = {"search_trial": config["search"]["trial"]} if config.get("search") else {}
    return choices | flat | trial | {"setting": setting or "default"}
