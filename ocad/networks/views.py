"""Two ways to scale the columns: by rank, which suits any distribution, and by range, which keeps gaps wide."""

import torch
from torch import Tensor, nn

_RANGE_UNITS = 4.0  # about the width of the rank view
_UNITS_BEYOND = 3.0


def by_range(features: Tensor) -> Tensor:
    """The place in the training range, going on logarithmically beyond it."""
    inside = features.clamp(0, 1)
    return _RANGE_UNITS * (inside + _signed_log(features - inside))


def _signed_log(x: Tensor) -> Tensor:
    return x.sign() * x.abs().log1p()


class Ranks(nn.Module):
    """The normal quantile of each value's mid-rank, linear between the values that it knows.

    Beyond them it goes on with the log of the distance, in units of their range.
    """

    values: Tensor
    """(features, count), ascending."""
    quantiles: Tensor
    """(features, count): what each of `values` becomes."""

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.register_buffer("values", torch.zeros(width, count))
        self.register_buffer("quantiles", torch.zeros(width, count))

    @classmethod
    def of(cls, known: Tensor, population: Tensor) -> "Ranks":
        """It knows the values in the rows `known`, and ranks them among those in `population`."""
        ranks, ordered = cls(known.shape[1], len(known)), _sorted_columns(population)
        ranks.values = _sorted_columns(known)
        below = torch.searchsorted(ordered, ranks.values)
        up_to = torch.searchsorted(ordered, ranks.values, right=True)
        ranks.quantiles = torch.special.ndtri((below + up_to + 1) / (2 * len(population) + 2))
        return ranks

    def locate(self, features: Tensor) -> Tensor:
        """(features, rows): how many known values lie below each one."""
        return torch.searchsorted(self.values, features.T.contiguous())

    def forward(self, features: Tensor, places: Tensor | None = None) -> Tensor:
        if places is None:
            places = self.locate(features)
        lower, upper = (places - 1).clamp_min(0), places.clamp_max(self.values.shape[1] - 1)
        low, high, columns = self.values.gather(1, lower), self.values.gather(1, upper), features.T.contiguous()
        inside = torch.minimum(torch.maximum(columns, low), high)
        share = (high - inside) / torch.where(high > low, high - low, 1)
        ranked = torch.lerp(self.quantiles.gather(1, upper), self.quantiles.gather(1, lower), share)
        span = self.values[:, -1:] - self.values[:, :1]
        beyond = (columns - inside) / torch.where(span > 0, span, 1).clamp_min(1e-20)
        return (ranked + _UNITS_BEYOND * _signed_log(beyond)).T.contiguous()

    def is_known(self, features: Tensor, places: Tensor, is_own: Tensor) -> Tensor:
        """(rows, features). Where a row `is_own`, it is one of those that gave the values, and cannot vouch."""
        places, last = places + is_own.long(), self.values.shape[1] - 1
        return ((self.values.gather(1, places.clamp_max(last)) == features.T) & (places <= last)).T


def _sorted_columns(rows: Tensor) -> Tensor:
    return rows.T.contiguous().sort(dim=1).values
