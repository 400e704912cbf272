"""The settings of the training loop."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelSummary, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment

from ocad.errors import InputError, suggestion
from ocad.gpus import usable_gpus, why_unusable
from ocad.settings import Count, FollowsRecipe, Natural, NonNegative, SettingError, checked, defaults
from ocad.training.checkpoints import AtomicCheckpoints

_OURS = {"enable_autolog_hparams": False, "num_sanity_val_steps": 0, "use_distributed_sampler": False}


class Loop(FollowsRecipe):
    """The `trainer.*` keys.

    Args:
        patience: The validations without a lower loss after which training stops.
        min_delta: How much lower a validation loss must be to count.
        warmup_steps: Early stopping judges no epoch before this many steps. An epoch of a small table is a step or
            two, and the loss on its few validation rows would stop it long before it has learnt.
        devices: How many to train on, or which. `auto` is every GPU. More than one means DDP.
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
        accelerator: Literal["auto", "cpu", "gpu", "cuda"] = "auto",
        devices: Count | Literal["auto", -1] | list[Natural] = 1,
        strategy: Literal["auto", "ddp"] = "auto",
        precision: Literal["32-true", 32, "bf16-mixed", "16-mixed"] = "32-true",
        **extra: Any,
    ) -> None:
        known = set(inspect.signature(Trainer).parameters) - {"plugins", "enable_checkpointing"}
        for key in extra.keys() - known:
            raise SettingError(key, f" is not a known setting. {suggestion(key, [*defaults(Loop), *sorted(known)])}")
        for key in extra.keys() & {"callbacks", "logger"}:
            raise SettingError(key, f" is a config group of its own. Choose with {key}=NAME.")
        self.max_epochs, self.patience, self.accelerator, self.devices = max_epochs, patience, accelerator, devices
        self.min_delta, self.warmup_steps = min_delta, warmup_steps
        self.strategy, self.precision, self.extra = strategy, precision, extra

    def take_one_device(self) -> None:
        """For work that cannot be shared out. `auto` then means one device, and any other value stands."""
        if self.devices in ("auto", -1):
            self.devices = 1

    @property
    def indices(self) -> list[int]:
        """Of the GPUs, or on a CPU of the processes."""
        if isinstance(self.devices, list):
            return self.devices
        gpus = usable_gpus() if self.device_type == "cuda" else []
        if isinstance(self.devices, int) and self.devices > 0:
            return gpus[: self.devices] if len(gpus) >= self.devices else list(range(self.devices))
        return gpus or [0]

    @property
    def is_distributed(self) -> bool:
        return len(self.indices) > 1 or self.strategy == "ddp"

    @property
    def device_type(self) -> str:
        """Never Apple's GPU, which lacks float64."""
        if self.accelerator == "auto":
            return "cuda" if usable_gpus() else "cpu"
        return "cuda" if self.accelerator == "gpu" else self.accelerator

    def device_names(self) -> list[str]:
        return [f"cuda:{index}" for index in self.indices] if self.device_type == "cuda" else [self.device_type]

    def remarks(self) -> list[str]:
        unusable = self.accelerator == "auto" and why_unusable()
        return [f"Training is on the CPU: {unusable}"] if unusable else []

    def check_devices(self) -> None:
        """Separate from the constructor, since a sweep is checked on one machine and runs on others."""
        gpus, unusable = usable_gpus(), why_unusable()
        if unusable and (self.device_type == "cuda" or isinstance(self.devices, list)):
            raise InputError(f"{unusable}\nOr pass trainer.accelerator=cpu.")
        if self.device_type == "cuda":
            if not set(self.indices) <= set(gpus):
                raise InputError(
                    f"trainer.accelerator={self.accelerator} with trainer.devices={self.devices} needs the GPU(s) "
                    f"{self.indices}, and torch can use {gpus or 'none'}.\n"
                    "Check CUDA_VISIBLE_DEVICES, or pass trainer.accelerator=cpu."
                )
        elif isinstance(self.devices, list):
            raise InputError(
                f"trainer.devices={self.devices} names GPUs, and this would train on the CPU. There, give the number "
                "of processes."
            )

    def trainer(self, callbacks: Sequence[Callback], logger: Logger, folder: Path | None) -> Trainer:
        settings: dict[str, Any] = _OURS | {
            "default_root_dir": folder,
            "enable_progress_bar": any(isinstance(each, ProgressBar) for each in callbacks),
            "enable_model_summary": any(isinstance(each, ModelSummary) for each in callbacks),
        }
        try:
            return Trainer(
                max_epochs=self.max_epochs,
                accelerator=self.device_type,
                devices=self.indices if self.device_type == "cuda" else len(self.indices),
                strategy="ddp" if self.is_distributed else "auto",
                precision=self.precision,
                callbacks=list(callbacks),
                logger=logger,
                # Left to itself, Lightning takes a Slurm job for its own: it requeues it and resumes from stray files.
                plugins=[LightningEnvironment(), AtomicCheckpoints()],
                **settings | self.extra,
            )
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise InputError(f"Lightning refuses these trainer.* settings: {error}") from None
