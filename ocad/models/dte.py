"""Diffusion time estimation in its categorical form, from Livernoche et al., "On Diffusion Modeling for Anomaly
Detection"."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from ocad.data.base.batches import Batch
from ocad.data.base.module import DataModule
from ocad.models.base import NetworkModel
from ocad.models.schedules import Cosine, Schedule
from ocad.networks.diffusion import DiffusionTime, noise_deviations
from ocad.settings import Count, FractionOrZero, NonNegative, Positive, checked

_VALIDATION_DRAWS = 8  # for each row. With one, the noise of the validation loss hides its progress


class Dte(NetworkModel):
    """Adds noise to normal rows for a random time, and learns to tell that time. An anomaly seems to have had long.

    The sizes and the noise are those of the authors' code. It trains for a fixed number of steps at a falling rate,
    where they take 400 passes in batches of 64 at 1e-4, which costs hours on a large table.

    Args:
        width: Of the first and the last hidden layer. Those between have twice as many units.
        steps: T, the length of the diffusion.
        bins: B, the classes that its times fall into.
    """

    recipe: ClassVar[Mapping[str, Any]] = {
        "data.anomaly_ratio": 0.0,
        "data.batch_size": 256,
        "data.epoch_steps": 200,
        "trainer.max_epochs": 10,
    }
    needs_validation = False
    uses_labels = False
    known_weight = None
    network: DiffusionTime
    deviations: Tensor

    @checked
    def __init__(
        self,
        *,
        width: Count = 256,
        depth: Annotated[Count, Field(ge=3)] = 4,
        steps: Count = 400,
        bins: Annotated[Count, Field(ge=2)] = 7,
        dropout: FractionOrZero = 0.5,
        learning_rate: Positive = 2e-3,
        weight_decay: NonNegative = 5e-4,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.save_hyperparameters()
        self.hidden = [width, *[2 * width] * (depth - 3), width]
        self.steps, self.bins, self.dropout = steps, bins, dropout
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.register_buffer("deviations", noise_deviations(steps), persistent=False)

    def prepare(self, data: DataModule) -> None:
        self.network = DiffusionTime([data.encoder.width, *self.hidden, self.bins], self.dropout)
        self.network.standardise.fit(data.fitting[0])

    def default_optimizer(self) -> torch.optim.Optimizer:
        return self.coupled_adam()

    def default_schedule(self) -> Schedule:
        return Schedule(Cosine)

    def is_settling(self) -> bool:
        """The schedule runs to its end."""
        return True

    def risk(self, batch: Batch) -> Tensor:
        """The cross-entropy of the bin of t, given x + sigma_t * noise. Any anomalies in the batch do not count."""
        copies = 1 if self.training else _VALIDATION_DRAWS
        rows = self.network.standardise(batch.features).repeat(copies, 1)
        times = torch.randint(self.steps, (len(rows),), device=rows.device)
        logits = self.network.classify(rows + self.deviations[times, None] * torch.randn_like(rows))
        losses = cross_entropy(logits, times * self.bins // self.steps, reduction="none")
        return batch.normal_mean(losses.unflatten(0, (copies, -1)).mean(dim=0))
