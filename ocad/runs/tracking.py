"""wandb as an onlooker: it gets a copy of everything, and no file or exit code depends on it."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any, Literal

from ocad.atomic import write_text
from ocad.evaluation.metrics import Metrics
from ocad.runs.folder import RunFolder, identity
from ocad.settings import checked, flatten
from ocad.training.monitor import Epoch

_TABLE_COLUMNS = ["anomalies", "aupr", "prevalence", "auroc", "recall", "fpr"]

log = logging.getLogger(__name__)


@checked
def check_logger(
    *, mode: Literal["offline", "online"], project: str, entity: str | None, group: str | None, tags: list[str]
) -> None:
    """The annotations do the checking."""


@contextmanager
def _forgiving() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - whatever wandb raises, the run goes on
        reason = (str(error).splitlines() or [type(error).__name__])[0]
        log.warning("wandb failed, and the run goes on without it: %s", reason)


class Tracker:
    """With `logger=none`, or once wandb has failed, every method does nothing."""

    run: Any = None

    @_forgiving()
    def start(self, config: Mapping[str, Any], folder: Path, sweep: str | None) -> None:
        if not (settings := config.get("logger")):
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self.run = wandb.init(
            **settings | {"group": settings["group"] or sweep},
            id=_run_id(folder),
            resume="allow" if settings["mode"] == "online" else None,
            dir=folder.resolve(),
            name=folder.resolve().name,
            config=_flat_config(config),
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off", init_timeout=30, symlink=False),
        )

    @_forgiving()
    def epoch(self, epoch: Epoch) -> None:
        if self.run:
            self.run.log(epoch, step=epoch["epoch"], commit=True)

    @_forgiving()
    def results(self, metrics: Metrics, plots: Sequence[Path]) -> None:
        if not self.run:
            return
        import wandb

        groups = [*metrics["groups"].items(), ("all", metrics)]
        rows = [[name, *(group[key] for key in _TABLE_COLUMNS)] for name, group in groups]
        numbers = {key.replace(".", "/"): value for key, value in flatten(metrics) if isinstance(value, int | float)}
        pictures = {plot.stem: wandb.Image(str(plot)) for plot in plots}
        self.run.log(numbers | pictures | {"per_group": wandb.Table(["group", *_TABLE_COLUMNS], rows)})
        self.run.summary.update(numbers)

    @_forgiving()
    def finish(self, exit_code: int) -> None:
        """Without this, the next job in the same process would join this run."""
        if self.run:
            self.run.finish(exit_code)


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
