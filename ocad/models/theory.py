"""The theory classifier of Zhou et al., "Optimal Classification-based Anomaly Detection with Neural Networks"."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ocad.data.base.batches import Batch
from ocad.data.base.module import DataModule
from ocad.models import shortcuts
from ocad.models.base import NetworkModel, require_anomalies
from ocad.networks.layers import ACTIVATIONS
from ocad.networks.losses import MarginLoss, bound_loss, empirical_risk, hinge, logistic, risk_weights
from ocad.networks.perceptron import Perceptron
from ocad.settings import Count, Fraction, FractionOrZero, NonNegative, Positive, Weight, checked, choose
from ocad.theory.bounds import outside_theorem


class TheoryClassifier(NetworkModel):
    """Equation 14: minimises the weighted risk of Equation 13 between normal rows and anomalies.

    Args:
        depth: The linear layers, the output included.
        loss: `hinge`, `logistic`, or a function of the margin like them.
        loss_args: That function's own keys.
        normal_weight: s, the weight of the normal class whatever n'/n is.
        known_weight: The known anomalies' part of the other 1 - s. The synthetic ones get the rest.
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
        loss_args: Mapping[str, Any] | None = None,
        normal_weight: Fraction = 0.5,
        known_weight: Weight | None = 0.5,
        tau: Positive | None = None,
        learning_rate: Positive = 1e-3,
        weight_decay: NonNegative = 1e-2,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.save_hyperparameters()
        choose("activation", activation, ACTIVATIONS)
        self.width, self.depth, self.activation, self.dropout, self.tau = width, depth, activation, dropout, tau
        self.loss, self.normal_weight, self.known_weight = bound_loss(loss, loss_args), normal_weight, known_weight
        self.learning_rate, self.weight_decay = learning_rate, weight_decay

    def prepare(self, data: DataModule) -> None:
        require_anomalies(data)
        self.network = Perceptron(data.encoder.width, self.width, self.depth, self.activation, self.dropout, self.tau)
        self.remarks = [] if len(data.fitting[1]) else _beyond_theorem(data, self.normal_weight)

    def risk(self, batch: Batch) -> Tensor:
        """Equation 13."""
        weights = risk_weights(batch.labels, batch.shares, self.normal_weight)
        return empirical_risk(self.network(batch.features), batch.labels, weights, self.loss)

    # The rest only saves time

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        """The network is looked at in each step, since a callback may change it or hook into it at any time."""
        batch, network = self.clipped(batch), self.network
        would_pay = self.loss is hinge and self.device.type == "cpu" and self.trainer.world_size == 1
        if would_pay and self._has_stock_risk() and shortcuts.is_plain(network) and not shortcuts.has_dropout(network):
            batch = shortcuts.inside_margin(network, batch)
        return self.risk(batch)

    def risk_and_scores(self, batch: Batch) -> tuple[Tensor, Tensor]:
        if not self._has_stock_risk() or not shortcuts.is_plain(self.network) or self.network.tau is not None:
            return super().risk_and_scores(batch)
        scores = self.network.anomaly_score(batch.features)
        weights = risk_weights(batch.labels, batch.shares, self.normal_weight)
        return empirical_risk(-scores, batch.labels, weights, self.loss), scores

    def is_risk_never_negative(self) -> bool:
        return self._has_stock_risk() and self.loss in (hinge, logistic)

    def _has_stock_risk(self) -> bool:
        """False if a subclass or an attribute of this object has put another formula in its place."""
        return getattr(self.risk, "__func__", None) is TheoryClassifier.risk


def _beyond_theorem(data: DataModule, normal_weight: float) -> list[str]:
    """What a report must say of a run that Theorem 1 does not cover."""
    sampler, rows = data.bound_sampler, len(data.normal.fit)
    if sampler.wants:
        return [
            f"The sampler {sampler.name} is outside Theorem 1 of Zhou et al., which needs synthetic rows that "
            "depend on neither the normal rows nor the network."
        ]
    return outside_theorem(rows, data.synthetic_count(rows), normal_weight)
