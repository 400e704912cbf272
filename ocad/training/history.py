"""A row for each epoch, of all that was logged in it."""

import logging
import math
from collections.abc import Callable
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import Tensor

from ocad.errors import InputError

Epoch = dict[str, Any]
"""`epoch`, from 1, and each logged value under its name. What was not logged in it, or is undefined, is None."""
_ALWAYS = ("train_loss", "val_loss", "val_aupr", "val_auroc")

log = logging.getLogger(__name__)


class History(Checkpoint):
    """Lightning's CSVLogger splits an epoch over several rows, and starts again when a run is resumed.

    This is a `Checkpoint` only because Lightning calls those after the module's own `on_train_epoch_end`.
    """

    def __init__(self, on_epoch: Callable[[Epoch], None]) -> None:
        self.on_epoch = on_epoch
        self.epochs: list[Epoch] = []
        self._recorded: dict[str, Tensor] = {}

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epochs = state_dict["epochs"]

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        for epoch in self.epochs:
            self.on_epoch(epoch)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        # The Trainer keeps each name's latest value for ever, so one that is the same object was not logged again.
        latest = dict(trainer.callback_metrics)
        logged = {name: float(value) for name, value in latest.items() if value is not self._recorded.get(name)}
        self._recorded, number = latest, trainer.current_epoch + 1
        if not math.isfinite(logged.get("train_loss", 0)) or math.isnan(logged.get("val_loss", 0)):
            raise InputError(f"The loss stopped being finite in epoch {number}. Lower model.learning_rate.")
        values = {name: value for name, value in logged.items() if name != "epoch" and not math.isnan(value)}
        self.epochs.append({"epoch": number} | dict.fromkeys(_ALWAYS) | values)
        log.info("Epoch %d: %s.", number, ", ".join(f"{name} {value:.6g}" for name, value in values.items()))
        self.on_epoch(self.epochs[-1])
