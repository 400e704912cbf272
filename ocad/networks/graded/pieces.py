"""The pieces of evidence that are plain formulas. Each gives a number for each row, which is higher if it is odder.

Those that add up over features give it as `Evidence`, whose parts are the reasons for an alert.

What a piece must learn of the normal rows stands below it. The other pieces have weights of their own: `Cells`,
`Mixture`, and `Known.likeness` and `closeness`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ocad.features.feature import Feature
from ocad.networks.graded.neighbours import SMALL_OFFSET, Neighbourhood, Points

CROWD_ROWS = 512
_CROWD_SHARE = 1 / 15  # more than hidden anomalies are likely to be
_RIDGE = 0.1
_NEARBY_VALUES = 128  # on each side
_LEAST_LOG_DEVIATION = 0.15


@dataclass(frozen=True)
class EncodedFeature:
    """What one of the network's inputs is about. It is 0 at `start` and 1 at `start + span`, on its column's scale."""

    about: Feature
    start: float
    span: float


class Evidence(NamedTuple):
    """Of one piece."""

    total: Tensor
    parts: Callable[[Tensor], Tensor] = torch.square
    """What each feature has to do with a high total, in proportion. It is given the way to a normal row, in ranks.

    Both are (rows, features). A piece that cannot tell goes by how far each has to go.
    """


def new_values(is_known: Tensor, surprise: Tensor) -> Evidence:
    """The surprise of each feature whose value no prototype has, added up."""
    return _summed(torch.where(is_known, 0, surprise))


def surprise(prototypes: Tensor, numbers: int, blocks: Sequence[slice]) -> Tensor:
    """For each feature, -log of the Good-Turing chance that a normal row has a new value there.

    An unseen category gives all features of its one-hot block a new value, so they share its surprise.
    """

    def of_counts(counts: Tensor) -> float:
        return -math.log((int((counts == 1).sum()) + 1) / (len(prototypes) + 1))

    surprises = torch.zeros(prototypes.shape[1])
    for position in range(numbers):
        surprises[position] = of_counts(prototypes[:, position].unique(return_counts=True)[1])
    for block in blocks:
        surprises[block] = of_counts(prototypes[:, block].sum(dim=0)) / (block.stop - block.start)
    return surprises


def stray_values(is_known: Tensor, places: Tensor, surprise: Tensor) -> Evidence:
    """The squared surprise of each new number at its place, added up. `surprise` is from `local_surprise`."""
    return _summed(torch.where(is_known.T, 0, surprise.gather(1, places).square()).T)


def local_surprise(values: Tensor, rows: Tensor) -> Tensor:
    """For each place among each column's ascending values, -log of the Good-Turing chance of a new value near it.

    A column can be fine-grained in one part of its range, and keep to a few prices or sizes in another. `rows` are
    those that the values came from, and their copies make no value a repeat.
    """
    distinct = rows.unique(dim=0).T[: len(values)].contiguous().sort(dim=1).values
    is_single = torch.searchsorted(distinct, values, right=True) - torch.searchsorted(distinct, values) == 1
    singles_before = nn.functional.pad(is_single.cumsum(dim=1), (1, 0))
    places = torch.arange(values.shape[1] + 1, device=values.device)
    first, last = (places - _NEARBY_VALUES).clamp_min(0), (places + _NEARBY_VALUES).clamp_max(values.shape[1])
    return -((singles_before[:, last] - singles_before[:, first] + 0.5) / (last - first + 0.5)).log()


def rarity(mean: Tensor, deviation: Tensor) -> Tensor:
    """What those two pieces can count for, given their spread over normal rows that did not vouch for themselves.

    They add up events, of which a normal row then has about (mean / deviation)^2. In a small table it has many.
    """
    return 1 / (1 + (mean / deviation).square())


def gaps(near: Neighbourhood) -> Evidence:
    """A soft count of the features in which no neighbour comes close."""
    return _summed(_soft_count(near.gaps))


def changes(near: Neighbourhood) -> Evidence:
    """A soft count of the features that differ from the two nearest neighbours'."""
    terms = _soft_count(near.offsets[:, :2].abs())
    return Evidence(terms.sum(dim=2).mean(dim=1), lambda _: terms.mean(dim=1).square())


