"""A composed config, checked and turned into the objects of one run. No data is read here."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import yaml
from omegaconf import DictConfig, OmegaConf

from ocad.data import DataModule
from ocad.errors import InputError
from ocad.models import Model, NetworkModel
from ocad.runs.config import DEFAULT, explaining, import_from, locate, tailored
from ocad.runs.tracking import check_logger
from ocad.settings import Count, Fraction, Natural, SettingError, checked, defaults
from ocad.training import Loop

_PLUG_INS = {"model": "loss", "data": "sampler"}


@dataclass(frozen=True)
class Settings:
    """A run's config as plain values."""

    config: dict[str, Any]

    @classmethod
    def of(cls, config: DictConfig, runtime: Any) -> Self:
        folders = [import_from(each.path) for each in runtime.config_sources if "command-line" in each.provider]
        own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        with explaining():
            plain: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
        for section in plain.keys() & {"data", "model", "trainer"}:
            for key in [key for key, value in plain[section].items() if value == DEFAULT]:
                usual = defaults(locate(plain[section]["_target_"], section)).get(key)
                plain[section][key] = tailored(own, f"{section}.{key}", usual)
        choices = {group: choice for group, choice in runtime.choices.items() if choice and "/" not in group}
        plain["choices"] = {group: choices[group] for group in choices.keys() - {"logger", "launcher", "pairing"}}
        for section, key in _PLUG_INS.items():
            name = plain.get(section, {}).get(key)
            for path in (folder / key / f"{name}.yaml" for folder in folders if isinstance(name, str)):
                if path.is_file():
                    plain.setdefault("plug_ins", {})[key] = yaml.safe_load(path.read_text())
        return cls(plain)

    def build(self, section: str, base: type, **more: Any) -> Any:
        """The object that a section's `_target_` names. A loss or a sampler may be a YAML in the user's folder."""
        arguments = dict(self.config[section])
        if "_target_" not in arguments:
            raise InputError(f"The config of {section} has no _target_. Name its class there.")
        kind = locate(arguments.pop("_target_"), section)
        if not inspect.isclass(kind) or not issubclass(kind, base):
            raise InputError(f"{section}._target_: {kind.__name__} must be a subclass of {base.__name__}.")
        if (key := _PLUG_INS.get(section)) in self.config.get("plug_ins", {}):
            arguments[key] = self.config["plug_ins"][key]
        return _call(section, kind, arguments | more)


def _call(section: str, target: Any, arguments: Mapping[str, Any]) -> Any:
    try:
        return target(**{key: _plug_in(f"{section}.{key}", value) for key, value in arguments.items()})
    except SettingError as error:
        raise InputError(f"{section}.{error}") from None


def _plug_in(key: str, value: Any) -> Any:
    """A class is called with the YAML's other keys, and a function gets them bound."""
    if not isinstance(value, Mapping) or "_target_" not in value:
        return value
    arguments = {name: each for name, each in value.items() if name not in ("_target_", "_partial_")}
    target = locate(value["_target_"], key)
    return target(**arguments) if inspect.isclass(target) else partial(target, **arguments)


@checked
def _check_top(
    *, seed: Natural, fpr: Fraction, overwrite: bool, output_dir: str | None, search_widths: list[Count] | None
) -> None:
    """The annotations do the checking."""


@dataclass(frozen=True)
class Plan:
    data: DataModule
    model: Model
    loop: Loop

    @property
    def has_network(self) -> bool:
        return isinstance(self.model, NetworkModel)

    @classmethod
    def of(cls, settings: Settings) -> Self:
        config = settings.config
        sections = ("data", "model", "trainer", "logger", "launcher", "choices", "plug_ins")
        _check_top(**{key: value for key, value in config.items() if key not in sections})
        if config.get("logger"):
            _call("logger", check_logger, config["logger"])
        if config["search_widths"] and "width" not in config["model"]:
            raise InputError("search_widths needs a model that has a model.width.")
        data = settings.build("data", DataModule, seed=config["seed"])
        return cls(data, settings.build("model", Model), settings.build("trainer", Loop))
