"""What ocad adds to Lightning's checkpoint, so that a model whose network depends on the data comes back from it alone.

Only training that saves or loads needs the stages' classes and the earlier formats, so those are imported late.
"""

import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from ocad.encoding import Encoder
from ocad.encoding.stored import encoder_from_json, encoder_to_json
from ocad.features.stage import Stage
from ocad.networks import Network

_ENTRY, _HYPERPARAMETERS = "ocad", "hyper_parameters"


@dataclass(frozen=True)
class Inputs:
    """What a network's weights were made for. They mean nothing on rows that are encoded otherwise."""

    encoder: Encoder
    stage: Stage
    seed: int


@dataclass(frozen=True)
class CheckpointEntry:
    inputs: Inputs
    network: Mapping[str, Any] | None
    """Its `kind` and `settings`, if it has a kind."""
    left_out: list[str]
    """The hyperparameters that were not plain values."""

    @classmethod
    def of(cls, checkpoint: Mapping[str, Any]) -> Self | None:
        """A checkpoint may hold weights alone."""
        from ocad.features.stored import stage_from_json

        if _ENTRY not in checkpoint:
            return None
        stored = json.loads(checkpoint[_ENTRY])
        inputs = Inputs(encoder_from_json(stored["encoder"]), stage_from_json(stored["stage"]), stored["seed"])
        return cls(inputs, stored.get("network"), stored["left_out"])


def migrate(checkpoint: dict[str, Any]) -> None:
    """Make one of an earlier release into today's, in place. Each that is read passes through here."""
    from ocad.compat.checkpoints import upgrade_checkpoint

    upgrade_checkpoint(checkpoint)


def migrated_file(source: str | Path | IO[bytes], map_location: Any, weights_only: bool | None) -> IO[bytes]:
    """The arguments are as for `load_from_checkpoint`."""
    if map_location is None and not torch.cuda.is_available():
        map_location = "cpu"
    load: Callable[..., Any] = TorchCheckpointIO().load_checkpoint if isinstance(source, str | Path) else torch.load
    checkpoint = load(source, map_location=map_location, weights_only=weights_only)
    migrate(checkpoint)
    file = io.BytesIO()
    torch.save(checkpoint, file)
    file.seek(0)
    return file


def keep_plain_hyperparameters(checkpoint: dict[str, Any]) -> list[str]:
    """So that it loads with `weights_only=True`. It returns the names of those that are left out."""
    kept, left_out = {}, []
    for name, value in checkpoint.get(_HYPERPARAMETERS, {}).items():
        try:
            kept[name] = _plain(value)
        except TypeError:
            left_out.append(name)
    checkpoint[_HYPERPARAMETERS] = kept
    return left_out


def add_entry(checkpoint: dict[str, Any], inputs: Inputs, network: Network, left_out: list[str]) -> None:
    from ocad.features.stored import stage_to_json

    stored: dict[str, Any] = {"encoder": encoder_to_json(inputs.encoder), "stage": stage_to_json(inputs.stage)}
    if network.can_be_saved:
        stored["network"] = {"kind": network.kind, "settings": network.settings}
    checkpoint[_ENTRY] = json.dumps(stored | {"seed": inputs.seed, "left_out": left_out})


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, PathLike):
        return fspath(value)
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if isinstance(value, Mapping):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        items = [_plain(each) for each in value]
        return tuple(items) if isinstance(value, tuple) else items
    raise TypeError(f"{type(value).__name__} is not a plain value")
