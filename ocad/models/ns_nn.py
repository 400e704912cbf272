"""NS-NN, from Sipple, "Interpretable, Multidimensional, Multimodal Anomaly Detection with Negative Sampling"."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch

from ocad.data.base.module import DataModule
from ocad.models.theory import TheoryClassifier
from ocad.networks.losses import MarginLoss
from ocad.settings import Count, FractionOrZero, NonNegative, SettingError, checked

SIZES = {2: (9.1, 0.34), 3: (27.6, 0.57), 4: (46.1, 0.8)}
"""For each depth, the width as a multiple of d and the dropout (Zhou et al., Appendix D.2)."""


class NegativeSampling(TheoryClassifier):
    """Many continuous negatives, ReLU, dropout, the logistic loss and RMSprop. The depth chooses the size."""

    recipe: ClassVar[Mapping[str, Any]] = {
        "data.anomaly_ratio": 30.0,
        "data.sampler": "continuous",
        "trainer.min_delta": 1e-4,  # the logistic loss never stops falling
    }

    @checked
    def __init__(
        self,
        *,
        depth: Count = 2,
        width: Count | None = None,
        dropout: FractionOrZero | None = None,
        activation: str = "relu",
        loss: str | MarginLoss = "logistic",
        weight_decay: NonNegative = 0.0,
        **shared: Any,
    ) -> None:
        if depth not in SIZES and (width is None or dropout is None):
            raise SettingError("depth", f"={depth}: NS-NN's sizes are 2, 3 and 4. For another, give width and dropout.")
        super().__init__(depth=depth, activation=activation, loss=loss, weight_decay=weight_decay, **shared)
        self.save_hyperparameters()
        self.dropout = SIZES[depth][1] if dropout is None else dropout
        self.given_width = width

    def prepare(self, data: DataModule) -> None:
        self.width = self.given_width or round(SIZES[self.depth][0] * data.encoder.width)
        super().prepare(data)
        self.remarks = []  # NS-NN claims no theorem

    def default_optimizer(self) -> torch.optim.Optimizer:
        """With the constants of Keras, in which Sipple's code is written."""
        parameters = self.network.parameters()
        return torch.optim.RMSprop(parameters, self.learning_rate, alpha=0.9, eps=1e-7, weight_decay=self.weight_decay)
