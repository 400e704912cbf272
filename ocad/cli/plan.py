"""A composed config, checked and turned into the objects of one run. No data is read here."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import hydra
import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ocad.cli.application import explain, find_class, import_from
from ocad.data import DataModule
from ocad.errors import InputError
from ocad.models import Model
from ocad.settings import Count, Fraction, Natural, SettingError, checked
from ocad.training import Loop

_PLUG_INS = {"model": "loss", "data": "sampler"}


@dataclass(frozen=True)
class Settings:
    """A run's config as plain values."""

    config: dict[str, Any]
    folders: Sequence[Path]
    """The user's own config folders."""

    @classmethod
    def of(cls, config: DictConfig, runtime: Any) -> Self:
        folders = [Path(source.path) for source in runtime.config_sources if source.provider == "command-line"]
        import_from(folders)
        own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        try:
            plain: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
        except OmegaConfBaseException as error:
            raise InputError(explain(error)) from None
        choices = {group: choice for group, choice in runtime.choices.items() if choice and "/" not in group}
        plain["choices"] = {group: choices[group] for group in choices.keys() - {"logger", "launcher", "pairing"}}
        for section, key in _PLUG_INS.items():
            name = plain.get(section, {}).get(key)
            for path in (folder / key / f"{name}.yaml" for folder in folders if isinstance(name, str)):
                if path.is_file():
                    plain.setdefault("plug_ins", {})[key] = yaml.safe_load(path.read_text())
        return cls(plain, folders)

    def build(self, section: str, base: type, **more: Any) -> Any:
        """The object that a section's `_target_` names. A loss or a sampler may be a YAML in the user's folder."""
        arguments = dict(self.config[section])
        if "_target_" not in arguments:
            raise InputError(f"The config of {section} has no _target_. Name its class there.")
        kind = find_class(arguments.pop("_target_"), section)
        if not issubclass(kind, base):
            raise InputError(f"{section}._target_: {kind.__name__} must be a subclass of {base.__name__}.")
        if (key := _PLUG_INS.get(section)) in self.config.get("plug_ins", {}):
            arguments[key] = self.config["plug_ins"][key]
        with in_section(section):
            return kind(**{key: _plug_in(f"{section}.{key}", value) for key, value in arguments.items()} | more)


def _plug_in(key: str, value: Any) -> Any:
    """A class is called with the YAML's other keys, and a function gets them bound."""
    if not isinstance(value, Mapping) or "_target_" not in value:
        return value
    arguments = {name: each for name, each in value.items() if name not in ("_target_", "_partial_")}
    try:
        target = hydra.utils.get_object(value["_target_"])
    except (ImportError, ValueError) as error:
        raise InputError(f"{key}: {value['_target_']} cannot be imported ({error.__cause__ or error}).") from None
    return target(**arguments) if inspect.isclass(target) else partial(target, **arguments)


@contextmanager
def in_section(section: str) -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        raise InputError(f"{section}.{error}") from None


@checked
def _check_top(
    *, seed: Natural, fpr: Fraction, overwrite: bool, output_dir: str | None, search_widths: list[Count] | None
) -> None:
    """The annotations do the checking."""


@checked
def _check_logger(
    *, mode: Literal["offline", "online"], project: str, entity: str | None, group: str | None, tags: list[str]
) -> None:
    """The annotations do the checking."""


@dataclass(frozen=True)
class Plan:
    data: DataModule
    model: Model
    loop: Loop

    @classmethod
    def of(cls, settings: Settings) -> Self:
        config = settings.config
        sections = ("data", "model", "trainer", "logger", "launcher", "choices", "plug_ins")
        _check_top(**{key: value for key, value in config.items() if key not in sections})
        if config.get("logger"):
            with in_section("logger"):
                _check_logger(**config["logger"])
        if config["search_widths"] and "width" not in config["model"]:
            raise InputError("search_widths needs a model that has a model.width.")
        data = settings.build("data", DataModule, seed=config["seed"])
        return cls(data, settings.build("model", Model), settings.build("trainer", Loop))
