"""What a detector needs of a network."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

BLOCK_ROWS = 1024
_GPU_BLOCK_ROWS = 1 << 14


class Network(nn.Module):
    """A module that scores encoded rows.

    A subclass that names a `kind` can be saved, and is rebuilt from the `settings` that it passes here. A detector
    file holds only that name, never code or an import path.
    """

    kinds: ClassVar[dict[str, type["Network"]]] = {}
    kind: ClassVar[str | None] = None
    is_differentiable: ClassVar[bool] = True
    """Whether there are gradients from which to give reasons."""
    needs_clipping: ClassVar[bool] = True
    """Whether it extrapolates at will beyond the training range, so that the guard must keep it from there."""
    needs_padding: ClassVar[bool] = True
    """Whether its rounding depends on the number of rows, as a matrix product's does."""
    is_impartial: ClassVar[bool] = False
    """Whether it scores a row that it was fitted to as it would a new one."""
    decides_at_zero: ClassVar[bool] = True
    """Whether its score is a logit, so that before any calibration a score above 0 means an anomaly."""

    def __init_subclass__(cls, kind: str | None = None) -> None:
        cls.kind = kind
        if kind is not None:
            Network.kinds[kind] = cls

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = settings

    @staticmethod
    def rebuild(kind: str, settings: Mapping[str, Any]) -> "Network":
        """With random weights, to be replaced. torch's global generator is left as it was."""
        with torch.random.fork_rng(devices=[]):
            return Network.kinds[kind](**settings)

    @property
    def can_be_saved(self) -> bool:
        return self.kind is not None

    @property
    def stored_rows(self) -> dict[str, int]:
        """How many training rows of each kind are among its weights."""
        return {}

    def block_rows(self, device: torch.device) -> int:
        """How many rows it is given at once. A CPU wants what fits its cache, and a GPU is idle without many."""
        return BLOCK_ROWS if device.type == "cpu" else _GPU_BLOCK_ROWS

    def anomaly_score(self, features: Tensor) -> Tensor:
        """(rows, width) to (rows,). Higher is more anomalous, and no row depends on another."""
        raise NotImplementedError


def places_in(ascending: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Where each wanted number stands, and whether it is there at all."""
    places = torch.searchsorted(ascending, wanted.flatten()).clamp_max(len(ascending) - 1).view_as(wanted)
    return places, ascending[places] == wanted
