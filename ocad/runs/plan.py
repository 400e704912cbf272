"""A run's settings, checked and turned into its objects. No data is read here."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger

from ocad.data import DataModule
from ocad.errors import InputError, suggestion
from ocad.evaluation.measures import MEASURES, Measure, own_measure
from ocad.models import Model, NetworkModel, Schedule
from ocad.runs.config import PLUG_INS, Settings, locate, measure_names
from ocad.runs.tracking import WandbSettings
from ocad.settings import Count, Fraction, Natural, SettingError, check_own_keys, checked
from ocad.training import Loop

_SECTIONS = ("data", "model", "trainer", "optimizer", "scheduler", "callbacks", "logger", "launcher", "search")


@dataclass(frozen=True)
class Plan:
    data: DataModule
    model: Model
    loop: Loop
    callbacks: list[Callback]
    start_from: Path | None
    measures: list[Measure]

    @classmethod
    def of(cls, settings: Settings) -> Self:
        config = settings.config
        _check_top(**{key: value for key, value in config.items() if key not in (*_SECTIONS, "choices", "plug_ins")})
        if config["search_widths"] and "width" not in config["model"]:
            raise InputError("search_widths needs a model that has a model.width.")
        build_logger(settings, Path())
        data, model = build(settings, "data", DataModule, seed=config["seed"]), build_model(settings)
        start_from = None
        if config["start_from"]:
            if config["search_widths"] or not isinstance(model, NetworkModel):
                raise InputError("start_from needs a network model of one size, so no baseline and no search_widths.")
            start_from = _find_checkpoint(Path(str(config["start_from"])).expanduser())
        model.instruct(data)
        loop, callbacks = build(settings, "trainer", Loop), _callbacks(config.get("callbacks"))
        return cls(data, model, loop, callbacks, start_from, build_measures(settings))

    @property
    def has_network(self) -> bool:
        return isinstance(self.model, NetworkModel)


@checked
def _check_top(
    *,
    seed: Natural,
    fpr: Fraction,
    overwrite: bool,
    dry_run: bool,
    output_dir: str | None,
    start_from: str | None,
    search_widths: list[Count] | None,
    keep: Literal["all", "metrics"],
    metric: str | list[str],
    measure: Any,
) -> None:
    """The annotations do the checking."""


def _find_checkpoint(path: Path) -> Path:
    for candidate in (path, path / "best.ckpt", path / "last.ckpt"):
        if candidate.is_file():
            return candidate
    raise InputError(f"start_from: there is no checkpoint {path}. Name a .ckpt file or the run folder of a network.")


def build(settings: Settings, section: str, base: type, **more: Any) -> Any:
    """The object that a section's `_target_` names."""
    keys = dict(settings.config[section])
    if (key := PLUG_INS.get(section)) and key in settings.config.get("plug_ins", {}):
        keys[key] = _plug_in(section, key, settings.config["plug_ins"][key], keys.pop(f"{key}_args", None) or {})
    make = _factory(section, keys, base)
    try:
        return make(**more)
    except SettingError as error:
        raise error.within(section) from None


def _plug_in(section: str, key: str, from_yaml: dict[str, Any], own_keys: Any) -> Any:
    """A user's sampler or loss, with the keys of its YAML and those of the command."""
    home = f"{section}.{key}_args"
    if not isinstance(own_keys, Mapping):
        raise InputError(f"{home}={own_keys}: name each key, as in +{home}.NAME=VALUE.")
    target = _class(f"{section}.{key}", from_yaml, None)
    if not inspect.isclass(target):  # a function's keys are checked where it is used, which knows its other arguments
        return _value(f"{section}.{key}", from_yaml | dict(own_keys))
    check_own_keys(home, f"the {key} {target.__name__}", target, own_keys, given=from_yaml)
    with _blaming(f"{section}.{key}"):
        return _value(f"{section}.{key}", from_yaml | dict(own_keys) | {"_partial_": False})


def build_measures(settings: Settings) -> list[Measure]:
    own = settings.config.get("plug_ins", {}).get("measures", {})
    options = dict(MEASURES)
    for name, keys in own.items():
        _class(f"measures/{name}.yaml", keys, None)
        with _blaming("measures"):
            options[name] = own_measure(name, _value(f"measures.{name}", keys))
    names = measure_names(settings.config)
    for name in set(names) - options.keys():
        raise InputError(
            f"measure={name} is unknown. {suggestion(name, options)}\n"
            f"One of your own is the file measures/{name}.yaml in your --config-dir."
        )
    return [options[name] for name in names]


