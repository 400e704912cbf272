"""A trial's settings as a config file and as a command, free of the search and the launcher that it ran under."""

import json
import re
import shlex
from collections.abc import Sequence
from typing import Any

import yaml
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from ocad.atomic import write_text
from ocad.runs.sweep import Member, Sweep
from ocad.settings import flat_without

_EMPTY_OPTIONS = {"optimizer": "default", "scheduler": "default", "callbacks": "none", "logger": "none"}
_OF_THE_SWEEP = ("hydra", "search", "launcher", "output_dir", "overwrite", "trainer.devices")


def write_best(sweep: Sweep, member: Member, about: str) -> str:
    """Write `best.yaml`, and return the command. An `experiment` may hold the search, so its keys are spelt out."""
    trial = sweep.loader.load_sweep_config(sweep.config, list(member.overrides))
    usual, chosen = _compose(sweep, []).hydra.runtime.choices, trial.hydra.runtime.choices
    choices = {group: chosen[group] for group in ("data", "model")}
    for group, empty in _EMPTY_OPTIONS.items():
        # Hydra records no choice for a group that was removed, or for a list of callbacks, whose keys are spelt out.
        if (name := chosen.get(group) or empty) != usual[group]:
            choices[group] = name
    groups = [f"{group}={name}" for group, name in choices.items()]
    base, own = _keys(_compose(sweep, groups)), _keys(trial)
    searched = {each.key_or_group for each in sweep.overrides if each.is_sweep_override()}
    changes = {key: value for key, value in own.items() if key in searched or key not in base or base[key] != value}

    keys = [f"{'' if key in base else '++'}{key}={_as_typed(value)}" for key, value in changes.items()]
    folders = [source.path for source in trial.hydra.runtime.config_sources if source.provider == "command-line"]
    command = shlex.join(["ocad-train", *groups, *keys, *(f"--config-dir={folder}" for folder in folders)])

    content = OmegaConf.create({"defaults": [{f"override /{group}": name} for group, name in choices.items()]})
    for key, value in changes.items():
        OmegaConf.update(content, key, value)
    text = yaml.safe_dump(OmegaConf.to_container(content), sort_keys=False, allow_unicode=True)
    write_text(sweep.folder / "best.yaml", f"# @package _global_\n# The best of a search: {about}.\n{text}")
    return command


def _compose(sweep: Sweep, overrides: Sequence[str]) -> DictConfig:
    return sweep.loader.load_configuration(sweep.config.hydra.job.config_name, list(overrides), RunMode.RUN)


def _keys(config: DictConfig) -> dict[str, Any]:
    """Not resolved, so that what follows from the model's recipe or the run's folder goes on doing so."""
    plain: Any = OmegaConf.to_container(config)
    return flat_without(plain, _OF_THE_SWEEP)


def _as_typed(value: Any) -> str:
    """In the grammar of Hydra's overrides."""
    if isinstance(value, list):
        return f"[{','.join(map(_as_typed, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_as_typed(each)}" for key, each in value.items()) + "}"
    if not isinstance(value, str):
        return json.dumps(value)
    is_plain = re.fullmatch(r"[A-Za-z/][A-Za-z0-9_./-]*", value)
    if is_plain and value.lower() not in ("null", "true", "false", "inf", "nan"):
        return value
    return QuotedString(value, Quote.double).with_quotes()
