"""Checkpoints that a kill cannot damage, and from which a run goes on exactly as it would have."""

import io
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from ocad.access import note_read
from ocad.atomic import replacing
from ocad.errors import InputError

SAVE_SECONDS = 3.0
START_AGAIN = "Delete it, or pass overwrite=true, to start again."


class AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        # In memory first: torch's writer aborts the process if a signal or a full disk interrupts it.
        content = io.BytesIO()
        torch.save(checkpoint, content)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(content.getbuffer())

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(Path(path), START_AGAIN)


def read_checkpoint(path: Path, advice: str) -> dict[str, Any]:
    """Reading runs no code from the file."""
    note_read(path)
    try:
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        _ = checkpoint["state_dict"]
    except Exception as error:  # unpickling damaged bytes can raise nearly anything
        raise InputError(f"{path} is damaged, or is no checkpoint. {advice}") from error
    return checkpoint


class EveryFewSeconds(Checkpoint):
    """Saves at the end of an epoch, once there is `SAVE_SECONDS` of work to lose.

    A checkpoint that `is_kept` is also saved before the first epoch, and after the last so that the run can be trained
    further. It must come after the callbacks whose state it saves.
    """

    def __init__(self, path: Path, is_kept: bool) -> None:
        self.path, self.is_kept = path, is_kept
        self._saved_at = 0.0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.is_kept and trainer.ckpt_path is None:
            self._save(trainer)
        self._saved_at = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        is_due = time.monotonic() - self._saved_at >= SAVE_SECONDS or (self.is_kept and is_last_epoch(trainer))
        if trainer.strategy.broadcast(is_due):  # the processes of DDP must agree
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)
        self._saved_at = time.monotonic()


def is_last_epoch(trainer: Trainer) -> bool:
    at_limit = trainer.current_epoch + 1 == trainer.max_epochs or trainer.global_step == trainer.max_steps
    return trainer.should_stop or at_limit
