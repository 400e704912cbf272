"""torch's functions that ONNX lacks, in terms of those that it has."""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def searchsorted(ascending: Tensor, values: Tensor) -> Tensor:
    """How many of `ascending` lie below each value, by a binary search with one step for each bit."""
    count, below = ascending.shape[-1], torch.zeros_like(values, dtype=torch.int64)
    for bit in reversed(range(count.bit_length())):
        tried = below + (1 << bit)
        is_below = ascending.gather(-1, tried.clamp_max(count) - 1) < values
        below = torch.where(is_below & (tried <= count), tried, below)
    return below


def solve(matrices: Tensor, sides: Tensor) -> SimpleNamespace:
    """Gauss-Jordan elimination. Positive definite matrices need no pivoting."""
    system, size = torch.cat([matrices, sides], dim=2), matrices.shape[1]
    for step in range(size):
        row = system[:, step : step + 1] / system[:, step : step + 1, step : step + 1]
        is_pivot = (torch.arange(size) == step)[:, None]
        system = torch.where(is_pivot, row, system - system[:, :, step : step + 1] * row)
    return SimpleNamespace(result=system[:, :, size:])


def copysign(sizes: Tensor, signs: Tensor) -> Tensor:
    return torch.where(signs < 0, -sizes.abs(), sizes.abs())


def split(rows: Tensor, size: int) -> tuple[Tensor]:
    """Networks cut their rows into blocks only to save memory, and a graph cannot know how many there will be."""
    return (rows,)


class Portable(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if function is Tensor.split and isinstance(args[0].shape[0], torch.SymInt) and not (kwargs or {}).get("dim"):
            return split(*args[:2])
        stand_ins: dict[Any, Callable[..., Any]] = {
            torch.searchsorted: searchsorted,
            torch.linalg.solve_ex: solve,
            torch.copysign: copysign,
        }
        return stand_ins.get(function, function)(*args, **kwargs or {})
