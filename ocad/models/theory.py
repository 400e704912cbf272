"""The theory classifier of Zhou et al., "Optimal Classification-based Anomaly Detection with Neural Networks"."""

from typing import Any

import torch
from torch import Tensor, nn

from ocad.data.base.batches import Batch
from ocad.data.base.module import DataModule
from ocad.models.base import require_anomalies
from ocad.models.module import NetworkModel
from ocad.networks.losses import LOSSES, MarginLoss, empirical_risk, hinge, logistic, risk_weights
from ocad.networks.perceptron import ACTIVATIONS, Perceptron, is_plain
from ocad.settings import Count, Fraction, FractionOrZero, NonNegative, Positive, checked, choose
from ocad.theory.bounds import outside_theorem


class TheoryClassifier(NetworkModel):
    """Minimises the weighted risk of Equation 13 between normal rows and anomalies.

    Args:
        depth: The linear layers, the output included.
        loss: `hinge`, `logistic`, or a function of the margin like them.
        normal_weight: s, the weight of the normal class whatever n'/n is.
        tau: If given, the output passes through the hard tanh of Equation 12.
    """

    @checked
    def __init__(
        self,
        *,
        width: Count = 500,
        depth: Count = 3,
        activation: str = "leaky_relu",
        dropout: FractionOrZero = 0.0,
        loss: str | MarginLoss = "hinge",
        normal_weight: Fraction = 0.5,
        tau: Positive | None = None,
        learning_rate: Positive = 1e-3,
        weight_decay: NonNegative = 1e-2,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.save_hyperparameters()
        choose("activation", activation, ACTIVATIONS)
        self.width, self.depth, self.activation, self.dropout, self.tau = width, depth, activation, dropout, tau
        self.loss, self.normal_weight = choose("loss", loss, LOSSES), normal_weight
        self.learning_rate, self.weight_decay = learning_rate, weight_decay

    def prepare(self, data: DataModule) -> None:
        require_anomalies(data)
        self.network = Perceptron(data.encoder.width, self.width, self.depth, self.activation, self.dropout, self.tau)
        rows = len(data.normal.fit)
        if data.seen:
            self.remarks = []
        elif (sampler := data.bound_sampler).wants:
            self.remarks = [
                f"The sampler {sampler.name} is outside Theorem 1 of Zhou et al., which needs synthetic rows that "
                "depend on neither the normal rows nor the network."
            ]
        else:
            self.remarks = outside_theorem(rows, data.synthetic_count(rows), self.normal_weight)

    def risk(self, batch: Batch) -> Tensor:
        return self._risk_of(self.network(batch.features), batch)

    def risk_and_scores(self, batch: Batch) -> tuple[Tensor, Tensor]:
        if not self._has_stock_risk() or not is_plain(self.network) or self.network.tau is not None:
            return super().risk_and_scores(batch)
        scores = self.network.anomaly_score(batch.features)
        return self._risk_of(-scores, batch), scores

    def _risk_of(self, outputs: Tensor, batch: Batch) -> Tensor:
        weights = risk_weights(batch.labels, batch.shares, self.normal_weight)
        return empirical_risk(outputs, batch.labels, weights, self.loss)

    def _has_stock_risk(self) -> bool:
        """False if a subclass or an attribute of this object has put another formula in its place."""
        return all(
            getattr(getattr(self, name), "__func__", None) is getattr(TheoryClassifier, name)
            for name in ("risk", "_risk_of")
        )

    def is_risk_never_negative(self) -> bool:
        return self._has_stock_risk() and self.loss in (hinge, logistic)

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        batch = self.clipped(batch)
        would_pay = self.device.type == "cpu" and self.trainer.world_size == 1
        if would_pay and self._ignores_rows_beyond_margin():
            batch = self.inside_margin(batch)
        return self.risk(batch)

    def _ignores_rows_beyond_margin(self) -> bool:
        """Asked at each step, since a callback may change the network or hook into it at any time."""
        if self.loss is not hinge or not self._has_stock_risk() or not is_plain(self.network):
            return False
        return not any(layer.p for layer in self.network.modules() if isinstance(layer, nn.Dropout))

    @torch.no_grad()
    def inside_margin(self, batch: Batch) -> Batch:
        """The rows that the hinge gives any gradient, which are few after the first steps.

        Finding them costs a forward pass and saves most of the backward one, which pays only on a CPU. An empty batch
        still steps the optimiser, whose momentum and decay go on.
        """
        is_beyond = batch.labels * self.network(batch.features) >= 1  # false for NaN, which must reach the loss
        inside = (~is_beyond).nonzero().squeeze(1)
        return Batch(*(part[inside] for part in batch))
