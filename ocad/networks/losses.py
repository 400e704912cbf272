"""Losses of the margin y f(x), where y is +1 for a normal row and -1 for an anomaly."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ocad.settings import check_own_keys, choose, name_of

MarginLoss = Callable[[Tensor], Tensor]


def hinge(margin: Tensor) -> Tensor:
    """Zhou et al., Section 3.3: max(0, 1 - t)."""
    return torch.relu(1 - margin)


def logistic(margin: Tensor) -> Tensor:
    """Zhou et al., Section 5.4: log(1 + exp(-t)), the cross-entropy of a sigmoid output."""
    return nn.functional.softplus(-margin)


LOSSES: dict[str, MarginLoss] = {"hinge": hinge, "logistic": logistic}


def bound_loss(loss: str | MarginLoss, keys: Mapping[str, Any] | None) -> MarginLoss:
    """The loss of that name, or that function, with its own keys."""
    function = choose("loss", loss, LOSSES)
    if not keys and not isinstance(function, partial):
        return function
    bound = partial(function, **keys or {})
    check_own_keys("loss_args", f"the loss {name_of(bound.func)}", bound.func, bound.keywords, positional=1)
    return bound


def risk_weights(labels: Tensor, shares: Tensor, normal_weight: float) -> Tensor:
    """The factors s/n and (1 - s)/n' of Equation 13, given each row's share of its class (1/n or 1/n')."""
    return shares * torch.where(labels > 0, normal_weight, 1 - normal_weight)


def empirical_risk(outputs: Tensor, labels: Tensor, weights: Tensor, loss: MarginLoss) -> Tensor:
    """Equation 13, on f itself: the sign of f, which the paper writes there, has no gradient."""
    return (weights * loss(labels * outputs)).sum()
