"""Start a Hydra application."""

import os
import re
import sys
from collections.abc import Callable
from typing import Any

import hydra
from omegaconf import DictConfig

from ocad.cli.console import exiting_on_mistakes
from ocad.runs.config import CONFIG_FOLDER, explaining, import_from, register


def run_application(name: str, task: Callable[[DictConfig], Any]) -> None:
    register()
    for flag, value in zip(sys.argv, [*sys.argv[1:], ""], strict=True):
        if given := re.fullmatch(r"(?:--config-dir|-cd)(?:=(.*))?", flag):
            import_from(given[1] or value)
    if {"--cfg", "-c"}.intersection(sys.argv) and "--resolve" not in sys.argv:
        sys.argv.append("--resolve")
    # Hydra takes only one unbroken run of overrides, and DDP adds more at the end.
    sys.argv[1:] = sorted(sys.argv[1:], key=lambda argument: bool(re.match(r"[+~]|[\w./@]+=", argument)))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints the error itself and exits with 1

    @hydra.main(str(CONFIG_FOLDER), name, version_base="1.3")
    def application(config: DictConfig) -> None:
        with exiting_on_mistakes():
            task(config)

    with explaining():
        application()
