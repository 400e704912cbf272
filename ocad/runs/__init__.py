"""Runs and sweeps in their folders, for the commands and for Python alike."""

from pathlib import Path
from typing import Any

import hydra
from hydra.types import RunMode

from ocad.errors import InputError
from ocad.extensions import import_from
from ocad.runs.config import Settings, explaining, output_folder, own_hydra
from ocad.runs.default_model import default_model
from ocad.runs.folder import RunFolder

__all__ = ["run"]


def run(*keys: str, config_dir: str | Path | None = None) -> dict[str, Any]:
    """Do what `ocad-train` does with these `key=value` arguments, and return the run's metrics."""
    from ocad.runs.job import Job  # Lightning comes with it, and the commands' help must not wait for that

    own = [f"hydra.searchpath=['file://{import_from(str(config_dir))}']"] if config_dir else []
    overrides = [*own, *keys]
    with explaining(), own_hydra() as loader:
        with default_model(loader, "config", overrides) as added:
            config = hydra.compose("config", [*overrides, *added], return_hydra_config=True)
        if config.hydra.mode is RunMode.MULTIRUN:
            raise InputError("These keys make a sweep, and run() does one job. Call it for each, or use ocad-train.")
        folder = output_folder(config, config.hydra)
        settings = Settings.ahead_of_job(config, folder)
    return Job(settings, RunFolder(folder)).run().metrics
