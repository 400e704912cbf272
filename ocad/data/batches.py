"""An epoch's batches: slices of real rows, joined by synthetic ones that are drawn as each batch is made."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    features: Tensor
    labels: Tensor
    """+1 for a normal row and -1 for an anomaly, as in Zhou et al."""
    shares: Tensor
    """Each row's share of its class, scaled so that a batch's weighted sum estimates the class mean."""


@dataclass(frozen=True)
class Seeds:
    shuffle: int | None
    synthetic: int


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
    seeds: Callable[[], Seeds]
    """Called at the start of each pass."""
    device: torch.device
    rank: int = 0
    ranks: int = 1

    def __len__(self) -> int:
        return math.ceil((len(self.normal) + len(self.seen) + self.synthetic) / (self.size * self.ranks))

    def __iter__(self) -> Iterator[Batch]:
        seeds = self.seeds()
        generator = torch.Generator(self.device).manual_seed(seeds.synthetic)
        normal_order, seen_order = _order(self.normal, seeds.shuffle), _order(self.seen, seeds.shuffle)
        slots, anomalies = len(self) * self.ranks, len(self.seen) + self.synthetic
        for slot in range(self.rank, slots, self.ranks):
            normal = self.normal.index_select(0, normal_order[_part(len(self.normal), slot, slots)])
            seen = self.seen.index_select(0, seen_order[_part(len(self.seen), slot, slots)])
            drawn = _part(self.synthetic, slot, slots)
            parts = [normal.to(self.device), seen.to(self.device), self.draw(drawn.stop - drawn.start, generator)]
            features = torch.cat(parts)
            is_normal = torch.arange(len(features), device=self.device) < len(normal)
            shares = torch.where(is_normal, slots / len(self.normal), slots / max(anomalies, 1))
            yield Batch(features, torch.where(is_normal, 1.0, -1.0), shares)


def _order(rows: Tensor, seed: int | None) -> Tensor:
    order = torch.arange(len(rows)) if seed is None else torch.randperm(len(rows), generator=_generator(seed))
    return order.to(rows.device)


def _generator(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def _part(count: int, slot: int, slots: int) -> slice:
    return slice(count * slot // slots, count * (slot + 1) // slots)
