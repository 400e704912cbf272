"""Watches each epoch: records its losses and metrics, keeps the best weights and stops early."""

import logging
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from ocad.data import Batch
from ocad.errors import InputError
from ocad.evaluation.metrics import ranking_metrics
from ocad.models import NetworkModel
from ocad.progress import progress_bar
from ocad.training.loop import Loop

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Epoch:
    epoch: int
    """From 1."""
    train_loss: float
    val_loss: float
    val_aupr: float | None
    val_auroc: float | None


class Monitor(Callback):
    """Stops after `patience` epochs without a lower validation loss, or at a loss of 0, which nothing can beat.

    Lightning's own early stopping neither restores the best weights nor remembers, on resuming, that it had stopped.
    """

    def __init__(self, loop: Loop, on_epoch: Callable[[Epoch], None] | None = None) -> None:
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
        best = {"best_epoch": self.best_epoch, "best_loss": self.best_loss, "best_weights": self.best_weights}
        return best | {"history": [asdict(epoch) for epoch in self.history]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best_epoch, self.best_loss, self.best_weights = (
            state[f"best_{key}"] for key in ("epoch", "loss", "weights")
        )
        self.history = [Epoch(**epoch) for epoch in state["history"]]

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.should_stop = self.is_done
        for epoch in self.history:
            self._tell(trainer, epoch)

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        self._losses.append(outputs["loss"])

    def on_validation_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        self._validated.append((outputs["loss"], outputs["scores"], batch.labels))

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, NetworkModel)
        epoch = self._summarise(trainer)
        self.history.append(epoch)
        log.info("Epoch %d: training loss %.6g, validation loss %.6g.", epoch.epoch, epoch.train_loss, epoch.val_loss)
        settling = module.is_settling() or (trainer.global_step < self.loop.warmup_steps and epoch.val_loss != 0)
        if settling or epoch.val_loss == 0 or epoch.val_loss < self.best_loss - self.loop.min_delta:
            self.best_epoch, self.best_loss = epoch.epoch, math.inf if settling else epoch.val_loss
            self.best_weights = {name: value.to("cpu", copy=True) for name, value in module.state_dict().items()}
        if not math.isfinite(epoch.train_loss) or math.isnan(epoch.val_loss) or not self.best_weights:
            raise InputError(f"The loss stopped being finite in epoch {epoch.epoch}. Lower model.learning_rate.")
        trainer.should_stop = trainer.strategy.broadcast(self.is_done or trainer.should_stop)
        self._tell(trainer, epoch)

    def _summarise(self, trainer: Trainer) -> Epoch:
        train_loss = float(trainer.strategy.reduce(torch.stack(self._losses).mean()))
        validated, self._losses, self._validated = self._validated, [], []
        if not validated:  # switched off through the Trainer's own settings
            return Epoch(len(self.history) + 1, train_loss, train_loss, None, None)
        losses, scores, labels = zip(*validated, strict=True)
        ranking = ranking_metrics(torch.cat(scores).cpu().double().numpy(), (torch.cat(labels) < 0).cpu().numpy())
        val_loss = float(torch.stack(losses).mean())
        return Epoch(len(self.history) + 1, train_loss, val_loss, ranking["aupr"], ranking["auroc"])

    def _tell(self, trainer: Trainer, epoch: Epoch) -> None:
        if self.on_epoch and trainer.is_global_zero:
            self.on_epoch(epoch)


class ProgressBar(Callback):
    """One bar, which starts again with each epoch."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        self.bar = progress_bar("Training", None, " steps", unit_scale=False, delay=0)

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.bar.set_description(f"Epoch {trainer.current_epoch + 1}", refresh=False)
        if self.monitor.history:
            self.bar.set_postfix(val_loss=self.monitor.history[-1].val_loss, refresh=False)
        self.bar.reset(trainer.num_training_batches)

    def on_train_batch_end(self, *_: Any) -> None:
        self.bar.update()

    def teardown(self, *_: Any, **__: Any) -> None:
        self.bar.close()

    on_exception = teardown
