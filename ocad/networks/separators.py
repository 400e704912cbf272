"""The networks of Lau et al., "Geometric Implications of Classification on Reducing Open Space Risk"."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from ocad.networks.base import Network
from ocad.networks.layers import Standardise

_CLIP = 1e-7
_GIVE_UP = 4.0


def gaussian_bump(z: Tensor, sigma: float) -> Tensor:
    """Equation 3, around 0."""
    return torch.exp(-0.5 * (z / sigma).square().clamp_max(160))  # beyond that, denormal numbers slow a CPU down


def tanh_bump(z: Tensor, sigma: float) -> Tensor:
    """Flake's bump, from Appendix D.2."""
    return torch.tanh(sigma**2 / (z.square() + 1e-8))


BUMPS: dict[str, Callable[[Tensor, float], Tensor]] = {"gaussian": gaussian_bump, "tanh": tanh_bump}


class Margins(nn.Module):
    """Appendix D.2: a sum of bumps at 0, sigma, 2 sigma, ..., divided by its value at the middle centre."""

    def __init__(self, count: int, bump: str, sigma: float, learn_centres: bool = False) -> None:
        super().__init__()
        self.bump, self.sigma = BUMPS[bump], sigma
        self.centres = nn.Parameter(sigma * torch.arange(count, dtype=torch.float32), requires_grad=learn_centres)

    def forward(self, z: Tensor) -> Tensor:
        peak = self.bump(self.centres[len(self.centres) // 2] - self.centres, self.sigma).sum()
        return sum((self.bump(z - centre, self.sigma) for centre in self.centres), z.new_zeros(())) / peak


def glorot(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Separator(Network):
    """Standardised inputs and hidden layers. `forward` gives the surprise, -log P(normal), which cannot underflow.

    With `score_output`, rows are scored by 1 - P(normal) as in the paper, which ties all those where P underflows.
    """

    decides_at_zero = False

    def __init__(self, widths: list[int], activation: Callable[[], nn.Module], **settings: Any) -> None:
        super().__init__(**settings)
        self.standardise = Standardise(widths[0])
        self.hidden = nn.Sequential(*(each for pair in pairwise(widths) for each in (glorot(*pair), activation())))

    def distance(self, features: Tensor) -> Tensor:
        """How far a row is from being accepted."""
        raise NotImplementedError

    def anomaly_score(self, features: Tensor) -> Tensor:
        return -torch.exp(-self(features)) if self.settings["score_output"] else self.distance(features)


class Halfspace(Separator, kind="halfspace"):
    """Leaky ReLUs and a sigmoid: the halfspace separators of Equation 1, in layers."""

    def __init__(self, inputs: int, width: int, depth: int, score_output: bool) -> None:
        widths = [inputs, *[width] * (depth - 1)]
        super().__init__(widths, nn.LeakyReLU, inputs=inputs, width=width, depth=depth, score_output=score_output)
        self.output = glorot(widths[-1], 1)

    def distance(self, features: Tensor) -> Tensor:
        return -self.output(self.hidden(self.standardise(features))).squeeze(1)

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.softplus(self.distance(features))


class Equality(Separator, kind="equality"):
    """Equation 2, with S = {0}: a Gaussian bump in every layer, the output included."""

    def __init__(self, inputs: int, width: int, depth: int, score_output: bool, sigma: float) -> None:
        widths = [inputs, *[width] * (depth - 1)]
        settings = {"inputs": inputs, "width": width, "depth": depth, "score_output": score_output, "sigma": sigma}
        super().__init__(widths, lambda: Margins(1, "gaussian", sigma), **settings)
        self.output, self.sigma = glorot(widths[-1], 1), sigma

    def distance(self, features: Tensor) -> Tensor:
        return self.output(self.hidden(self.standardise(features))).squeeze(1).abs() / self.sigma

    def forward(self, features: Tensor) -> Tensor:
        return self.distance(features).square() / 2


class Geometric(Separator, kind="geometric"):
    """Leaky ReLUs, a layer of margin separators, and an RBF unit at the all-ones vector (Appendix D.2).

    The unit accepts a row only if it lies inside a margin of every separator, which closes the accepted region.
    """

    def __init__(self, inputs: int, width: int, depth: int, score_output: bool, **margins: Any) -> None:
        widths = [inputs, *[width] * (depth - 2)]
        settings = {"inputs": inputs, "width": width, "depth": depth, "score_output": score_output}
        super().__init__(widths, nn.LeakyReLU, **settings, **margins)
        self.separators, self.margins = glorot(widths[-1], width), Margins(**margins)

    def start_inside_margins(self) -> None:
        """With zero biases and three or more margins, every row starts so far out that the loss has no gradient."""
        nn.init.constant_(self.separators.bias, float(self.margins.centres.detach().mean()))

    def distance(self, features: Tensor) -> Tensor:
        """D, the squared distance from the all-ones vector."""
        return (self.margins(self.separators(self.hidden(self.standardise(features)))) - 1).square().sum(dim=1)

    def forward(self, features: Tensor) -> Tensor:
        """The authors' code outputs exp(-D^2 / 2)."""
        return self.distance(features).square() / 2


def published_loss(surprise: Tensor, is_normal: Tensor) -> Tensor:
    """Appendix E: cross-entropy on the clipped output, as Keras computes it. A clipped row has no gradient."""
    normal = torch.exp(-surprise).clamp(_CLIP, 1 - _CLIP)
    return -torch.where(is_normal, normal, 1 - normal).log()


def stable_loss(surprise: Tensor, is_normal: Tensor) -> Tensor:
    """Cross-entropy in log space that gives up on the oddest normal rows, but never on more than half of them.

    Stretching the region to reach every normal row lets unseen attacks in. The published clip prevents that by
    accident, and stalls when it catches all rows.
    """
    limit = _median(surprise.detach(), among=is_normal).clamp_min(_GIVE_UP)
    return torch.where(is_normal, surprise.clamp_max(limit), -torch.log(-torch.expm1(-surprise - _CLIP)))


def _median(values: Tensor, among: Tensor) -> Tensor:
    """Found without a mask or an index that would make the host wait for the device."""
    ascending = torch.where(among, values, torch.inf).sort().values
    middle = (among.sum(dim=0, keepdim=True) - 1).clamp_min(0) // 2
    return ascending.gather(0, middle)
