"""Signals during training."""

import signal
import threading

from lightning.pytorch import Callback, LightningModule, Trainer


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
