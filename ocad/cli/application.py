"""Start a Hydra application."""

import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import hydra
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from ocad.cli.arguments import split_config_dir
from ocad.cli.console import exiting_on_mistakes
from ocad.runs.config import CONFIG_FOLDER, explaining, register
from ocad.runs.folder import make_folder

_HYDRAS_FLAGS = ("config-", "cfg", "package", "info", "experimental-", "-")


def run_application(name: str, task: Callable[[DictConfig], Any]) -> None:
    register()
    split_config_dir(sys.argv)
    sys.argv[1:] = map(_as_override, sys.argv[1:])
    if {"--cfg", "-c"}.intersection(sys.argv) and "--resolve" not in sys.argv:
        sys.argv.append("--resolve")
    # Hydra takes only one unbroken run of overrides, and DDP adds more at the end.
    sys.argv[1:] = sorted(sys.argv[1:], key=lambda argument: bool(re.match(r"[+~]|[\w./@]+=", argument)))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints the error itself and exits with 1

    @hydra.main(str(CONFIG_FOLDER), name, version_base="1.3")
    def application(config: DictConfig) -> Any:
        with exiting_on_mistakes():
            return task(config)

    try:
        with explaining(sys.argv):
            application()
    finally:
        NewFolders.remove_empty()


def _as_override(argument: str) -> str:
    """A wandb agent writes `--key=value` unless it is told otherwise, and Python's `None` for null."""
    key, equals, value = argument.removeprefix("--").partition("=")
    if not equals or key.startswith(_HYDRAS_FLAGS):
        return argument
    from_agent = argument.startswith("--") or os.environ.get("WANDB_SWEEP_ID")
    return f"{key}=null" if from_agent and value == "None" else f"{key}={value}"


class NewFolders(Callback):
    """Hydra makes a run's folder before anything is checked, and a mistake must not leave it behind."""

    made: ClassVar[list[Path]] = []

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        with exiting_on_mistakes(), explaining():
            folder = Path(config.hydra.run.dir).absolute()
            self.made.extend(each for each in (folder, *folder.parents) if not os.path.lexists(each))
            make_folder(Path(config.hydra.run.dir))

    @classmethod
    def remove_empty(cls) -> None:
        while cls.made:
            with suppress(OSError):
                cls.made.pop(0).rmdir()
