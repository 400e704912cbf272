"""What a few labelled rows add: known anomalies, and false alerts."""

import torch
from torch import Tensor, nn

from ocad.networks.graded.neighbours import Neighbourhood
from ocad.networks.layers import layers
from ocad.networks.views import by_range

_WIDTH = 64
_NOISE = 0.4  # in the rank view's units. It makes a region of each known row
_COMPARED_ROWS = 512


class Known(nn.Module):
    """A classifier against the known anomalies, and the distance to the nearest. All rows are in the rank view."""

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


class Cleared(nn.Module):
    """A row's score falls by what a false alert near it has above a usual row's.

    False alerts stay far from the bulk of the rows, so being prototypes is not enough to make them normal.
    Near is within a quarter of that alert's distance to the normal rows, and fades out at a half.
    """

    rows: Tensor
    """In the range view."""
    reach: Tensor
    excess: Tensor

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.register_buffer("rows", torch.zeros(count, width))
        self.register_buffer("reach", torch.ones(count))
        self.register_buffer("excess", torch.zeros(count))

    def fit(self, alerts: Tensor, normal: Tensor) -> None:
        """`normal` may hold copies of the alerts, which do not count."""
        self.rows = by_range(alerts)
        distances = torch.cdist(self.rows, by_range(normal), compute_mode="donot_use_mm_for_euclid_dist")
        is_alert = (distances == 0).any(dim=0)
        self.reach = distances.masked_fill(is_alert, 1e6).amin(dim=1).clamp_min(0.1)

    def relief(self, features: Tensor) -> Tensor:
        rows = by_range(features)
        squares = torch.addmm(self.rows.square().sum(dim=1), rows, self.rows.T, alpha=-2) + rows.square().sum(1, True)
        nearness = (2 - 4 * squares.clamp_min(1e-6).sqrt() / self.reach).clamp(0, 1)
        return (nearness * self.excess).amax(dim=1)
