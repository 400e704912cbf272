"""The layers that several networks are made of."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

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


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not _suits_onednn(rows, weight):
        return nn.functional.linear(rows, weight, bias)
    # As torch's compiler calls it. The public way, through `to_mkldnn`, copies the rows and the result.
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _suits_onednn(rows: Tensor, weight: Tensor) -> bool:
    """Large products without gradients do, where it is the faster."""
    is_large = rows.ndim == 2 and weight.numel() >= 1 << 13
    is_plain = not torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu") and rows.dtype == torch.float32
    return _PREFERS_ONEDNN and rows.is_cpu and is_large and is_plain


class Linear(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


class Linears(nn.Module):
    """Several layers side by side, which start as `nn.Linear` does. It gives (copies, rows, outputs)."""

    def __init__(self, inputs: int, outputs: int, copies: int) -> None:
        super().__init__()
        bound = max(inputs, 1) ** -0.5
        self.weight = nn.Parameter(torch.empty(copies, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(copies, 1, outputs).uniform_(-bound, bound))

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.expand(len(self.weight), -1, -1)
        if _suits_onednn(rows[0], self.weight[0]):
            parts = zip(rows, self.weight.mT, self.bias[:, 0], strict=True)
            return torch.stack([linear(*each) for each in parts])
        return torch.baddbmm(self.bias, rows, self.weight)


def layers(
    widths: list[int], activation: str, dropout: float = 0.0, bias: bool = True, copies: int | None = None
) -> nn.Sequential:
    """Linear layers between these widths, with an activation after all but the last."""
    stack: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layer = Linears(inputs, outputs, copies) if copies else Linear(inputs, outputs, bias)
        stack += [layer, ACTIVATIONS[activation](), nn.Dropout(dropout)]
    return nn.Sequential(*stack[:-2])


class Standardise(nn.Module):
    """A first layer that starts as the identity. A constant feature is only centred."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def fit(self, features: Tensor) -> None:
        deviation, self.mean = torch.std_mean(features, dim=0, correction=0)
        self.deviation = torch.where(deviation > 1e-12, deviation, 1.0)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.deviation
