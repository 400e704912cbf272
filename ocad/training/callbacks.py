"""The callbacks that every fit has: early stopping, the history, signals and seeds."""

import logging
import math
import signal
import threading
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import Tensor

from ocad.errors import InputError
from ocad.gpus import seed_generators
from ocad.models import NetworkModel
from ocad.seeding import Purpose, derive_seed
from ocad.training.loop import Loop

Epoch = dict[str, Any]
"""`epoch`, from 1, and each logged value under its name. What was not logged in it, or is undefined, is None."""
_ALWAYS = ("train_loss", "val_loss", "val_aupr", "val_auroc")

log = logging.getLogger(__name__)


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


class History(Checkpoint):
    """A row for each epoch, of all that was logged in it.

    Lightning's CSVLogger splits an epoch over several rows, and starts again when a run is resumed.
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


class OwnSignals(Callback):
    """Lightning's handler waits for the batch to end and then exits with 0, as if all were well.

    This puts back the handler that the process had: that of a command, or none in a user's own program.
    """

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        if trainer.strategy.launcher is not None:
            trainer.strategy.launcher.kill(signal.SIGTERM)


class SeedEpochs(Callback):
    """Makes dropout depend on the seed, the epoch and the rank alone, so that no generator's state need be saved."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        seed = derive_seed(self.seed, Purpose.DROPOUT, trainer.current_epoch, trainer.global_rank)
        seed_generators(seed, module.device)
