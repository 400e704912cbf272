"""Open space risk (Lau et al., Appendix A), measured as the share of a box that a network accepts."""

from collections.abc import Sequence

import torch

from ocad.networks import Network


@torch.inference_mode()
def accepted_shares(
    network: Network, width: int, threshold: float, sides: Sequence[float], points: int = 100_000
) -> list[float]:
    """For boxes of these sides around the unit box, without the guard. A closed region's share falls as side^-d."""
    unit = torch.rand(points, width, generator=torch.Generator().manual_seed(0)) - 0.5
    return [float((network.anomaly_score(0.5 + side * unit) <= threshold).double().mean()) for side in sides]
