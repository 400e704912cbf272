"""From keys to a run's settings: what Hydra needs to compose them, its errors in a user's terms, and plain values."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from secrets import token_hex
from typing import Any, Self

import hydra
import yaml
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, ListConfig, OmegaConf, read_write
from omegaconf.errors import OmegaConfBaseException

from ocad.errors import InputError, suggestion
from ocad.extensions import import_from
from ocad.runs.devices import parallel_jobs
from ocad.settings import PATH_KEYS, defaults, flatten

_PACKAGE = Path(__file__).parent.parent
CONFIG_FOLDER = next(folder for folder in (_PACKAGE / "conf", _PACKAGE.parent / "conf") if folder.is_dir())
DEFAULT = "(the class's default)"
"""What `${default:}` in a user's YAML stands for, until the key's name is known."""
_NO_SETTING = r"_target_|^hydra\.|defaults$"
PLUG_INS = {"model": "loss", "data": "sampler"}
"""The keys whose value may be the name of a YAML in the user's folder."""
OWN_KEYS = ("data.sampler_args.", "model.loss_args.", "model.args.")
"""Below these are the keys that only some samplers, losses or peers have."""
_OPTIONAL_SECTIONS = ("optimizer", "scheduler", "callbacks")
_CIRCUMSTANTIAL_GROUPS = ("logger", "launcher", "search", "pairing")


def register() -> None:
    # The random end keeps two launches in one second apart.
    folder = f"outputs/{datetime.now():%Y-%m-%d_%H-%M-%S}_{token_hex(2)}"
    resolvers: dict[str, Any] = {
        "recipe": lambda key, usual, *, _root_: _as_node(tailored(_root_, key, usual)),
        "by_protocol": _by_protocol,
        "default": lambda: DEFAULT,
        "or_new_folder": lambda given: str(Path(str(given or folder)).expanduser()),
        "parallel_jobs": parallel_jobs,
        "gpu_resource": lambda gpus: f"gpu:{gpus}" if gpus else None,
        "variable": lambda name, otherwise: os.environ.get(name) or otherwise,  # `oc.env` would take an empty one
        "if_set": lambda name, value, otherwise: value if os.environ.get(name) else otherwise,
        "tables": _tables,
        "job_name": lambda overrides: "job",
    }
    for name, resolver in resolvers.items():
        OmegaConf.register_new_resolver(name, resolver, replace=True)
    _store_variants()


@cache
def _store_variants() -> None:
    for name, row in yaml.safe_load((CONFIG_FOLDER / "variants.yaml").read_text()).items():
        ConfigStore.instance().store(name, row, group="variant", package="_global_")


@contextmanager
def own_hydra(folder: str | Path = CONFIG_FOLDER) -> Iterator[ConfigLoader]:
    """To compose outside a command. The caller may be a Hydra application too, which gets its own back."""
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    register()
    try:
        with hydra.initialize_config_dir(str(folder), version_base="1.3"):
            yield GlobalHydra.instance().config_loader()
    finally:
        GlobalHydra.instance().hydra = theirs


@contextmanager
def as_running(config: DictConfig) -> Iterator[None]:
    """`${hydra:...}` reads as it would in this config's job. Its `hydra` node becomes read-only."""
    shared = HydraConfig.instance()
    earlier = shared.cfg
    shared.set_config(config)
    try:
        yield
    finally:
        shared.cfg = earlier


def _by_protocol(default: Any, published: Any, *, _root_: DictConfig) -> Any:
    return published if OmegaConf.select(_root_, "data.protocol") == "published" else default


def _tables(target: str, root: str | None, download: bool) -> str:
    """A suite's tables, as the values of a sweep."""
    suite = locate(target, "data")
    if not hasattr(suite, "tables"):
        raise InputError("This preset sweeps the tables of its own suite. Drop data=.")
    if not (names := suite.tables(root, download)):
        raise InputError(
            f"There is no table in {suite(root=root).root}. Add data.download=true, or name another data.root."
        )
    return ",".join(name if re.fullmatch(r"\w*[A-Za-z][\w.-]*", name, re.ASCII) else repr(name) for name in names)


def output_folder(config: DictConfig, hydra: Any) -> Path:
    """Of a run that is no part of a sweep. `output_dir` wins over `hydra.run.dir`."""
    folder = Path(hydra.sweep.dir if config.output_dir else hydra.run.dir)
    return hydra.runtime.cwd / folder if hydra.job.chdir else folder


def _as_node(value: Any) -> Any:
    return OmegaConf.create(value) if isinstance(value, list | dict) else value


