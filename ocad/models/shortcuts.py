"""When the theory classifier may save itself work, and how. None of this changes a result."""

from typing import TypeGuard

import torch
from torch import nn

from ocad.data.base.batches import Batch
from ocad.networks.layers import Linear
from ocad.networks.perceptron import Perceptron

_PLAIN_PARTS = {Perceptron, nn.Sequential, Linear, nn.Dropout, nn.LeakyReLU, nn.ReLU, nn.SiLU, nn.Tanh}
# torch has no public way to ask for these.
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def is_plain(network: nn.Module) -> TypeGuard[Perceptron]:
    """Whether it is a `Perceptron` as built here, with no other kind of layer, no replaced method and no hook.

    Only then is it known that no row's output depends on another row, and that a pass leaves no trace.
    """
    if type(network) is not Perceptron or any(getattr(nn.modules.module, f"_global{kind}") for kind in _HOOKS):
        return False
    for part in network.modules():
        is_hooked = any(getattr(part, kind) for kind in _HOOKS)
        if type(part) not in _PLAIN_PARTS or is_hooked or "forward" in vars(part) or "anomaly_score" in vars(part):
            return False
    return True


def has_dropout(network: nn.Module) -> bool:
    return any(layer.p for layer in network.modules() if isinstance(layer, nn.Dropout))


@torch.no_grad()
def inside_margin(network: nn.Module, batch: Batch) -> Batch:
    """The rows that the hinge gives any gradient, which are few after the first steps.

    Finding them costs a forward pass and saves most of the backward one, which pays only on a CPU. An empty batch
    still steps the optimiser, whose momentum and decay go on.
    """
    is_beyond = batch.labels * network(batch.features) >= 1  # false for NaN, which must reach the loss
    inside = (~is_beyond).nonzero().squeeze(1)
    return Batch(*(part.index_select(0, inside) for part in batch))
