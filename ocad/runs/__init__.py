"""Runs and sweeps in their folders, for the commands and for Python alike."""

from pathlib import Path
from typing import Any

import hydra
from hydra.types import RunMode

from ocad.errors import InputError
from ocad.runs.config import CONFIG_FOLDER, explaining, register


def run(*keys: str, config_dir: str | Path | None = None) -> dict[str, Any]:
    """Do what `ocad-train` does with these `key=value` arguments, and return the run's metrics."""
    from ocad.runs.job import Job

    register()
    own = [f"hydra.searchpath=['file://{Path(config_dir).resolve()}']"] if config_dir else []
    with explaining(), hydra.initialize_config_dir(str(CONFIG_FOLDER), version_base="1.3"):
        config = hydra.compose("config", [*own, *keys], return_hydra_config=True)
        if config.hydra.mode is RunMode.MULTIRUN:
            raise InputError("These keys make a sweep, and run() does one job. Call it for each, or use ocad-train.")
        job = Job.of(config, config.hydra)
    job.run()
    return job.folder.metrics()
