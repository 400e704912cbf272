"""The graded classifier, ocad's own method. The papers' theorems do not cover it."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from ocad.data.base import DataModule
from ocad.data.batches import SEEN, SYNTHETIC, Batch
from ocad.errors import InputError
from ocad.models.module import NetworkModel
from ocad.models.optimising import Cosine, Schedule
from ocad.networks.graded import Graded, View
from ocad.sampling import graded
from ocad.settings import Count, FractionOrZero, NonNegative, Positive, SettingError, checked

_SCALING_ROWS = 20_000


class GradedClassifier(NetworkModel):
    """Learns to tell how far a normal row was moved toward a synthetic one. Seen anomalies count as the last level.

    Args:
        levels: The steps from the data to the uniform measure, both included.
        prototypes: The most fitting rows that the network keeps to measure distances to.
        weights: Of the plain classifier, the compressed one, the neighbours and the distance from the mean. The first
            two count in full from four fitting rows for each prototype, and down to a third with fewer.
    """

    recipe: ClassVar[Mapping[str, Any]] = {"data.epoch_steps": 100, "trainer.max_epochs": 8}
    wants_origins_on_cpu = True
    network: Graded
    order: Tensor

    @checked
    def __init__(
        self,
        *,
        width: Count = 256,
        depth: Count = 3,
        levels: Count = 8,
        prototypes: Count = 2048,
        weights: tuple[NonNegative, NonNegative, NonNegative, NonNegative] = (1.0, 1.0, 2.0, 0.25),
        dropout: FractionOrZero = 0.0,
        learning_rate: Positive = 2e-3,
        weight_decay: NonNegative = 1e-2,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.save_hyperparameters()
        if levels < 2:
            raise SettingError("levels", f"={levels}: it takes at least 2, the data and the uniform measure.")
        self.width, self.depth, self.levels, self.prototypes, self.dropout = width, depth, levels, prototypes, dropout
        self.weights, self.learning_rate, self.weight_decay = list(weights), learning_rate, weight_decay

    def prepare(self, data: DataModule) -> None:
        if not data.synthetic_ratio:
            raise InputError("model=graded needs synthetic rows. Raise data.anomaly_ratio above 0.")
        rows, inputs, self.encoder = len(data.fitting[0]), data.encoder.width, data.encoder
        # The first rows in this order become the prototypes. As a buffer, it is the same on all ranks.
        self.register_buffer("order", torch.randperm(rows), persistent=False)
        # The classifiers learn a small table by heart, hidden anomalies too, and the prototypes hold most of it anyway.
        trust = min(max(rows / (4 * self.prototypes), 1 / 3), 1)
        weights = [trust * weight for weight in self.weights[:2]] + self.weights[2:]
        prototypes = min(rows, self.prototypes)
        self.network = Graded(inputs, prototypes, self.width, self.depth, self.levels, self.dropout, weights)

    def on_fit_start(self) -> None:
        """The prototypes are always rows of the data in training, even if the weights came from a checkpoint."""
        normal, order = self._datamodule().fitting[0], self.order.cpu()
        chosen = order[: self.prototypes]
        self.prototype_rows = normal[chosen]
        self.network.fit(self._placed(normal[order[:_SCALING_ROWS]]), self._placed(self.prototype_rows))
        # A corrupted row must not find the prototype that it came from, as no new row would.
        self.own = torch.full((len(normal),), -1).index_put((chosen,), torch.arange(len(chosen)))

    def default_schedule(self) -> Schedule:
        return Schedule(Cosine)

    def is_settling(self) -> bool:
        """The schedule runs to its end."""
        return True

    def risk(self, batch: Batch) -> Tensor:
        return (self._risk(self.network.plain, batch) + self._risk(self.network.compressed, batch)) / 2

    def _risk(self, view: View, batch: Batch) -> Tensor:
        origins = batch.origins.cpu()
        counts = [int(kind.sum()) for kind in (origins >= 0, origins == SEEN, origins == SYNTHETIC)]
        normal, seen, uniform = view.scale(batch.features).split(counts)
        if not len(uniform):  # nothing to move the normal rows toward
            normal = normal[:0]
        partners = torch.arange(len(normal), device=self.device) % max(len(uniform), 1)
        levels = torch.randint(self.levels, (len(normal),), device=self.device)
        rows = torch.cat([graded(self.encoder, normal, uniform[partners], levels / (self.levels - 1)), seen])
        own = self.own[origins[: len(normal)]].to(self.device, non_blocking=True) if self.training else None
        logits = view(rows, view.nearest(rows, own)[0])
        targets = torch.cat([levels, levels.new_full((len(seen),), self.levels - 1)])
        return torch.nn.functional.cross_entropy(logits, targets, reduction="sum") / max(len(rows), 1)

    @torch.no_grad()
    def conclude(self, data: DataModule) -> None:
        """Put the pieces of evidence on one scale, by their spread over normal rows."""
        was_training = self.network.training
        self.network.eval()
        themselves = torch.arange(len(self.prototype_rows), device=self.device)
        prototypes = self.network.evidence(self._placed(self.prototype_rows), themselves)
        held_out = self.network.evidence(self._placed(data.validation[0][:_SCALING_ROWS].clamp(0, 1)))
        evidence = torch.cat([prototypes, held_out])
        self.network.spread.copy_(torch.stack([evidence.mean(dim=0), evidence.std(dim=0).clamp_min(0.01)]))
        self.network.train(was_training)

    def _placed(self, rows: Tensor) -> Tensor:
        return rows.to(self.network.spread)
