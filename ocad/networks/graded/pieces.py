"""The pieces of evidence that are plain formulas. Each gives a number for each row, which is higher if it is odder.

The others have weights of their own: `Mixture`, and `Known.likeness` and `closeness`.
"""

import torch
from torch import Tensor

from ocad.networks.graded.neighbours import SMALL_OFFSET, Neighbourhood, Points

_CROWD_SHARE = 1 / 15  # more than hidden anomalies are likely to be
_RIDGE = 0.1


def level(logits: Tensor) -> Tensor:
    """The root of the level of corruption that the classifier expects, from 0 to 1."""
    chances = logits.softmax(dim=1)
    levels = torch.linspace(0, 1, chances.shape[1], device=logits.device, dtype=chances.dtype)
    return ((chances * levels).sum(dim=1) + 1e-8).sqrt()


def new_values(is_known: Tensor, surprise: Tensor) -> Tensor:
    """The surprise of each feature whose value no prototype has, added up."""
    return torch.where(is_known, 0, surprise).sum(dim=1)


def gaps(near: Neighbourhood) -> Tensor:
    """A soft count of the features in which no neighbour comes close."""
    return _soft_count(near.gaps)


def changes(near: Neighbourhood) -> Tensor:
    """A soft count of the features that differ from the two nearest neighbours'."""
    return _soft_count(near.offsets[:, :2].abs()).mean(dim=1)


def disagreement(near: Neighbourhood) -> Tensor:
    """A soft count of the features on which the neighbours agree with each other and not with the row."""
    mean = near.offsets.mean(dim=1)
    variance = (near.offsets - mean[:, None]).square().mean(dim=1)
    return (mean.square() / (variance + SMALL_OFFSET**2)).log1p().sum(dim=1)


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


def activity(features: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    """How far a window's counts lie above their means. Ranks tell ten times the usual from a thousand by little."""
    return torch.linalg.vector_norm(((features - mean) * scale).relu(), dim=1)


def _soft_count(sizes: Tensor) -> Tensor:
    """Many small differences count for more than one large one."""
    return (sizes / SMALL_OFFSET).log1p().sum(dim=-1)


def _negligible(radii: Tensor) -> Tensor:
    return 0.01 * radii.mean() + 1e-6
