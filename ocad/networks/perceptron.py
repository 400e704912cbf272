"""The feed-forward classifier of Zhou et al., Equation 9. A positive output means normal."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import TypeGuard

import torch
from torch import Tensor, nn, relu

from ocad.networks.base import Network

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "leaky_relu": partial(nn.LeakyReLU, 0.01, inplace=True),
    "relu": partial(nn.ReLU, inplace=True),
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
}
# Older versions of torch do not name it.
_PROCESSOR = torch.cpu.get_capabilities().get("cpu_name", "") if hasattr(torch.cpu, "get_capabilities") else ""
# On AMD processors with AVX-512 it is twice as fast as torch's BLAS. On those without, and on Intel's, it is slower.
_PREFERS_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "Intel" not in _PROCESSOR
)


def hard_tanh(x: Tensor, tau: float) -> Tensor:
    """Equation 12, with the last term that its own case split asks for: ReLU(-x/tau - 1)."""
    return relu(x / tau) - relu(x / tau - 1) - relu(-x / tau) + relu(-x / tau - 1)


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Without gradients, large products go through oneDNN where that is faster."""
    large = rows.ndim == 2 and weight.numel() >= 1 << 15
    plain = torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or rows.dtype != torch.float32
    if plain or not large or not rows.is_cpu or not _PREFERS_ONEDNN:
        return nn.functional.linear(rows, weight, bias)
    return nn.functional.linear(rows.to_mkldnn(), weight, bias).to_dense()


class Linear(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


def layers(widths: list[int], activation: str, dropout: float = 0.0, bias: bool = True) -> nn.Sequential:
    """Linear layers between these widths, with an activation after all but the last."""
    stack: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        stack += [Linear(inputs, outputs, bias), ACTIVATIONS[activation](), nn.Dropout(dropout)]
    return nn.Sequential(*stack[:-2])


class Perceptron(Network, kind="perceptron"):
    """`depth` counts the linear layers, the output included. With `tau`, `forward` ends in the hard tanh."""

    def __init__(
        self, inputs: int, width: int, depth: int, activation: str, dropout: float, tau: float | None = None
    ) -> None:
        super().__init__(inputs=inputs, width=width, depth=depth, activation=activation, dropout=dropout, tau=tau)
        self.layers = layers([inputs, *[width] * (depth - 1), 1], activation, dropout)
        self.tau = tau

    def forward(self, features: Tensor) -> Tensor:
        output = self.layers(features).squeeze(1)
        return output if self.tau is None else hard_tanh(output, self.tau)

    def anomaly_score(self, features: Tensor) -> Tensor:
        # Before the hard tanh, which would tie nearly all rows.
        return -self.layers(features).squeeze(1)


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
