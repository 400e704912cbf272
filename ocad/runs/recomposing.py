"""A job's config from that of an earlier job. Composing it anew takes Hydra half as long as a small job trains."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, OverrideType
from omegaconf import DictConfig, OmegaConf

_SHAPING = ("data.", "hydra.")  # what they hold may decide the default model, or how Hydra composes


@dataclass(frozen=True)
class Composed:
    overrides: tuple[str, ...]
    packed: bytes
    """Unpickling a config is several times as fast as copying it."""

    @classmethod
    def of(cls, overrides: Sequence[str], config: DictConfig) -> Self:
        return cls(tuple(overrides), pickle.dumps(config))

    def with_numbers_of(self, overrides: Sequence[str]) -> DictConfig | None:
        """What Hydra would compose of these, or None unless they differ only in numbers that change nothing else."""
        if _keys(overrides) != _keys(self.overrides):
            return None
        parser = OverridesParser.create()
        lines = {old: new for old, new in zip(self.overrides, overrides, strict=True) if old != new}
        parsed = parser.parse_overrides(list(overrides))
        changes = [each for each in parsed if each.input_line in lines.values()]
        config: DictConfig = pickle.loads(self.packed)
        if not all(_sets_a_number(each, parsed, config) for each in changes):
            return None
        for each in changes:
            OmegaConf.update(config, each.key_or_group, each.value(), merge=True)
        hydra = config.hydra
        typed: Any = OmegaConf.to_container(hydra.overrides.task)  # with any ${...} as it stands
        hydra.overrides.task = [lines.get(line, line) for line in typed]
        naming, task = hydra.job.config.override_dirname, [each for each in parsed if not each.is_hydra_override()]
        named = sorted(str(each.input_line) for each in task if each.key_or_group not in naming.exclude_keys)
        hydra.job.override_dirname = naming.item_sep.join(named).replace("=", naming.kv_sep)
        return config


def _keys(overrides: Sequence[str]) -> list[str]:
    return [each.partition("=")[0] for each in overrides]


def _sets_a_number(override: Override, among: Sequence[Override], config: DictConfig) -> bool:
    """And no other of them sets that key, or a section that holds it."""
    key = override.key_or_group
    is_plain = override.type is OverrideType.CHANGE and not override.package and type(override.value()) in (int, float)
    is_group = key in config.hydra.runtime.choices
    others = [each.key_or_group for each in among if each is not override and _sets_a_value(each, config)]
    is_alone = not any(f"{key}.".startswith(f"{other}.") for other in others)
    return is_plain and is_alone and not is_group and not key.startswith(_SHAPING)


def _sets_a_value(override: Override, config: DictConfig) -> bool:
    return override.key_or_group not in config.hydra.runtime.choices or isinstance(override.value(), dict)