def build_model(settings: Settings, **changes: Any) -> Model:
    """A baseline has no use for an optimizer or a scheduler, and goes without."""
    config = settings.config
    if has_network(settings):
        changes |= _optimising(config.get("optimizer"), config.get("scheduler"))
    model: Model = build(settings, "model", Model, **changes)
    return model


def has_network(settings: Settings) -> bool:
    """Without building anything. A model that cannot be imported has none."""
    try:
        return issubclass(_class("model", settings.config["model"], Model), NetworkModel)
    except InputError:
        return False


def build_logger(settings: Settings, folder: Path) -> Logger | WandbSettings | None:
    """Keys without a `_target_` are wandb's. A `save_dir` of null is the run's folder."""
    keys = settings.config.get("logger")
    if not keys:
        return None
    with _blaming("logger"):
        if "_target_" not in keys:
            return WandbSettings(**keys)
        placed = {"save_dir": str(folder)} if keys.get("save_dir", "") is None else {}
        logger: Logger = _factory("logger", keys | placed, Logger)()
        return logger


def _callbacks(keys: Mapping[str, Any] | None) -> list[Callback]:
    """One callback, or several under names. One that is set to null is left out."""
    if keys and "_target_" in keys:
        named = {"callbacks": keys}
    else:
        named = {f"callbacks.{name}": each for name, each in (keys or {}).items() if each is not None}
    callbacks = []
    for key, each in named.items():
        with _blaming(key):
            callbacks.append(_factory(key, each, Callback)())
    return callbacks


def _optimising(optimizer: Mapping[str, Any] | None, scheduler: Mapping[str, Any] | None) -> dict[str, Any]:
    """Each is tried on a weight of its own, so that a bad key fails before any data is read."""
    chosen: dict[str, Any] = {}
    weights = [torch.zeros(1, 1, requires_grad=True)]
    if optimizer:
        with _blaming("optimizer"):
            chosen["optimizer"] = _factory("optimizer", optimizer)
            chosen["optimizer"](weights)
    if scheduler:
        ours = {key: scheduler[key] for key in ("interval", "monitor") if key in scheduler}
        theirs = {key: value for key, value in scheduler.items() if key not in ours}
        with _blaming("scheduler"):
            _check_schedule(**ours)
            chosen["scheduler"] = Schedule(_factory("scheduler", theirs), **ours)
            chosen["scheduler"].configure(chosen.get("optimizer", torch.optim.AdamW)(weights), total_steps=100)
    return chosen


@checked
def _check_schedule(*, interval: Literal["epoch", "step"] | None = None, monitor: str = "") -> None:
    """The annotations do the checking."""


def _class(key: str, keys: Any, base: type | None) -> Any:
    if not isinstance(keys, Mapping) or "_target_" not in keys:
        raise InputError(f"The config of {key} has no _target_. Name its class there.")
    target = locate(keys["_target_"], key)
    if base and not (inspect.isclass(target) and issubclass(target, base)):
        raise InputError(f"{key}._target_: {keys['_target_']} must be a subclass of {base.__name__}.")
    return target


def _factory(key: str, keys: Any, base: type | None = None) -> Any:
    """The `_target_` with the other keys bound. Hydra's `instantiate` would hide which key a mistake is in."""
    target = _class(key, keys, base)
    given = {name: value for name, value in keys.items() if name not in ("_target_", "_partial_", "_convert_")}
    return partial(target, **{name: _value(f"{key}.{name}", value) for name, value in given.items()})


def _value(key: str, value: Any) -> Any:
    """A class under a `_target_` is called, unless it is `_partial_`. A function only gets its keys bound."""
    if isinstance(value, list):
        return [_value(key, each) for each in value]
    if not isinstance(value, Mapping) or "_target_" not in value:
        return value
    make = _factory(key, value)
    return make() if inspect.isclass(make.func) and not value.get("_partial_") else make


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    """For the constructors of other libraries, which refuse a setting with exceptions of their own."""
    try:
        yield
    except SettingError as error:
        raise InputError(f"{key}.{error}") from None
    except InputError:
        raise
    except (TypeError, ValueError, ImportError, MisconfigurationException) as error:
        raise InputError(f"{key}: {' '.join(str(error).split())[:300]}") from None