def tailored(config: DictConfig, key: str, usual: Any) -> Any:
    """The value for `key` in the model's recipe, or else a default that a subclass has changed, or else `usual`."""
    section, name = key.split(".")
    classes = {each: OmegaConf.select(config, f"{each}._target_") for each in ("model", section)}
    recipe = getattr(locate(classes["model"], "model"), "recipe", {}) if classes["model"] else {}
    changed = defaults(locate(classes[section], section), changed_only=True) if classes[section] else {}
    value = recipe.get(key, changed.get(name, usual))
    return list(value) if isinstance(value, tuple | ListConfig) else value


def locate(target: str, key: str) -> Any:
    try:
        return hydra.utils.get_object(target)
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        raise InputError(
            f"{key}._target_: {target} cannot be imported ({str(cause).splitlines()[0]}).\n"
            "Put its module in the --config-dir folder or on PYTHONPATH."
        ) from None


@contextmanager
def explaining(overrides: Sequence[str] = ()) -> Iterator[None]:
    """`overrides` let a message name the data set or model that lacks a key."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise InputError(_explain(error, overrides)) from None


def _explain(error: Exception, overrides: Sequence[str]) -> str:
    first = str(error).strip().splitlines()[0]
    if isinstance(error, OverrideParseException):
        key, equals, value = error.override.partition("=")
        if not equals:
            return f"{key} is not of the form key=value. See --help."
        return f"{error.override} has characters that Hydra reads as syntax. Quote it twice:\n\"{key}='{value}'\""
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, choice = error.missing_cfg_file.rpartition("/")
        return f"{group}={choice} is unknown. {suggestion(choice, error.options)}"
    if unknown := re.match(r"Could not override '(.+?)'", first):
        return _unknown_key(unknown[1], overrides)
    if ambiguous := re.match(r"Ambiguous value for argument '(.+?)=(.*)'", first):
        key, value = ambiguous.groups()
        return f"{key}={value} has a comma. Add -m to sweep, write [{value}] for a list, or quote: \"{key}='{value}'\""
    if isinstance(error, yaml.YAMLError):
        return "A config file is not valid YAML: " + " ".join(str(error).split())
    return re.sub(r"^InputError raised while resolving interpolation: ", "", first)


def _unknown_key(key: str, overrides: Sequence[str]) -> str:
    """It may belong to another data set or model, and a sweep may list some that have it and some that do not."""
    if key.startswith(OWN_KEYS):
        return f"A sampler's, a loss's or a detector's own keys take a plus, as in +{key}=VALUE."
    group, owners = key.partition(".")[0], _owners()
    listed = next((each.partition("=")[2] for each in reversed(overrides) if each.startswith(f"{group}=")), "")
    lacking = [f"{group}={name}" for name in listed.split(",") if name and f"{group}={name}" not in owners.get(key, ())]
    if "," in listed and not lacking:
        return f"{key} is checked against the default {group} before a sweep starts. Write it as ++{key}."
    wrong = f"{key} is not a setting of {' or '.join(lacking) or 'this data set and model'}."
    if owners.get(key):
        return f"{wrong} It belongs to {' or '.join(owners[key])}."
    settings = [name for name in owners if name != key and not re.search(_NO_SETTING, name)]
    near = suggestion(key, [name for name in settings if not owners[name] or set(lacking) <= set(owners[name])])
    return f"{wrong} {near if near.startswith('Did') else '--cfg job lists the settings.'}"


def _owners() -> dict[str, list[str]]:
    """Each key of the shipped configs, with the options that have it."""
    owners: dict[str, list[str]] = {}
    for path in (CONFIG_FOLDER / name for name in ("common.yaml", "config.yaml", "evaluate.yaml")):
        owners |= {name: [] for name, _ in flatten(yaml.safe_load(path.read_text()))}
    for group in ("data", "model", "optimizer", "scheduler", "callbacks", "logger", "launcher", "search"):
        owners[group] = []
        for path in sorted((CONFIG_FOLDER / group).glob("*.yaml")):
            content: Any = yaml.safe_load(path.read_text()) or {}
            for name, _ in flatten(content.get(group, content), f"{group}."):
                owners.setdefault(name, []).append(f"{group}={path.stem}")
    return owners


@dataclass(frozen=True)
class Settings:
    config: dict[str, Any]

    @classmethod
    def of(cls, config: DictConfig, hydra: Any) -> Self:
        sources = hydra.runtime.config_sources
        folders = [import_from(source.path) for source in sources if "command-line" in source.provider]
        own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        with explaining():
            plain: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
        _refuse_idle_keys(plain, hydra)
        for section in plain.keys() & {"data", "model", "trainer"}:
            for key in [key for key, value in plain[section].items() if value == DEFAULT]:
                usual = defaults(locate(plain[section]["_target_"], section)).get(key)
                plain[section][key] = tailored(own, f"{section}.{key}", usual)
        unnamed = {*_CIRCUMSTANTIAL_GROUPS, *(each for each in _OPTIONAL_SECTIONS if not plain.get(each))}
        choices = {group: choice for group, choice in hydra.runtime.choices.items() if choice and "/" not in group}
        plain["choices"] = {group: str(choice) for group, choice in choices.items() if group not in unnamed}
        for section, key in PLUG_INS.items():
            if keys := _own_yaml(folders, key, plain.get(section, {}).get(key)):
                plain.setdefault("plug_ins", {})[key] = keys
        for name in measure_names(plain):
            if keys := _own_yaml(folders, "measures", name):
                plain.setdefault("plug_ins", {}).setdefault("measures", {})[name] = keys
        if hydra.job.chdir:  # the user's paths start where the command did
            plain["data"] = with_full_paths(plain["data"], Path(hydra.runtime.cwd))
            plain = with_full_paths(plain, Path(hydra.runtime.cwd))
        return cls(plain)

    @classmethod
    def ahead_of_job(cls, config: DictConfig, folder: Path) -> Self:
        """From a config with its `hydra` node, which Hydra is not running. `${hydra:...}` reads as it would there."""
        with read_write(config.hydra):
            config.hydra.runtime.output_dir = str(folder.absolute())
        with as_running(config):
            return cls.of(config, config.hydra)

    @property
    def keeps_all(self) -> bool:
        return bool(self.config["keep"] == "all")

    @property
    def is_dry_run(self) -> bool:
        trainer = self.config["trainer"]
        return bool(self.config["dry_run"] or trainer.get("fast_dev_run") or trainer.get("overfit_batches"))


def _own_yaml(folders: Sequence[Path], kind: str, name: Any) -> Any:
    """The one of that name in the user's folder, if there is one."""
    paths = [folder / kind / f"{name}.yaml" for folder in folders if isinstance(name, str)]
    return next((yaml.safe_load(path.read_text()) for path in reversed(paths) if path.is_file()), None)


