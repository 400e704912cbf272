"""Start a Hydra application, and put Hydra's errors in a user's terms."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import Path
from secrets import token_hex
from typing import Any

import hydra
import yaml
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import ocad
from ocad.cli.console import Exit, complain
from ocad.cli.devices import parallel_jobs
from ocad.errors import InputError, suggestion
from ocad.settings import defaults, flatten

_PACKAGE = Path(ocad.__file__).parent
CONFIG_FOLDER = next(folder for folder in (_PACKAGE / "conf", _PACKAGE.parent / "conf") if folder.is_dir())
INHERITED_FOLDER = "_OCAD_RUN_FOLDER"
"""How the processes that DDP starts learn the folder that the first one chose."""


def new_folder() -> str:
    """Named by the time, with a random end so that two launches in one second do not share it."""
    return f"outputs/{datetime.now():%Y-%m-%d_%H-%M-%S}_{token_hex(2)}"


def find_class(target: str, key: str) -> type:
    try:
        return hydra.utils.get_class(target)
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        raise InputError(
            f"{key}._target_: {target} cannot be imported ({str(cause).splitlines()[0]}).\n"
            "Put its module in the --config-dir folder or on PYTHONPATH."
        ) from None


def _default(*, _node_: Any, _parent_: DictConfig, _root_: DictConfig) -> Any:
    """`${default:}` is the model's recipe for this key, or else the default in the `_target_`'s signature."""
    section, key = str(_parent_._key()), str(_node_._key())
    model = OmegaConf.select(_root_, "model._target_")
    recipe = getattr(find_class(model, "model"), "recipe", {}) if model else {}
    known = defaults(find_class(_parent_["_target_"], section))
    value = recipe.get(f"{section}.{key}", known.get(key))
    if isinstance(value, tuple | list):
        return OmegaConf.create(list(value))
    return OmegaConf.create(value) if isinstance(value, dict) else value


def register_resolvers() -> None:
    folder = os.environ.get(INHERITED_FOLDER) or new_folder()
    OmegaConf.register_new_resolver("default", _default, replace=True)
    OmegaConf.register_new_resolver(
        "or_new_folder", lambda given: str(Path(str(given or folder)).expanduser()), replace=True
    )
    OmegaConf.register_new_resolver("parallel_jobs", parallel_jobs, replace=True)
    OmegaConf.register_new_resolver("gpu_resource", lambda gpus: f"gpu:{gpus}" if gpus else None, replace=True)
    OmegaConf.register_new_resolver("job_name", lambda overrides: "job", replace=True)


def import_from(folders: Iterable[str | Path]) -> None:
    """Let `_target_`s name modules that lie beside a user's own configs."""
    sys.path += [folder for folder in map(str, folders) if folder not in sys.path]


def run_application(name: str, task: Callable[[DictConfig], Any]) -> None:
    register_resolvers()
    for flag, value in zip(sys.argv, [*sys.argv[1:], ""], strict=True):
        if given := re.fullmatch(r"(?:--config-dir|-cd)(?:=(.*))?", flag):
            if not (folder := Path(given[1] or value)).is_dir():
                raise InputError(f"--config-dir: there is no folder {folder}.")
            import_from([folder.resolve()])
    if {"--cfg", "-c"}.intersection(sys.argv) and "--resolve" not in sys.argv:
        sys.argv.append("--resolve")
    # Hydra takes only one unbroken run of overrides, and DDP adds more at the end.
    sys.argv[1:] = sorted(sys.argv[1:], key=lambda argument: bool(re.match(r"[+~]|[\w./@]+=", argument)))

    def quietly(config: DictConfig) -> None:
        try:
            task(config)
        except InputError as error:  # Hydra would print all the overrides above it
            raise SystemExit(complain(str(error), Exit.BAD_INPUT)) from None

    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints the error itself and exits with 1
    try:
        hydra.main(str(CONFIG_FOLDER), name, version_base="1.3")(quietly)()
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise InputError(explain(error)) from None


def explain(error: Exception) -> str:
    first = str(error).strip().splitlines()[0]
    if isinstance(error, OverrideParseException):
        key, equals, value = error.override.partition("=")
        if not equals:
            return f"{key} is not of the form key=value. See --help."
        return (
            f"{error.override} has characters that Hydra reads as syntax. Quote the value twice:\n\"{key}='{value}'\""
        )
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, choice = error.missing_cfg_file.rpartition("/")
        return f"{group}={choice} is unknown. {suggestion(choice, error.options)}"
    if unknown := re.match(r"Could not override '(.+?)'", first):
        return f"{unknown[1]} is not a setting of this data set and model. {_nearest_key(unknown[1])}"
    if ambiguous := re.match(r"Ambiguous value for argument '(.+?)=(.*)'", first):
        key, value = ambiguous.groups()
        return (
            f"{key}={value} has a comma. Add -m to sweep, write [{value}] for a list, or quote it: \"{key}='{value}'\""
        )
    if isinstance(error, yaml.YAMLError):
        return "A config file is not valid YAML: " + " ".join(str(error).split())
    return re.sub(r"^InputError raised while resolving interpolation: ", "", first)


def _nearest_key(key: str) -> str:
    """Look in every shipped config, since the key may belong to another data set or model."""
    owners: dict[str, list[str]] = {}
    for path in sorted(CONFIG_FOLDER.glob("*.yaml")):
        owners |= {name: [] for name, _ in flatten(yaml.safe_load(path.read_text()))}
    for group in ("data", "model", "logger", "launcher"):
        owners[group] = []
        for path in sorted((CONFIG_FOLDER / group).glob("*.yaml")):
            content: Any = yaml.safe_load(path.read_text()) or {}
            for name, _ in flatten(content.get(group, content), f"{group}."):
                owners.setdefault(name, []).append(f"{group}={path.stem}")
    if owners.get(key):
        return f"It belongs to {' or '.join(owners[key][:4])}."
    known = [name for name in owners if name != key and not re.search(r"_target_|^hydra\.|defaults$", name)]
    near = suggestion(key, known)
    return near if near.startswith("Did") else "--cfg job lists the settings."