def disagreement(near: Neighbourhood) -> Evidence:
    """A soft count of the features on which the neighbours agree with each other and not with the row."""
    mean = near.offsets.mean(dim=1)
    variance = (near.offsets - mean[:, None]).square_().mean(dim=1)
    return _summed((mean.square() / (variance + SMALL_OFFSET**2)).log1p())


def residual(near: Neighbourhood, radii: Tensor) -> Tensor:
    """The log of what is left once ridge regression has rebuilt the row from the directions in which they vary."""
    mean = near.offsets.mean(dim=1, keepdim=True)
    directions = near.offsets - mean  # (rows, neighbours, features)
    gram = directions @ directions.mT
    identity = torch.eye(directions.shape[1], device=mean.device, dtype=mean.dtype)
    mean_square = (gram * identity).sum(dim=2, keepdim=True).mean(dim=1, keepdim=True)
    weights = torch.linalg.solve_ex(gram + (_RIDGE * mean_square + 1e-8) * identity, directions @ mean.mT).result
    left = torch.linalg.vector_norm(mean - weights.mT @ directions, dim=(1, 2))
    return (left + _negligible(radii)).log()


def ratio(near: Neighbourhood, radii: Tensor) -> Tensor:
    """The log of the distance to the neighbours, over their own to theirs."""
    ours, theirs, small = near.distances.mean(dim=1), radii[near.positions].mean(dim=1), 30 * _negligible(radii)
    return ((ours + small) / (theirs + small)).log()


def isolation(near: Neighbourhood, radii: Tensor) -> Tensor:
    """The log of the neighbours' distance to their own."""
    return (radii[near.positions].mean(dim=1) + 0.01).log()


def remoteness(ranked: Tensor, crowd: Points) -> Tensor:
    """The log distance to the nearest fifteenth of a sample of rows, which a few anomalies cannot shorten."""
    count = max(round(_CROWD_SHARE * len(crowd.rows)), 3)
    return crowd.mean_distance(ranked, min(count, len(crowd.rows))).log()


def activity(features: Tensor, mean: Tensor, scale: Tensor) -> Evidence:
    """How far a window's counts lie above their means. Ranks tell ten times the usual from a thousand by little."""
    above = ((features - mean) * scale).relu()
    return Evidence(torch.linalg.vector_norm(above, dim=1), lambda _: above.square())


def activity_scale(rows: Tensor, inputs: Sequence[EncodedFeature]) -> Tensor:
    """A count that hardly varies would make much of one record more, so no deviation is taken to be small."""
    deviation, mean = torch.std_mean(rows, dim=0, correction=0)
    scale = torch.zeros(len(inputs))
    for position, feature in enumerate(inputs):
        if feature.about.is_count:
            scale[position] = 1 / max(float(deviation[position]), _LEAST_LOG_DEVIATION / feature.span)
    return torch.stack([mean, scale])


def extremes(features: Tensor, centre: Tensor, above: Tensor, below: Tensor, order: int) -> Evidence:
    """A norm of the surprises. Of a high order, so that many that are a little high drown none that is far out."""
    deviations = torch.maximum((features - centre) * above, (centre - features) * below)
    largest = deviations.amax(dim=1).clamp_min(1e-6)  # or the powers could overflow
    powers = (deviations / largest[:, None]).pow(order)
    return Evidence(largest * powers.sum(dim=1).pow(1 / order), lambda _: powers)


def tails(inputs: Sequence[EncodedFeature]) -> Tensor:
    """As `extremes` takes them. They undo the encoding of each surprise, and leave out all other features."""
    found = torch.zeros(3, len(inputs))
    for position, feature in enumerate(inputs):
        if tail := feature.about.tail:
            scale = feature.span / tail.unit
            found[:, position] = torch.tensor([-feature.start / feature.span, scale, scale if tail.has_low_side else 0])
    return found


def _summed(terms: Tensor) -> Evidence:
    """Every row has many small terms. It is the large ones that make it stand out."""
    return Evidence(terms.sum(dim=1), lambda _: terms.square())


def _soft_count(sizes: Tensor) -> Tensor:
    """Many small differences count for more than one large one."""
    return (sizes / SMALL_OFFSET).log1p()


def _negligible(radii: Tensor) -> Tensor:
    return 0.01 * radii.mean() + 1e-6
