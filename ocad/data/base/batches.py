"""Batches. Those for training are slices of real rows, joined by synthetic ones that are drawn as each is made."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocad.data.base.labelled import Labelled
from ocad.encoding import Encoder
from ocad.gpus import sent

SEEN, SYNTHETIC = -1, -2
_TEST_ROWS = 4096


class Batch(NamedTuple):
    """Normal rows come first, then seen anomalies, then synthetic ones."""

    features: Tensor
    labels: Tensor
    """+1 for a normal row and -1 for an anomaly, as in Zhou et al."""
    shares: Tensor
    """Each row's share of its class, scaled so that a batch's weighted sum estimates the class mean."""
    origins: Tensor
    """A normal row's position among the normal rows, or else `SEEN` or `SYNTHETIC`."""

    def normal_mean(self, values: Tensor) -> Tensor:
        """The estimate of their mean over the normal rows, given one for each row of the batch."""
        return (torch.where(self.labels > 0, self.shares, 0) * values).sum()

    def counts(self) -> list[int]:
        """Of the normal rows, the seen anomalies and the synthetic ones."""
        origins = self.origins.cpu()
        return [int(kind.sum()) for kind in (origins >= 0, origins == SEEN, origins == SYNTHETIC)]


@dataclass(frozen=True)
class Batches:
    """Deals each kind of row evenly over the steps, so that every batch has them in proportion.

    Each rank takes its part of every step, and no row is repeated or dropped to even the ranks out. Given a
    `known_weight`, seen rows that are fewer than the steps of training repeat, so that each step has one.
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
    known_weight: float | None = None
    """As `anomaly_weights` takes it."""

    def _counts(self) -> list[int]:
        return [math.ceil(count * self.passes) for count in (len(self.normal), len(self.seen), self.synthetic)]

    def __len__(self) -> int:
        return math.ceil(sum(self._counts()) / (self.size * self.ranks))

    def __iter__(self) -> Iterator[Batch]:
        (order_seed, synthetic_seed), slots = self.seeds(), len(self) * self.ranks
        generator = torch.Generator(self.device).manual_seed(synthetic_seed)
        normal_count, seen_count, synthetic_count = self._counts()
        if seen_count and order_seed is not None and self.known_weight is not None:
            seen_count = max(seen_count, slots)  # or a few would come in rare steps, each with an enormous weight
        normal_order = _order(len(self.normal), normal_count, order_seed)
        seen_order = _order(len(self.seen), seen_count, order_seed)
        of_seen, of_synthetic = anomaly_weights(seen_count, synthetic_count, self.known_weight)
        for slot in range(self.rank, slots, self.ranks):
            normal, seen = normal_order[_part(normal_count, slot, slots)], seen_order[_part(seen_count, slot, slots)]
            drawn = _part(synthetic_count, slot, slots)
            synthetic = self.draw(drawn.stop - drawn.start, generator)
            features = torch.cat([self._take(self.normal, normal), self._take(self.seen, seen), synthetic])
            labels = features.new_full((len(features),), -1.0)
            shares = features.new_full((len(features),), slots * of_synthetic)
            labels[: len(normal)].fill_(1.0)
            shares[: len(normal)].fill_(slots / normal_count)
            shares[len(normal) : len(normal) + len(seen)].fill_(slots * of_seen)
            origins = torch.cat([normal, torch.full_like(seen, SEEN), torch.full((len(synthetic),), SYNTHETIC)])
            yield Batch(features, labels, shares, origins)

    def _take(self, rows: Tensor, positions: Tensor) -> Tensor:
        return sent(rows.index_select(0, sent(positions, rows.device)), self.device)


def anomaly_weights(seen: int, synthetic: int, known_weight: float | None) -> tuple[float, float]:
    """Of one row of each kind, so that all add up to 1 and the seen ones to `known_weight`.

    With None, or with only one kind, all rows count alike.
    """
    if known_weight is None or not seen or not synthetic:
        alike = 1 / max(seen + synthetic, 1)
        return alike, alike
    return known_weight / seen, (1 - known_weight) / synthetic


def _order(rows: int, count: int, seed: int | None) -> Tensor:
    """`count` positions, in which no row comes again before all have come."""
    if seed is None or not count:
        return torch.arange(count)
    generator = torch.Generator().manual_seed(seed)
    rounds = [torch.randperm(rows, generator=generator) for _ in range(math.ceil(count / rows))]
    return torch.cat(rounds)[:count]


def _part(count: int, slot: int, slots: int) -> slice:
    return slice(count * slot // slots, count * (slot + 1) // slots)


class ScoringBatch(NamedTuple):
    """An `Encoded`, and which of its rows are labelled anomalies."""

    features: Tensor
    outside: np.ndarray
    is_anomaly: Tensor


@dataclass(frozen=True)
class ScoringBatches:
    """Every row once, in order. Rows are encoded as they are needed, so a large file is never in memory."""

    labelled: Labelled
    encoder: Encoder

    @property
    def _size(self) -> int:
        return min(_TEST_ROWS, self.encoder.rows_at_once)

    def __len__(self) -> int:
        return math.ceil(len(self.labelled) / self._size)

    def __iter__(self) -> Iterator[ScoringBatch]:
        for start in range(0, len(self.labelled), self._size):
            part = self.labelled[start : start + self._size]
            encoded = self.encoder.encode_rows(part.rows)
            yield ScoringBatch(encoded.features, encoded.outside, torch.from_numpy(part.is_anomaly))
