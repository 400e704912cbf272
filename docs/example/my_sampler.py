"""A sampler of one's own. sampler/jittered.yaml gives it its name."""

import torch
from torch import Tensor

from ocad.encoding import Encoder


def jittered(encoder: Encoder, count: int, generator: torch.Generator, normal: Tensor, spread: float) -> Tensor:
    """Normal rows with Gaussian noise, of `spread` times each feature's standard deviation."""
    drawing = {"generator": generator, "device": generator.device}
    rows = normal[torch.randint(len(normal), (count,), **drawing)]
    return rows + spread * rows.std(dim=0, correction=0) * torch.randn(count, encoder.width, **drawing)
