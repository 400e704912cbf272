"""An epoch's batches: slices of real rows, joined by synthetic ones that are drawn as each batch is made."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

SEEN, SYNTHETIC = -1, -2


class Batch(NamedTuple):
    features: Tensor
    labels: Tensor
    """+1 for a normal row and -1 for an anomaly, as in Zhou et al."""
    shares: Tensor
    """Each row's share of its class, scaled so that a batch's weighted sum estimates the class mean."""
    origins: Tensor
    """A normal row's position among the normal rows, or else `SEEN` or `SYNTHETIC`."""


@dataclass(frozen=True)
class Batches:
    """Deals each kind of row evenly over the steps, so that every batch has them in proportion.

    Each rank takes its part of every step, and no row is repeated or dropped to even the ranks out.
    """

    normal: Tensor
    seen: Tensor
    synthetic: int
    draw: Callable[[int, torch.Generator], Tensor]
    size: int
    seeds: Callable[[], tuple[int | None, int]]
    """For the order of the real rows, and for the synthetic ones. Called at the start of each pass."""
    device: torch.device
    rank: int = 0
    ranks: int = 1
    passes: float = 1.0
    """How much of the rows an epoch covers. Above 1, real rows repeat and synthetic ones stay fresh."""

    def _counts(self) -> list[int]:
        return [math.ceil(count * self.passes) for count in (len(self.normal), len(self.seen), self.synthetic)]

    def __len__(self) -> int:
        return math.ceil(sum(self._counts()) / (self.size * self.ranks))

    def __iter__(self) -> Iterator[Batch]:
        (order_seed, synthetic_seed), slots = self.seeds(), len(self) * self.ranks
        generator = torch.Generator(self.device).manual_seed(synthetic_seed)
        normal_count, seen_count, synthetic_count = self._counts()
        normal_order = _order(self.normal, normal_count, order_seed)
        seen_order = _order(self.seen, seen_count, order_seed)
        for slot in range(self.rank, slots, self.ranks):
            normal, seen = normal_order[_part(normal_count, slot, slots)], seen_order[_part(seen_count, slot, slots)]
            drawn = _part(synthetic_count, slot, slots)
            real = self.normal.index_select(0, normal).to(self.device), self.seen.index_select(0, seen).to(self.device)
            features = torch.cat([*real, self.draw(drawn.stop - drawn.start, generator)])
            origins = torch.full((len(features),), SYNTHETIC, device=self.device)
            origins[: len(normal)], origins[len(normal) : len(normal) + len(seen)] = normal, SEEN
            shares = torch.where(origins >= 0, slots / normal_count, slots / max(seen_count + synthetic_count, 1))
            yield Batch(features, torch.where(origins >= 0, 1.0, -1.0), shares, origins)


def _order(rows: Tensor, count: int, seed: int | None) -> Tensor:
    """`count` positions, in which no row comes again before all have come."""
    if seed is None or not count:
        return torch.arange(count, device=rows.device)
    generator = torch.Generator().manual_seed(seed)
    rounds = [torch.randperm(len(rows), generator=generator) for _ in range(math.ceil(count / len(rows)))]
    return torch.cat(rounds)[:count].to(rows.device)


def _part(count: int, slot: int, slots: int) -> slice:
    return slice(count * slot // slots, count * (slot + 1) // slots)
