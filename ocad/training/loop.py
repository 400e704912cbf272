"""The settings of the training loop."""

import inspect
from collections.abc import Sequence
from typing import Any, Literal

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment

from ocad.errors import InputError, suggestion
from ocad.settings import Count, FollowsRecipe, Natural, NonNegative, SettingError, checked, defaults
from ocad.training.checkpoints import AtomicCheckpoints

_OURS = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
}


class Loop(FollowsRecipe):
    """The `trainer.*` keys.

    Args:
        patience: The epochs without a lower validation loss after which training stops.
        min_delta: How much lower a validation loss must be to count.
        warmup_steps: Early stopping judges no epoch before this many steps. An epoch of a small table is a step or
            two, and the loss on its few validation rows would stop it long before it has learnt.
        devices: How many to train on, or which. More than one means DDP.
        extra: Other arguments of Lightning's Trainer.
    """

    @checked
    def __init__(
        self,
        *,
        max_epochs: Count = 200,
        patience: Count = 7,
        min_delta: NonNegative = 0.0,
        warmup_steps: Natural = 100,
        accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto",
        devices: Count | list[Natural] = 1,
        strategy: Literal["auto", "ddp"] = "auto",
        precision: Literal["32-true", 32, "bf16-mixed", "16-mixed"] = "32-true",
        **extra: Any,
    ) -> None:
        known = set(inspect.signature(Trainer).parameters) - {*_OURS, "callbacks", "plugins", "enable_progress_bar"}
        for key in extra.keys() - known:
            raise SettingError(key, f" is not a known setting. {suggestion(key, [*defaults(Loop), *sorted(known)])}")
        self.max_epochs, self.patience, self.accelerator, self.devices = max_epochs, patience, accelerator, devices
        self.min_delta, self.warmup_steps = min_delta, warmup_steps
        self.strategy, self.precision, self.extra = strategy, precision, extra

    @property
    def is_distributed(self) -> bool:
        processes = self.devices if isinstance(self.devices, int) else len(self.devices)
        return processes > 1 or self.strategy == "ddp"

    @property
    def device_type(self) -> str:
        """`auto` leaves out Apple's GPU, on which ocad is untested."""
        if self.accelerator == "auto":
            return "cuda" if torch.cuda.device_count() else "cpu"
        return "cuda" if self.accelerator == "gpu" else self.accelerator

    def device_names(self) -> str:
        indices = range(self.devices) if isinstance(self.devices, int) else self.devices
        return ",".join(f"cuda:{index}" for index in indices) if self.device_type == "cuda" else self.device_type

    def check_devices(self) -> None:
        """Separate from the constructor, since a sweep is checked on one machine and runs on others."""
        gpus = torch.cuda.device_count()
        if self.accelerator == "mps" and not torch.backends.mps.is_available():
            raise InputError("trainer.accelerator=mps: this machine has no such GPU. Pass trainer.accelerator=cpu.")
        if self.device_type == "cuda":
            needed = self.devices if isinstance(self.devices, int) else max(self.devices, default=0) + 1
            if needed > gpus:
                raise InputError(
                    f"trainer.accelerator={self.accelerator} with trainer.devices={self.devices} needs {needed} "
                    f"GPU(s), and torch sees {gpus}.\nCheck CUDA_VISIBLE_DEVICES, or pass trainer.accelerator=cpu."
                )
        elif not isinstance(self.devices, int):
            raise InputError(f"trainer.devices={self.devices} names GPUs. On a CPU, give the number of processes.")

    def trainer(self, callbacks: Sequence[Callback]) -> Trainer:
        self.check_devices()
        settings: dict[str, Any] = _OURS | self.extra
        return Trainer(
            max_epochs=self.max_epochs,
            accelerator=self.device_type,
            devices=self.devices,
            strategy="ddp" if self.is_distributed else "auto",
            precision=self.precision,
            callbacks=list(callbacks),
            enable_progress_bar=any(isinstance(each, ProgressBar) for each in callbacks),
            # Left to itself, Lightning takes a Slurm job for its own: it requeues it and resumes from stray files.
            plugins=[LightningEnvironment(), AtomicCheckpoints()],
            **settings,
        )
