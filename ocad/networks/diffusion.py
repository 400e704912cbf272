"""The network of Livernoche, Jain, Hezaveh and Ravanbakhsh, "On Diffusion Modeling for Anomaly Detection"."""

import torch
from torch import Tensor, nn

from ocad.networks.base import Network
from ocad.networks.layers import Standardise, layers

_FIRST_BETA, _LAST_BETA = 1e-4, 1e-2


def noise_deviations(steps: int) -> Tensor:
    """sigma_t = sqrt(1 - the product of all 1 - beta up to t), with beta rising in a line."""
    return (1 - (1 - torch.linspace(_FIRST_BETA, _LAST_BETA, steps)).cumprod(dim=0)).sqrt()


class DiffusionTime(Network, kind="diffusion_time"):
    """Says how long a row has diffused, as a distribution over bins of time. The last of `widths` counts the bins."""

    decides_at_zero = False

    def __init__(self, widths: list[int], dropout: float) -> None:
        super().__init__(widths=widths, dropout=dropout)
        self.standardise, self.classify = Standardise(widths[0]), layers(widths, "relu", dropout)
        self.classify[2] = nn.Identity()  # the first hidden layer has no dropout

    def anomaly_score(self, features: Tensor) -> Tensor:
        """The mean bin, as the log-odds of its place between the first and the last.

        The order of rows is that of the paper's score, without the ties at the last bin that rounding gives there.
        """
        logits = self.classify(self.standardise(features))
        log_bins = torch.arange(1, logits.shape[1], device=logits.device, dtype=logits.dtype).log()
        return (logits[:, 1:] + log_bins).logsumexp(dim=1) - (logits[:, :-1] + log_bins.flip(0)).logsumexp(dim=1)
