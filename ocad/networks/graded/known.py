"""What a few known anomalies add: a classifier against them, and the distance to the nearest of them."""

import torch
from torch import Tensor, nn

from ocad.networks.graded.neighbours import Neighbourhood
from ocad.networks.perceptron import layers

_WIDTH = 64
_NOISE = 0.4  # in the rank view's units. It makes a region of each known row
_COMPARED_ROWS = 512


class Known(nn.Module):
    """All rows here are in the rank view."""

    rows: Tensor
    emphasis: Tensor
    """(features,): high where the known anomalies are closer to each other than to normal rows."""

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.classify = layers([width, _WIDTH, _WIDTH, 1], "silu")
        self.register_buffer("rows", torch.zeros(count, width))
        self.register_buffer("emphasis", torch.ones(width))

    def fit(self, anomalies: Tensor, normal: Tensor) -> None:
        def mean_offset(others: Tensor) -> Tensor:
            return torch.stack([(others - row).abs().mean(dim=0) for row in anomalies]).mean(dim=0)

        among_themselves = mean_offset(anomalies) * len(anomalies) / max(len(anomalies) - 1, 1)
        emphasis = ((mean_offset(normal[:_COMPARED_ROWS]) + 0.2) / (among_themselves + 0.2)).square()
        self.rows, self.emphasis = anomalies, emphasis / emphasis.mean()

    def risk(self, normal: Tensor, seen: Tensor) -> Tensor:
        """A batch may hold no seen anomaly if they are few, so stored ones join it."""
        stored = self.rows.index_select(0, torch.randint(len(self.rows), (64,), device=normal.device))
        anomalies = torch.cat([seen, stored])
        missed = nn.functional.softplus(-self.classify(anomalies + _NOISE * torch.randn_like(anomalies)))
        return nn.functional.softplus(self.classify(normal)).sum() / max(len(normal), 1) + missed.mean()

    def likeness(self, ranked: Tensor) -> Tensor:
        return (self.classify(ranked)[:, 0].sigmoid() + 1e-8).sqrt()

    def closeness(self, ranked: Tensor, near: Neighbourhood) -> Tensor:
        """The log of the distance to normal rows over that to a known anomaly."""
        to_normal = torch.linalg.vector_norm(near.offsets * self.emphasis, dim=2).amin(dim=1)
        rows, known = ranked * self.emphasis, self.rows * self.emphasis
        nearest = known.index_select(0, torch.addmm(known.square().sum(dim=1), rows, known.T, alpha=-2).argmin(dim=1))
        return ((to_normal + 0.05) / (torch.linalg.vector_norm(rows - nearest, dim=1) + 0.05)).log()
