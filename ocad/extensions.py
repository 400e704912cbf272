"""Code of a user's own, from a folder that the user names. No file that ocad stores has a say in what is imported."""

import sys
from importlib import import_module
from pathlib import Path

import yaml

from ocad.errors import InputError
from ocad.settings import flatten


def import_from(folder: str) -> Path:
    """Let `_target_`s name modules that lie beside a user's own configs."""
    path = Path(folder.removeprefix("file://")).resolve()
    if not path.is_dir():
        raise InputError(f"--config-dir: there is no folder {folder}.")
    if str(path) not in sys.path:
        sys.path.append(str(path))
    return path


def import_models(folder: str) -> None:
    """Import what the folder's model configs name, which makes their networks known to detector files."""
    for path in sorted((import_from(folder) / "model").rglob("*.yaml")):
        try:
            config = yaml.safe_load(path.read_text(encoding="utf-8")) or {}
            for key, target in flatten(config):
                if key.endswith("_target_") and "." in target:
                    import_module(target.rpartition(".")[0])
        except (ImportError, yaml.YAMLError) as error:
            raise InputError(f"{path} cannot be loaded: {' '.join(str(error).split())}") from None
