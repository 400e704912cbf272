"""A network and a model of one's own. model/residual.yaml gives the model its name."""

from typing import Any

import torch
from torch import Tensor, nn

from ocad.data import Batch, DataModule
from ocad.models import NetworkModel
from ocad.networks import Network


class Residual(Network, kind="residual"):
    """A detector file holds the kind, and the settings from which the network is built again."""

    def __init__(self, inputs: int, width: int, blocks: int) -> None:
        super().__init__(inputs=inputs, width=width, blocks=blocks)
        self.first, self.last = nn.Linear(inputs, width), nn.Linear(width, 1)
        self.blocks = nn.ModuleList(nn.Linear(width, width) for _ in range(blocks))

    def anomaly_score(self, features: Tensor) -> Tensor:
        hidden = self.first(features)
        for block in self.blocks:
            hidden = hidden + block(torch.relu(hidden))
        return self.last(torch.relu(hidden)).squeeze(1)


class ResidualClassifier(NetworkModel):
    """The logistic loss, with normal rows and anomalies weighed alike."""

    def __init__(self, width: int = 64, blocks: int = 2, learning_rate: float = 0.01, **shared: Any) -> None:
        super().__init__(**shared)
        self.save_hyperparameters()
        self.width, self.blocks, self.learning_rate = width, blocks, learning_rate

    def prepare(self, data: DataModule) -> None:
        self.network = Residual(data.encoder.width, self.width, self.blocks)

    def risk(self, batch: Batch) -> Tensor:
        margins = -batch.labels * self.network.anomaly_score(batch.features)  # a normal row's label is +1
        if self.training:
            self.log("train_accuracy", (margins > 0).float().mean(), on_step=False, on_epoch=True)
        return (batch.shares * nn.functional.softplus(-margins)).sum() / 2
