"""What `fit` needs of a model."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from ocad.data import Batch, DataModule
from ocad.errors import InputError
from ocad.networks import Network
from ocad.settings import checked


class Model:
    """The constructor checks settings and reads nothing."""

    recipe: ClassVar[Mapping[str, Any]] = {}
    """The `data.*` and `trainer.*` defaults that the method changes."""
    guard = False
    network: Network
    remarks: Sequence[str] = ()
    """What a report on this model must say."""

    def prepare(self, data: DataModule) -> None:
        """Make `network` for this data. A model that needs no training loop is done after this."""
        raise NotImplementedError


class NetworkModel(Model, LightningModule):
    """A model trained by gradient descent. Subclasses give `prepare`, `risk` and `configure_optimizers`."""

    @checked
    def __init__(self, *, guard: bool = True) -> None:
        super().__init__()
        self.guard = guard

    def risk(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def conclude(self, data: DataModule) -> None:
        """Called once the weights are final."""

    def is_settling(self) -> bool:
        """Whether this epoch belongs to a schedule that early stopping must not judge."""
        return False

    def clipped(self, batch: Batch) -> Batch:
        """Under the guard, the network is trained on what it will be shown."""
        return batch._replace(features=batch.features.clamp(0, 1)) if self.guard else batch

    def training_step(self, batch: Batch) -> Tensor:
        return self.risk(self.clipped(batch))

    def validation_step(self, batch: Batch) -> dict[str, Tensor]:
        batch = self.clipped(batch)
        return {"loss": self.risk(batch), "scores": self.network.anomaly_score(batch.features)}


def require_anomalies(data: DataModule) -> None:
    if not data.synthetic_ratio and not data.seen:
        raise InputError("A classifier needs anomalies. Raise data.anomaly_ratio above 0, or name some in data.seen.")


def adam(network: Network, learning_rate: float, weight_decay: float, **options: Any) -> torch.optim.AdamW:
    return torch.optim.AdamW(network.parameters(), learning_rate, weight_decay=weight_decay, fused=True, **options)
