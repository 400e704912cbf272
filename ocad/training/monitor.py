"""Watches each epoch: records its losses and metrics, keeps the best weights and stops early."""

import logging
import math
from collections.abc import Callable
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from ocad.data import Batch
from ocad.errors import InputError
from ocad.evaluation.metrics import ranking_metrics
from ocad.models import NetworkModel
from ocad.training.loop import Loop

log = logging.getLogger(__name__)


Epoch = dict[str, Any]
"""An epoch's number, from 1, and its losses and metrics."""


class Monitor(Callback):
    """Stops after `patience` epochs without a lower validation loss, or at a loss of 0, which nothing can beat.

    Lightning's own early stopping neither restores the best weights nor remembers, on resuming, that it had stopped.
    """

    def __init__(self, loop: Loop, on_epoch: Callable[[Epoch], None]) -> None:
        self.loop, self.on_epoch = loop, on_epoch
        self.history: list[Epoch] = []
        self.best_epoch, self.best_loss = 0, math.inf
        self.best_weights: dict[str, Tensor] = {}
        self._losses: list[Tensor] = []
        self._validated: list[tuple[Tensor, Tensor, Tensor]] = []

    @property
    def is_done(self) -> bool:
        return self.best_loss == 0 or len(self.history) - self.best_epoch >= self.loop.patience

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("best_epoch", "best_loss", "best_weights", "history")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.should_stop = self.is_done
        for epoch in self.history:
            self.on_epoch(epoch)

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        self._losses.append(outputs["loss"])

    def on_validation_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        self._validated.append((outputs["loss"], outputs["scores"], batch.labels))

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, NetworkModel)
        train_loss = float(trainer.strategy.reduce(torch.stack(self._losses).mean()))
        number, val_loss = len(self.history) + 1, train_loss
        ranking: dict[str, float | None] = {"aupr": None, "auroc": None}
        if self._validated:  # unless switched off through the Trainer's own settings
            losses, scores, labels = zip(*self._validated, strict=True)
            ranking = ranking_metrics(torch.cat(scores).cpu().double().numpy(), (torch.cat(labels) < 0).cpu().numpy())
            val_loss = float(torch.stack(losses).mean())
        self._losses, self._validated = [], []
        epoch: Epoch = {"epoch": number, "train_loss": train_loss, "val_loss": val_loss}
        self.history.append(epoch | {"val_aupr": ranking["aupr"], "val_auroc": ranking["auroc"]})
        log.info("Epoch %d: training loss %.6g, validation loss %.6g.", number, train_loss, val_loss)
        settling = module.is_settling() or (trainer.global_step < self.loop.warmup_steps and val_loss != 0)
        if settling or val_loss == 0 or val_loss < self.best_loss - self.loop.min_delta:
            self.best_epoch, self.best_loss = number, math.inf if settling else val_loss
            self.best_weights = {name: value.to("cpu", copy=True) for name, value in module.state_dict().items()}
        if not math.isfinite(train_loss) or math.isnan(val_loss) or not self.best_weights:
            raise InputError(f"The loss stopped being finite in epoch {number}. Lower model.learning_rate.")
        trainer.should_stop = trainer.strategy.broadcast(self.is_done or trainer.should_stop)
        self.on_epoch(self.history[-1])
