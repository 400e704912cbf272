"""Deep SAD, from Ruff et al., "Deep Semi-Supervised Anomaly Detection"."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from ocad.data.base.batches import Batch
from ocad.data.base.module import DataModule
from ocad.models.deep_svdd import DeepSvdd
from ocad.settings import Count, Positive, Weight, checked

_LEAST_DISTANCE = 1e-6


class DeepSad(DeepSvdd):
    """Deep SVDD that also pushes known anomalies away from the centre. Without any, its loss is Deep SVDD's.

    Args:
        eta: What an anomaly counts for, against a normal row.
        known_weight: The known anomalies' part of all anomalies' weight, if `data.anomaly_ratio` adds synthetic ones.
    """

    recipe: ClassVar[Mapping[str, Any]] = {
        "data.anomaly_ratio": 0.0,
        "data.batch_size": 128,
        "data.epoch_steps": 200,
        "trainer.max_epochs": 20,
    }
    needs_validation = False
    uses_labels = True

    @checked
    def __init__(
        self,
        *,
        width: Count = 128,
        latent: Count = 32,
        eta: Positive = 1.0,
        known_weight: Weight | None = 0.5,
        **shared: Any,
    ) -> None:
        super().__init__(width=width, latent=latent, **shared)
        self.save_hyperparameters()
        self.eta, self.known_weight = eta, known_weight

    def prepare(self, data: DataModule) -> None:
        super().prepare(data)
        normal, seen = map(len, data.fitting)
        self.normal_weight = normal / (normal + seen + data.synthetic_count(normal))

    def is_settling(self) -> bool:
        """It trains for a fixed time, as in the paper. The loss would fall for as long as the codes can shrink."""
        return True

    def pull(self, batch: Batch) -> Tensor:
        """The mean over all rows of the squared distance to the centre, or for an anomaly of eta over that."""
        distances = self.network.anomaly_score(batch.features)
        of_normal = self.normal_weight * distances
        of_anomalies = (1 - self.normal_weight) * self.eta / (distances + _LEAST_DISTANCE)
        return (batch.shares * torch.where(batch.labels > 0, of_normal, of_anomalies)).sum()
