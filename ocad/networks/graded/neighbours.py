"""A row's nearest prototypes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ocad.networks.layers import linear

NEIGHBOURS = 16
SMALL_OFFSET = 0.1  # in a view's units
_GROUP = 16
_NEVER_NEAR = 1e30
_RANKED_AT_ONCE = 1 << 20  # pairs of a row and a point, on a CPU, where they should stay in the cache
_DIGEST_STEPS = 2.0**33  # in a unit: far coarser than float64's rounding, and far finer than float32's


@dataclass(frozen=True)
class Neighbourhood:
    offsets: Tensor
    """(rows, neighbours, features), nearest first."""
    positions: Tensor
    is_own: Tensor
    """(rows,): whether the row is itself a prototype, which has been left out."""

    @property
    def distances(self) -> Tensor:
        return torch.linalg.vector_norm(self.offsets, dim=2)

    @property
    def gaps(self) -> Tensor:
        """(rows, features): how far each value is from the closest one that any neighbour has."""
        return self.offsets.abs().amin(dim=1)


def _lowest(ranking: Tensor, count: int) -> Tensor:
    """Of two that tie, as many do among whole numbers, the earlier wins. `topk` leaves that to each runtime."""
    if ranking.is_cpu and ranking.dtype == torch.float32 and not torch.compiler.is_compiling():
        return torch.from_numpy(_lowest_by_sorting(ranking.detach().numpy(), count))
    exact = ranking.double()
    later_by = torch.arange(ranking.shape[1], device=ranking.device, dtype=torch.float64) * 2.0**-40
    untied = torch.addcmul(exact, exact.abs() + 1e-20, later_by)  # by less than float32 can tell apart
    return untied.topk(count, largest=False).indices


def _lowest_by_sorting(ranking: np.ndarray, count: int) -> np.ndarray:
    """numpy sorts whole numbers several times as fast as `topk` selects. Each holds a value above its position."""
    bits = (ranking + 0.0).view(np.int32)  # without -0.0
    ascending = bits ^ ((bits >> 31) & 0x7FFFFFFF)  # as they stand, the bits of negative floats descend
    keys = (ascending.astype(np.int64) << 32) | np.arange(ranking.shape[1])
    return np.sort(keys, axis=1)[:, :count] & 0xFFFFFFFF


def _digests(rows: Tensor) -> Tensor:
    """A whole number for each row. Those of equal rows differ by 1 at most, so no features need be compared."""
    factors = torch.arange(1, rows.shape[1] + 1, device=rows.device, dtype=torch.float64).sin() + 2
    return ((rows.double() * factors).sum(dim=1) * _DIGEST_STEPS).long()


class Points(nn.Module):
    """Rows to search among. They follow from what the network stores, so they are not saved."""

    rows: Tensor
    varying: Tensor
    """The features on which they differ. Any other, such as a category that none has, cannot change their order."""
    weight: Tensor
    bias: Tensor
    """-2p and |p|^2 for each point p, padded to whole groups."""
    digests: Tensor

    def __init__(self, rows: Tensor) -> None:
        super().__init__()
        varying = (rows.amin(dim=0) < rows.amax(dim=0)).nonzero().squeeze(1)
        used, padding = rows.index_select(1, varying), -len(rows) % _GROUP
        weight = torch.cat([-2 * used, used.new_zeros(padding, len(varying))])
        bias = nn.functional.pad(used.square().sum(dim=1), (0, padding), value=_NEVER_NEAR)
        buffers = {"rows": rows, "varying": varying, "weight": weight, "bias": bias, "digests": _digests(rows)}
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def _ranking(self, rows: Tensor) -> Tensor:
        """(rows, points): the squared distances, less a term that is the same for all points."""
        return linear(rows.index_select(1, self.varying), self.weight, self.bias)

    def nearest(self, rows: Tensor, count: int) -> Tensor:
        """The positions of the `count` nearest, nearest first.

        Among many points it takes only one from each small group, which is faster. So the nearest is always there, but
        now and then a later one gives way to the next.
        """
        blocks = rows.split(max(_RANKED_AT_ONCE // len(self.bias), 1)) if rows.is_cpu else [rows]
        return torch.cat([self._nearest(block, count) for block in blocks])

    def _nearest(self, rows: Tensor, count: int) -> Tensor:
        ranking = self._ranking(rows)
        groups = ranking.shape[1] // _GROUP
        if groups <= 4 * count:
            return _lowest(ranking, count)
        by_group = ranking.unflatten(1, (_GROUP, groups))  # (rows, members, groups)
        best_groups = _lowest(by_group.amin(dim=1), count)
        best_members = by_group.gather(2, best_groups[:, None].expand(-1, _GROUP, -1)).min(dim=1).indices
        return best_members * groups + best_groups

    def offsets(self, rows: Tensor, positions: Tensor) -> Tensor:
        """Measured directly, since the expanded square that ranks the points loses small distances to rounding."""
        return self.rows.index_select(0, positions.flatten()).unflatten(0, positions.shape).sub_(rows[:, None])

    def around(self, rows: Tensor) -> Neighbourhood:
        """No row vouches for itself: one point that equals it is left out."""
        count = min(NEIGHBOURS + 1, len(self.rows))
        candidates = self.nearest(rows, count)
        closest, own_place = (self.digests[candidates] - _digests(rows)[:, None]).abs().min(dim=1, keepdim=True)
        is_own = closest <= 1
        places = torch.arange(max(count - 1, 1), device=rows.device)
        places = torch.where(is_own & (places >= own_place), places + 1, places)
        positions = candidates.gather(1, places.clamp_max(count - 1))  # a single point has no other to give way to
        return Neighbourhood(self.offsets(rows, positions), positions, is_own[:, 0])

    def radii(self, rows_at_once: int) -> Tensor:
        """Each point's mean distance to its neighbours."""
        return torch.cat([self.around(block).distances.mean(dim=1) for block in self.rows.split(rows_at_once)])

    def mean_distance(self, rows: Tensor, count: int) -> Tensor:
        """To the `count` nearest. It is rough for distances near 0, and needs no memory for their offsets."""
        constant_features = self.rows[0].index_fill(0, self.varying, 0)
        common_term = (rows - constant_features).square().sum(dim=1, keepdim=True)
        squares = self._ranking(rows).topk(count, largest=False, sorted=False).values + common_term
        return (squares.clamp_min(0) + SMALL_OFFSET**2).sqrt().mean(dim=1)
