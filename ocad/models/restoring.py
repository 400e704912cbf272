"""A module whose network depends on the data, and yet comes back from a checkpoint alone."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from ocad.compat.inputs import upgraded_checkpoint
from ocad.data.base.module import DataModule
from ocad.encoding import Encoder
from ocad.errors import InputError, listing
from ocad.features.stage import Stage
from ocad.features.stored import stage_from_json, stage_to_json
from ocad.models.base import Model
from ocad.networks import Network

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    """What a network's weights were made for. They mean nothing on rows that are encoded otherwise."""

    encoder: Encoder
    stage: Stage
    seed: int

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        stored = upgraded_checkpoint(stored)
        return cls(Encoder.from_json(stored["encoder"]), stage_from_json(stored["stage"]), stored["seed"])


class Restorable(Model, LightningModule):
    """Makes its network when the Trainer sets it up, and keeps any weights that it has by then."""

    def __init__(self) -> None:
        super().__init__()
        self._trained_for: Inputs | None = None
        self._unplaced: dict[str, Tensor] = {}  # loaded weights of parts that only `prepare` can make
        self._left_out: list[str] = []

    def setup(self, stage: str) -> None:
        data = self._datamodule()
        data.follow(self.recipe, "data")
        if stage in ("test", "predict"):
            self._prepare_to_score(data)
            return
        if self._left_out:
            log.warning("A checkpoint holds no code. Pass %s to load_from_checkpoint again.", listing(self._left_out))
        self._prepare_keeping_weights(data, training=stage == "fit")
        data.validate_against(self.network)

    def start_from(self, checkpoint: dict[str, Any], data: DataModule) -> None:
        """Take a checkpoint's weights and encoding, and keep this model's own settings."""
        self.on_load_checkpoint(checkpoint)
        self._unplaced |= checkpoint["state_dict"]
        self._left_out = []
        data.follow(self.recipe, "data")
        with torch.random.fork_rng(devices=[]):
            self._prepare_keeping_weights(data, training=True)

    def _datamodule(self) -> DataModule:
        data = getattr(self._trainer, "datamodule", None)
        if not isinstance(data, DataModule):
            raise InputError(f"{type(self).__name__} needs one of ocad's DataModules, which knows the rows' columns.")
        return data

    def _prepare_to_score(self, data: DataModule) -> None:
        if self._trained_for is None or not hasattr(self, "network"):
            self._prepare_keeping_weights(data, training=False)
            return
        data.borrow((self._trained_for.encoder, self._trained_for.stage))
        if data.seed != self._trained_for.seed:
            log.warning(
                "The model was trained with the DataModule's seed=%d. With seed=%d, rows that it was trained on may "
                "test or calibrate it.",
                self._trained_for.seed,
                data.seed,
            )

    def _prepare_keeping_weights(self, data: DataModule, training: bool) -> None:
        earlier, network, weights = self._trained_for, getattr(self, "network", None), self._unplaced
        if earlier is None:
            data.borrow(None)
            data.mark_gaps(self.sees_gaps)
        else:
            data.borrow((earlier.encoder, earlier.stage))
            weights = self.state_dict() | weights
        self.prepare(data)
        if earlier is None or training:
            self._trained_for = Inputs(data.encoder, data.stage, data.seed)
        elif network is not None:
            self.network = network
        if weights:
            self._place_weights(weights)
        self._unplaced = {}

    def _place_weights(self, weights: Mapping[str, Tensor]) -> None:
        """A buffer whose size follows the number of rows stays as `prepare` made it."""
        own, buffers = self.state_dict(), dict(self.named_buffers())
        fitting = {name: weights[name] for name in own if name in weights and weights[name].shape == own[name].shape}
        if misfits := sorted({*own, *weights} - {*fitting, *buffers}):
            raise InputError(
                f"The checkpoint's weights do not fit this {type(self).__name__}: {listing(misfits, most=2)} differ.\n"
                "Use the model and the sizes that it was trained with."
            )
        self.load_state_dict(own | fitting)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Only plain values go in, so that it loads with `weights_only=True`."""
        hyperparameters, left_out = {}, []
        for name, value in checkpoint.get(self.CHECKPOINT_HYPER_PARAMS_KEY, {}).items():
            try:
                hyperparameters[name] = _plain(value)
            except TypeError:
                left_out.append(name)
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = hyperparameters
        checkpoint["state_dict"].update(self._unplaced)
        if inputs := self._trained_for:
            stored: dict[str, Any] = {"encoder": inputs.encoder.to_json(), "stage": stage_to_json(inputs.stage)}
            if self.network.can_be_saved:
                stored["network"] = {"kind": self.network.kind, "settings": self.network.settings}
            checkpoint["ocad"] = json.dumps(stored | {"seed": inputs.seed, "left_out": left_out})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Checkpoints in a run folder of version 1 have no `ocad` entry, and so only their weights."""
        stored = json.loads(checkpoint.get("ocad", "{}"))
        if self._trained_for is None:
            self._load_before_setup(checkpoint, stored)
        elif stored and (inputs := Inputs.from_json(stored)) != self._trained_for:  # a Trainer's ckpt_path
            self._trained_for = inputs
            self._datamodule().borrow((inputs.encoder, inputs.stage))
            self.prepare(self._datamodule())

    def _load_before_setup(self, checkpoint: dict[str, Any], stored: dict[str, Any]) -> None:
        """Rebuild the network if it has a kind, and set aside all weights that have no place yet."""
        weights = checkpoint["state_dict"]
        if stored:
            self._trained_for = Inputs.from_json(stored)
            self._left_out = [name for name in stored["left_out"] if not callable(self.hparams.get(name))]
        if "network" in stored and stored["network"]["kind"] in Network.kinds:
            self.network = Network.rebuild(**stored["network"])
        placed = weights.keys() & self.state_dict().keys()
        checkpoint["state_dict"] = {name: weights[name] for name in placed}
        self._unplaced = {name: weights[name] for name in weights.keys() - placed} if stored else weights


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
