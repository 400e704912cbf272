"""Start a Hydra application."""

import argparse
import os
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any, ClassVar

import hydra
from hydra.core.config_search_path import SearchPathQuery
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from ocad.cli.arguments import split_config_dir
from ocad.cli.console import exiting_on_mistakes
from ocad.runs.config import CONFIG_FOLDER, explaining, own_hydra, register
from ocad.runs.default_model import default_model
from ocad.runs.folder import make_folder

_HYDRAS_FLAGS = ("config-", "cfg", "package", "info", "experimental-", "-")


def run_application(name: str, task: Callable[[DictConfig], Any], trains: bool = False) -> None:
    register()
    split_config_dir(sys.argv)
    sys.argv[1:] = map(_as_override, sys.argv[1:])
    if {"--cfg", "-c"}.intersection(sys.argv) and "--resolve" not in sys.argv:
        sys.argv.append("--resolve")
    # Hydra takes only one unbroken run of overrides, and DDP adds more at the end.
    sys.argv[1:] = sorted(sys.argv[1:], key=_is_override)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints the error itself and exits with 1

    @hydra.main(str(CONFIG_FOLDER), name, version_base="1.3")
    def application(config: DictConfig) -> Any:
        with exiting_on_mistakes():
            return task(config)

    try:
        with explaining(sys.argv), ExitStack() as stack:
            if trains and not {"--shell-completion", "-sc"}.intersection(sys.argv):
                sys.argv += stack.enter_context(_default_model(name))
            application()
    finally:
        NewFolders.remove_empty()


def _is_override(argument: str) -> bool:
    return bool(re.match(r"[+~]|[\w./@]+=", argument))


def _default_model(name: str) -> AbstractContextManager[list[str]]:
    """From the configs that Hydra is about to compose."""
    flags = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    flags.add_argument("--config-name", "-cn", default=name)
    flags.add_argument("--config-path", "-cp", default=CONFIG_FOLDER)
    config_dir, arguments = split_config_dir(sys.argv[1:])
    given, others = flags.parse_known_args([each for each in arguments if each != "-c"])  # or it is short for both
    with own_hydra(given.config_path) as loader:
        if config_dir:  # as Hydra adds it. The key hydra.searchpath would not find a --config-name there
            folders = loader.get_search_path()
            folders.prepend("command-line", f"file://{Path(config_dir).absolute()}", SearchPathQuery("schema"))
            loader = type(loader)(folders)  # type: ignore[call-arg]
    return default_model(loader, given.config_name, list(filter(_is_override, others)))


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