def measure_names(config: Mapping[str, Any]) -> list[str]:
    names = config["measure"] or []
    if not isinstance(names, str | list):
        raise InputError(f"measure={names} is not a list of names, such as [open_space].")
    return [names] if isinstance(names, str) else list(map(str, names))


def _refuse_idle_keys(config: dict[str, Any], hydra: Any) -> None:
    """Hydra adds any key that has a plus. These would reach no constructor, and so nothing else would refuse them."""
    for key, _ in flatten({name: config[name] for name in ("plug_ins", "choices") if name in config}):
        homes = [f"{section}.{name}_args" for section, name in PLUG_INS.items() if f".{name}." in key]
        advice = f"Pass +{homes[0]}.{key.rpartition('.')[2]}=VALUE." if homes else "Drop it."
        raise InputError(f"{key} is not a setting, so it would change nothing. {advice}")
    for group in ("launcher", "search"):
        choice = hydra.runtime.choices.get(group)
        shipped = CONFIG_FOLDER / group / f"{choice}.yaml"
        if config.get(group) and not choice and not hydra.runtime.choices.get("experiment"):
            raise InputError(f"{group}.* keys would change nothing without a {group}. Choose one with {group}=NAME.")
        if isinstance(config.get(group), dict) and shipped.exists():
            known = _shipped_keys(shipped, group)
            added = [each.lstrip("+").partition("=")[0] for each in hydra.overrides.task if each.startswith("+")]
            for key in (each for each in added if each.startswith(f"{group}.") and each not in known):
                raise InputError(f"{key} is not a setting of {group}={choice}. {suggestion(key, known)}")


@cache
def _shipped_keys(path: Path, group: str) -> list[str]:
    return [f"{group}.{key}" for key in yaml.safe_load(path.read_text())[group]]


def with_full_paths(keys: dict[str, Any], start: Path) -> dict[str, Any]:
    def full(value: Any) -> Any:
        return [full(each) for each in value] if isinstance(value, list) else str(start / Path(str(value)).expanduser())

    return keys | {key: full(keys[key]) for key in PATH_KEYS if keys.get(key) is not None}
