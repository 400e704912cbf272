"""wandb as an onlooker: it gets a copy of everything, and no file or exit code depends on it."""

import logging
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from secrets import token_hex
from typing import Any

from ocad.atomic import write_text
from ocad.cli.run_folder import RunFolder, identity
from ocad.evaluation.metrics import Metrics
from ocad.settings import flatten
from ocad.training.monitor import Epoch

_TABLE_COLUMNS = ["anomalies", "aupr", "prevalence", "auroc", "recall", "fpr"]

log = logging.getLogger(__name__)


class Tracker:
    """With `logger=none`, or once wandb has failed, every method does nothing."""

    def __init__(self) -> None:
        self.run: Any = None

    def start(self, config: Mapping[str, Any], folder: Path, sweep: str | None) -> None:
        if not (settings := config.get("logger")):
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        with self._forgiving():
            import wandb

            online = settings["mode"] == "online"
            self.run = wandb.init(
                id=_run_id(folder),
                resume="allow" if online else None,
                mode=settings["mode"],
                dir=folder.resolve(),
                name=folder.resolve().name,
                project=settings["project"],
                entity=settings["entity"],
                group=settings["group"] or sweep,
                tags=settings["tags"],
                config=_flat_config(config),
                reinit="create_new",
                settings=wandb.Settings(silent=True, console="off", init_timeout=30, symlink=False),
            )

    def epoch(self, epoch: Epoch) -> None:
        if self.run:
            with self._forgiving():
                self.run.log(asdict(epoch), step=epoch.epoch, commit=True)

    def results(self, metrics: Metrics, plots: Sequence[Path]) -> None:
        if not self.run:
            return
        with self._forgiving():
            import wandb

            groups = [*metrics["groups"].items(), ("all", metrics)]
            rows = [[name, *(group[key] for key in _TABLE_COLUMNS)] for name, group in groups]
            numbers = {
                key.replace(".", "/"): value for key, value in flatten(metrics) if isinstance(value, int | float)
            }
            pictures = {plot.stem: wandb.Image(str(plot)) for plot in plots}
            self.run.log(numbers | pictures | {"per_group": wandb.Table(["group", *_TABLE_COLUMNS], rows)})
            self.run.summary.update(numbers)

    def finish(self, exit_code: int) -> None:
        """Without this, the next job in the same process would join this run."""
        if self.run:
            with self._forgiving():
                self.run.finish(exit_code)

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - whatever wandb raises, the run goes on
            reason = (str(error).splitlines() or [type(error).__name__])[0]
            log.warning("wandb failed, and the run goes on without it: %s", reason)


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


def sync_command(folder: Path, runs: str = "") -> str | None:
    """The one command that uploads the offline runs in `folder`, or in its subfolders with `runs="*/"`."""
    pattern = f"{runs}wandb/offline-run-*"
    return f"wandb sync {shlex.quote(str(folder))}/{pattern}" if any(folder.glob(pattern)) else None
