"""False alerts. They stay far from the bulk of the rows, so being prototypes is not enough to make them normal."""

import torch
from torch import Tensor, nn

from ocad.networks.views import by_range


class Cleared(nn.Module):
    """A row's score falls by what a false alert near it has above a usual row's.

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
