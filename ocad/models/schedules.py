"""Learning-rate schedules, and how any of torch's is handed to Lightning."""

import inspect
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from ocad.errors import InputError


class Cosine(LRScheduler):
    """From the learning rate down to 0. Unlike torch's, it stretches when a run is resumed for more steps."""

    def __init__(self, optimizer: Optimizer, total_steps: int) -> None:
        self.total_steps = total_steps
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        return [rate * (1 + math.cos(math.pi * self.last_epoch / self.total_steps)) / 2 for rate in self.base_lrs]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"total_steps": self.total_steps})


@dataclass(frozen=True)
class Schedule:
    make: Callable[..., LRScheduler]
    """Takes the optimizer. If it has `total_steps` and none is bound, it gets the run's, and moves at each step."""
    interval: Literal["epoch", "step"] | None = None
    monitor: str = "val_loss"
    """What a `ReduceLROnPlateau` watches."""

    @property
    def needs_total_steps(self) -> bool:
        parameter = inspect.signature(self.make).parameters.get("total_steps")
        return parameter is not None and parameter.default in (None, parameter.empty)

    def configure(self, optimizer: Optimizer, total_steps: float) -> dict[str, Any]:
        """Lightning's `lr_scheduler` entry."""
        if self.needs_total_steps:
            if not 0 < total_steps < math.inf:
                raise InputError("This learning-rate schedule needs to know its end. Set max_epochs or max_steps.")
            return {"scheduler": self.make(optimizer, total_steps=int(total_steps)), "interval": "step"}
        scheduler = self.make(optimizer)
        if isinstance(scheduler, ReduceLROnPlateau):
            # Lightning would step it after the epoch's checkpoint, which a resumed run would miss, and in epochs
            # without validation too. So Lightning only stores it, and the module steps it.
            return {"scheduler": scheduler, "monitor": self.monitor, "frequency": sys.maxsize}
        return {"scheduler": scheduler, "interval": self.interval or "epoch"}
