"""A row's nearest prototypes, and what its offsets from them say about it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ocad.networks.perceptron import linear

NEIGHBOURS = 16
_GROUP = 16
_SMALL_OFFSET = 0.1  # in a view's units
_RIDGE = 0.1


class Neighbourhood(NamedTuple):
    offsets: Tensor
    """(rows, neighbours, features), nearest first."""
    distances: Tensor
    positions: Tensor
    is_own: Tensor
    """(rows,): whether the row is itself a prototype, which has been left out."""

    def gaps(self) -> Tensor:
        """(rows, features): how far each value is from the closest one that any neighbour has."""
        return self.offsets.abs().amin(dim=1)

    def changes(self) -> Tensor:
        """A soft count of the features that differ from the two nearest neighbours'."""
        return soft_count(self.offsets[:, :2].abs()).mean(dim=1)

    def disagreement(self) -> Tensor:
        """A soft count of the features on which the neighbours agree with each other and not with the row."""
        mean = self.offsets.mean(dim=1)
        variance = (self.offsets - mean[:, None]).square().mean(dim=1)
        return (mean.square() / (variance + _SMALL_OFFSET**2)).log1p().sum(dim=1)

    def residual(self) -> Tensor:
        """What is left of the row once ridge regression has rebuilt it from the directions in which they vary."""
        mean = self.offsets.mean(dim=1, keepdim=True)
        directions = self.offsets - mean
        gram, identity = (
            directions @ directions.mT,
            torch.eye(directions.shape[1], device=mean.device, dtype=mean.dtype),
        )
        ridge = _RIDGE * (gram * identity).sum(dim=2, keepdim=True).mean(dim=1, keepdim=True) + 1e-8
        weights = torch.linalg.solve_ex(gram + ridge * identity, directions @ mean.mT).result
        return torch.linalg.vector_norm(mean - weights.mT @ directions, dim=(1, 2))


def soft_count(sizes: Tensor) -> Tensor:
    """Many small differences count for more than one large one."""
    return (sizes / _SMALL_OFFSET).log1p().sum(dim=-1)


def _lowest(ranking: Tensor, count: int) -> Tensor:
    """Of two that tie, as many do among whole numbers, the earlier wins. `topk` leaves that to each runtime."""
    places = torch.arange(ranking.shape[1], device=ranking.device, dtype=torch.float64)
    exact = ranking.double()
    return torch.addcmul(exact, exact.abs() + 1e-20, places * 2.0**-40).topk(count, largest=False).indices


class Points(nn.Module):
    """Rows to search among. They follow from what the network stores, so they are not saved."""

    rows: Tensor
    varying: Tensor
    """The features on which they differ. Any other, such as a category that none has, cannot change their order."""
    weight: Tensor
    bias: Tensor

    def __init__(self, rows: Tensor) -> None:
        super().__init__()
        varying = (rows.amin(dim=0) < rows.amax(dim=0)).nonzero().squeeze(1)
        used, padding = rows.index_select(1, varying), -len(rows) % _GROUP
        self.register_buffer("rows", rows, persistent=False)
        self.register_buffer("varying", varying, persistent=False)
        self.register_buffer("weight", nn.functional.pad(-2 * used, (0, 0, 0, padding)), persistent=False)
        self.register_buffer(
            "bias", nn.functional.pad(used.square().sum(1), (0, padding), value=1e30), persistent=False
        )

    def nearest(self, rows: Tensor, count: int) -> Tensor:
        """The positions of the `count` nearest, nearest first.

        Among many points it takes only one from each small group, which is faster. So the nearest is always there, but
        now and then a later one gives way to the next.
        """
        ranking = linear(rows.index_select(1, self.varying), self.weight, self.bias)
        groups = ranking.shape[1] // _GROUP
        if groups <= 4 * count:
            return _lowest(ranking, count)
        best = _lowest(ranking.unflatten(1, (_GROUP, groups)).amin(dim=1), count)
        members = ranking.unflatten(1, (_GROUP, groups)).gather(2, best[:, None].expand(-1, _GROUP, -1))
        return best + groups * members.min(dim=1).indices

    def offsets(self, rows: Tensor, positions: Tensor) -> Tensor:
        """Measured directly, since the expanded square that ranks the points loses small distances to rounding."""
        return self.rows.index_select(0, positions.flatten()).unflatten(0, positions.shape).sub_(rows[:, None])

    def around(self, rows: Tensor, sources: Tensor | None = None) -> Neighbourhood:
        """No row vouches for itself: one point that equals it, or its row in `sources`, is left out."""
        count = min(NEIGHBOURS + 1, len(self.rows))
        positions = self.nearest(rows, count)
        from_source = torch.linalg.vector_norm(self.offsets(rows if sources is None else sources, positions), dim=2)
        closest, place = from_source.min(dim=1, keepdim=True)
        kept = torch.arange(max(count - 1, 1), device=rows.device)
        positions = positions.gather(1, (kept + ((closest == 0) & (kept >= place))).clamp_max(count - 1))
        offsets = self.offsets(rows, positions)
        return Neighbourhood(offsets, torch.linalg.vector_norm(offsets, dim=2), positions, closest[:, 0] == 0)

    def radii(self, rows_at_once: int) -> Tensor:
        """Each point's mean distance to its neighbours."""
        return torch.cat([self.around(block).distances.mean(dim=1) for block in self.rows.split(rows_at_once)])

    def mean_distance(self, rows: Tensor, count: int) -> Tensor:
        """To the `count` nearest. It is rough for distances near 0, and needs no memory for their offsets."""
        ranking = linear(rows.index_select(1, self.varying), self.weight, self.bias)
        shared = self.rows[0].index_fill(0, self.varying, 0)
        squares = ranking.topk(count, largest=False, sorted=False).values + (rows - shared).square().sum(
            1, keepdim=True
        )
        return (squares.clamp_min(0) + _SMALL_OFFSET**2).sqrt().mean(dim=1)
