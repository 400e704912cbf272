"""The geometric separator of Lau et al., and the halfspace and equality separators that they compare it with."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from ocad.data.base.batches import Batch
from ocad.data.base.module import DataModule
from ocad.models.base import NetworkModel, require_anomalies
from ocad.models.schedules import Schedule
from ocad.networks.losses import MarginLoss, bound_loss, empirical_risk, risk_weights
from ocad.networks.separators import Equality, Geometric, Halfspace, Separator, published_loss, stable_loss
from ocad.settings import Count, Fraction, Positive, Weight, checked

_LEAST_WIDTH = 64
_SURPRISE_LOSSES = {"published": published_loss, "stable": stable_loss}


class SeparatorModel(NetworkModel):
    """Trains on seen anomalies, or on synthetic ones where none are seen (Appendix E).

    Args:
        width: By default d, the closing number, and at least 64.
        normal_weight: s. By default the normal rows' share, which makes the loss a plain mean.
        known_weight: The seen anomalies' part of the other 1 - s, if there are synthetic ones too.
        standardise: Whether the mean and deviation come from the normal rows, or from seen anomalies too.
        score: `output` is the paper's score, which ties all rows whose output underflows.
    """

    recipe: ClassVar[Mapping[str, Any]] = {
        "data.anomaly_ratio": None,
        "data.batch_size": 256,
        "trainer.patience": 10,
        "trainer.min_delta": 1e-3,
    }
    network: Separator
    loss: Callable[..., Tensor]

    @checked
    def __init__(
        self,
        *,
        width: Count | None = None,
        depth: Annotated[Count, Field(ge=2)] = 3,
        normal_weight: Fraction | None = None,
        known_weight: Weight | None = 0.5,
        standardise: Literal["normal", "all"] = "normal",
        score: Literal["distance", "output"] = "distance",
        learning_rate: Positive = 5e-3,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.save_hyperparameters()
        self.width, self.depth, self.normal_weight, self.standardise = width, depth, normal_weight, standardise
        self.known_weight, self.score, self.learning_rate = known_weight, score, learning_rate

    def build(self, **size: Any) -> Separator:
        raise NotImplementedError

    def prepare(self, data: DataModule) -> None:
        require_anomalies(data)
        normal, seen = data.fitting
        inputs = data.encoder.width
        width = self.width or max(inputs, _LEAST_WIDTH)
        self.network = self.build(inputs=inputs, width=width, depth=self.depth, score_output=self.score == "output")
        self.network.standardise.fit(torch.cat([normal, seen]) if self.standardise == "all" and len(seen) else normal)
        anomalies = len(seen) + data.synthetic_count(len(normal))
        self.class_weight = self.normal_weight or len(normal) / (len(normal) + anomalies)

    def default_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            self.parameters(), self.learning_rate, eps=1e-7, weight_decay=0.0, fused=self.can_fuse_adam
        )

    def default_schedule(self) -> Schedule:
        return Schedule(partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.96 ** (1 / 100_000)), "step")

    def risk(self, batch: Batch) -> Tensor:
        """The cross-entropy of the output."""
        weights = risk_weights(batch.labels, batch.shares, self.class_weight)
        return (weights * self.loss(self.network(batch.features), batch.labels > 0)).sum()


class HalfspaceSeparator(SeparatorModel):
    """HS in the paper's tables: an ordinary classifier, which may accept an unbounded region."""

    @checked
    def __init__(
        self, *, loss: str | MarginLoss = "logistic", loss_args: Mapping[str, Any] | None = None, **shared: Any
    ) -> None:
        super().__init__(**shared)
        self.save_hyperparameters()
        self.loss = bound_loss(loss, loss_args)

    def build(self, **size: Any) -> Separator:
        return Halfspace(**size)

    def risk(self, batch: Batch) -> Tensor:
        weights = risk_weights(batch.labels, batch.shares, self.class_weight)
        return empirical_risk(-self.network.distance(batch.features), batch.labels, weights, self.loss)


class EqualitySeparator(SeparatorModel):
    """ES in the paper's tables: every unit is the bump of Equation 3."""

    @checked
    def __init__(
        self, *, loss: Literal["stable", "published"] = "stable", sigma: Positive = 0.5, **shared: Any
    ) -> None:
        super().__init__(**shared)
        self.save_hyperparameters()
        self.loss, self.sigma = _SURPRISE_LOSSES[loss], sigma

    def build(self, **size: Any) -> Separator:
        return Equality(**size, sigma=self.sigma)


class GeometricSeparator(EqualitySeparator):
    """GS-s in the paper's tables: an intersection of margin separators (Appendix D.2).

    Args:
        margins: s, the bumps of each separator.
        learn_centres: Whether the bumps may move from their even spacing.
        start: `centre` starts each separator amid its margins, and `zero` with a zero bias, as published.
    """

    @checked
    def __init__(
        self,
        *,
        margins: Count = 2,
        bump: Literal["gaussian", "tanh"] = "gaussian",
        learn_centres: bool = False,
        start: Literal["centre", "zero"] = "centre",
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.save_hyperparameters()
        self.margins, self.bump, self.learn_centres, self.start = margins, bump, learn_centres, start

    def build(self, **size: Any) -> Separator:
        network = Geometric(
            **size, count=self.margins, bump=self.bump, sigma=self.sigma, learn_centres=self.learn_centres
        )
        if self.start == "centre":
            network.start_inside_margins()
        return network
