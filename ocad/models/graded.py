"""The graded classifier, ocad's own method. The papers' theorems do not cover it."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from ocad.data import Batch, DataModule
from ocad.data.batches import SEEN, SYNTHETIC
from ocad.errors import InputError
from ocad.models.base import NetworkModel, adam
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
    network: Graded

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
        if levels < 2:
            raise SettingError("levels", f"={levels}: it takes at least 2, the data and the uniform measure.")
        self.width, self.depth, self.levels, self.prototypes, self.dropout = width, depth, levels, prototypes, dropout
        self.weights, self.learning_rate, self.weight_decay = list(weights), learning_rate, weight_decay

    def prepare(self, data: DataModule) -> None:
        if not data.synthetic_ratio:
            raise InputError("model=graded needs synthetic rows. Raise data.anomaly_ratio above 0.")
        normal, inputs, self.encoder = data.fitting[0], data.encoder.width, data.encoder
        order = torch.randperm(len(normal))
        self.chosen = order[: self.prototypes]
        # The classifiers learn a small table by heart, hidden anomalies too, and the prototypes hold most of it anyway.
        trust = min(max(len(normal) / (4 * self.prototypes), 1 / 3), 1)
        weights = [trust * weight for weight in self.weights[:2]] + self.weights[2:]
        self.network = Graded(inputs, len(self.chosen), self.width, self.depth, self.levels, self.dropout, weights)
        self.network.fit(normal[order[:_SCALING_ROWS]], normal[self.chosen])
        # A corrupted row must not find the prototype that it came from, as no new row would.
        own = torch.full((len(normal),), -1).index_put((self.chosen,), torch.arange(len(self.chosen)))
        self.register_buffer("own", own, persistent=False)

    def configure_optimizers(self) -> Any:
        optimiser = adam(self.network, self.learning_rate, self.weight_decay)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, int(self.trainer.estimated_stepping_batches))
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def is_settling(self) -> bool:
        """The schedule runs to its end."""
        return True

    def risk(self, batch: Batch) -> Tensor:
        return (self._risk(self.network.plain, batch) + self._risk(self.network.compressed, batch)) / 2

    def _risk(self, view: View, batch: Batch) -> Tensor:
        scaled, origins = view.scale(batch.features), batch.origins
        uniform, seen = scaled[origins == SYNTHETIC], scaled[origins == SEEN]
        sources = (origins >= 0).nonzero().squeeze(1) if len(uniform) else origins[:0]
        partners = torch.arange(len(sources), device=self.device) % max(len(uniform), 1)
        levels = torch.randint(self.levels, (len(sources),), device=self.device)
        rows = torch.cat([graded(self.encoder, scaled[sources], uniform[partners], levels / (self.levels - 1)), seen])
        own = self.get_buffer("own")[origins[sources]] if self.training else None
        logits = view(rows, view.nearest(rows, own)[0])
        targets = torch.cat([levels, levels.new_full((len(seen),), self.levels - 1)])
        return torch.nn.functional.cross_entropy(logits, targets, reduction="sum") / max(len(rows), 1)

    @torch.no_grad()
    def conclude(self, data: DataModule) -> None:
        """Put the pieces of evidence on one scale, by their spread over normal rows."""
        self.network.cpu().eval()
        prototypes = self.network.evidence(data.fitting[0][self.chosen], torch.arange(len(self.chosen)))
        evidence = torch.cat([prototypes, self.network.evidence(data.validation[0][:_SCALING_ROWS].clamp(0, 1))])
        self.network.spread = torch.stack([evidence.mean(dim=0), evidence.std(dim=0).clamp_min(0.01)])
