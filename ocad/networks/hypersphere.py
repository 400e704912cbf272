"""The network of Ruff et al., "Deep One-Class Classification" (Deep SVDD)."""

import torch
from torch import Tensor

from ocad.networks.base import Network
from ocad.networks.layers import layers


class Hypersphere(Network, kind="hypersphere"):
    """It has no biases, with which it could map every row to the centre."""

    decides_at_zero = False
    centre: Tensor

    def __init__(self, widths: list[int]) -> None:
        super().__init__(widths=widths)
        self.encode = layers(widths, "leaky_relu", bias=False)
        self.register_buffer("centre", torch.zeros(widths[-1]))

    @torch.no_grad()
    def centre_on(self, features: Tensor) -> None:
        """The mean code, kept off zero, which zero weights would reach."""
        mean = self.encode(features).mean(dim=0)
        self.centre.copy_(torch.where(mean < 0, -1.0, 1.0) * mean.abs().clamp_min(0.1))

    def anomaly_score(self, features: Tensor) -> Tensor:
        return (self.encode(features) - self.centre).square().sum(dim=1)
