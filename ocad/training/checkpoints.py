"""Checkpoints that a kill cannot damage, and from which a run goes on exactly as it would have."""

import io
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Callback, Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from ocad.atomic import replacing
from ocad.compat.run_folders import upgrade_checkpoint
from ocad.errors import InputError
from ocad.seeding import Purpose, derive_seed


class AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        # In memory first: torch's writer aborts the process if a signal or a full disk interrupts it.
        torch.save(checkpoint, content := io.BytesIO())
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(content.getbuffer())

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(Path(path), "Delete it, or pass overwrite=true, to start again.")


def read_checkpoint(path: Path, advice: str) -> dict[str, Any]:
    """Reading runs no code from the file."""
    try:
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        _ = checkpoint["state_dict"]
    except Exception as error:  # unpickling damaged bytes can raise nearly anything
        raise InputError(f"{path} is damaged, or is no checkpoint. {advice}") from error
    upgrade_checkpoint(checkpoint)
    return checkpoint


class EveryEpoch(Checkpoint):
    """Saves after each epoch, and before the first so that a run stopped during it has a checkpoint too.

    It must come after the callbacks whose state it saves.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.ckpt_path is None:
            trainer.save_checkpoint(self.path, weights_only=False)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)


class SeedEpochs(Callback):
    """Makes dropout depend on the seed, the epoch and the rank alone, so that no generator's state need be saved."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        torch.manual_seed(derive_seed(self.seed, Purpose.DROPOUT, trainer.current_epoch, trainer.global_rank))
