"""A composed config as plain values."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import yaml
from omegaconf import DictConfig, OmegaConf, read_write

from ocad.errors import InputError, suggestion
from ocad.extensions import import_from
from ocad.runs.config import CONFIG_FOLDER, DEFAULT, as_running, explaining, locate, tailored
from ocad.settings import PATH_KEYS, defaults, flatten

PLUG_INS = {"model": "loss", "data": "sampler"}
"""The keys whose value may be the name of a YAML in the user's folder."""
_OPTIONAL_SECTIONS = ("optimizer", "scheduler", "callbacks")
_CIRCUMSTANTIAL_GROUPS = ("logger", "launcher", "search", "pairing")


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
            name = plain.get(section, {}).get(key)
            for path in (folder / key / f"{name}.yaml" for folder in folders if isinstance(name, str)):
                if path.is_file():
                    plain.setdefault("plug_ins", {})[key] = yaml.safe_load(path.read_text())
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


def _refuse_idle_keys(config: dict[str, Any], hydra: Any) -> None:
    """Hydra adds any key that has a plus. These would reach no constructor, and so nothing else would refuse them."""
    for key, _ in flatten({name: config[name] for name in ("plug_ins", "choices") if name in config}):
        advice = f"Pass +data.sampler_args.{key.rpartition('.')[2]}=VALUE." if ".sampler." in key else "Drop it."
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
