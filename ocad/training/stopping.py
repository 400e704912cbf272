"""Early stopping that ends with the best weights."""

import math
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from ocad.models import NetworkModel
from ocad.training.loop import Loop


class BestEpoch(Callback):
    """Stops after `patience` validations without a lower loss, or at a loss of 0 where nothing can beat that.

    Lightning's `EarlyStopping` keeps no weights, and trains on when a run that it had stopped is resumed.
    """

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.epoch: int | None = None
        self.loss, self.waited = math.inf, 0
        self.weights: dict[str, Tensor] = {}  # empty until an epoch has been judged: the last weights stand
        self._is_zero_least = False

    @property
    def is_done(self) -> bool:
        return (self.loss == 0 and self._is_zero_least) or self.waited >= self.loop.patience

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "loss": self.loss, "waited": self.waited, "weights": self.weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, NetworkModel)
        self._is_zero_least = module.is_risk_never_negative()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.should_stop = self.is_done

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, NetworkModel)
        if trainer.sanity_checking or "val_loss" not in trainer.callback_metrics:
            return
        loss = float(trainer.callback_metrics["val_loss"])
        is_warming_up = trainer.global_step < self.loop.warmup_steps
        has_reached_zero = loss == 0 or self.loss <= 0  # which is no noise, and so counts even in the warm-up
        if module.is_settling() or (is_warming_up and not has_reached_zero):
            self.epoch, self.loss, self.waited, self.weights = None, math.inf, 0, {}
        elif loss < self.loss - self.loop.min_delta or (loss == 0 and self.loss > 0):
            self.epoch, self.loss, self.waited = trainer.current_epoch + 1, loss, 0
            self.weights = {name: value.to("cpu", copy=True) for name, value in module.state_dict().items()}
        elif not is_warming_up:
            self.waited += 1
        trainer.should_stop = trainer.strategy.broadcast(self.is_done or trainer.should_stop)
