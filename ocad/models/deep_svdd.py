"""Deep SVDD, from Ruff et al., "Deep One-Class Classification"."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from ocad.data.base.batches import Batch
from ocad.data.base.module import DataModule
from ocad.models.base import NetworkModel
from ocad.networks.hypersphere import Hypersphere
from ocad.networks.layers import layers
from ocad.settings import Count, FractionOrZero, NonNegative, Positive, checked

_CENTRING_ROWS = 50_000


class DeepSvdd(NetworkModel):
    """Trains an autoencoder, then draws its codes of normal rows toward their centre.

    Args:
        width: Of the first layer. Each further one has half as many units, and the last has `latent`.
        pretrain: The share of `trainer.max_epochs` that the autoencoder gets.
    """

    recipe: ClassVar[Mapping[str, Any]] = {"data.anomaly_ratio": 0.0, "data.batch_size": 256, "trainer.max_epochs": 20}
    uses_labels = False
    known_weight: float | None = None
    network: Hypersphere

    @checked
    def __init__(
        self,
        *,
        width: Count = 90,
        depth: Count = 3,
        latent: Count = 20,
        pretrain: FractionOrZero = 0.5,
        learning_rate: Positive = 1e-3,
        weight_decay: NonNegative = 1e-6,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.save_hyperparameters()
        self.hidden = [max(latent, width >> layer) for layer in range(depth - 1)] + [latent]
        self.pretrain, self.learning_rate, self.weight_decay = pretrain, learning_rate, weight_decay

    def prepare(self, data: DataModule) -> None:
        widths, normal = [data.encoder.width, *self.hidden], data.fitting[0]
        self.network, self.decode = Hypersphere(widths), layers(widths[::-1], "leaky_relu", bias=False)
        self.sample = normal[:: -(-len(normal) // _CENTRING_ROWS)]

    def default_optimizer(self) -> torch.optim.Optimizer:
        return self.coupled_adam()

    @property
    def _pretraining_epochs(self) -> int:
        return int(self.pretrain * max(self.trainer.max_epochs or 0, 0))

    def _is_pretraining(self) -> bool:
        return self.trainer.state.fn == "fit" and self.current_epoch < self._pretraining_epochs

    def is_settling(self) -> bool:
        return self._is_pretraining()

    def on_train_epoch_start(self) -> None:
        if self.current_epoch == self._pretraining_epochs:
            self.network.centre_on(self.sample.to(self.device, self.network.centre.dtype))

    def risk(self, batch: Batch) -> Tensor:
        if self._is_pretraining():
            rebuilt = self.decode(self.network.encode(batch.features))
            return batch.normal_mean((rebuilt - batch.features).square().sum(dim=1))
        idle = 0 * sum(weight.sum() for weight in self.decode.parameters())  # DDP wants a gradient for every weight
        return self.pull(batch) + idle

    def pull(self, batch: Batch) -> Tensor:
        """The normal rows' squared distance to the centre."""
        return batch.normal_mean(self.network.anomaly_score(batch.features))
