"""Pieces of evidence, added up to one score."""

from typing import Any

import torch
from torch import Tensor

from ocad.networks.base import Network

OF_KNOWN = ("likeness", "closeness")


class Combiner(Network):
    """The score is a weighted sum of the pieces that `weights` names, each standardised over normal rows.

    With known anomalies it is the higher of two sums: one without their pieces, and one with them.
    """

    decides_at_zero = False
    spread: Tensor
    """(2, pieces): the mean and deviation of each on normal rows."""
    aid: Tensor
    """The scale and shift of the second sum."""
    weights: Tensor
    """(2, pieces), for the two sums."""

    def __init__(self, weights: dict[str, float], **settings: Any) -> None:
        super().__init__(**settings, weights=weights)
        self.pieces, self.is_aided = list(weights), any(piece in weights for piece in OF_KNOWN)
        unaided = [0.0 if piece in OF_KNOWN else weight for piece, weight in weights.items()]
        self.register_buffer("weights", torch.tensor([unaided, list(weights.values())]), persistent=False)
        self.register_buffer("spread", torch.ones(2, len(weights)))
        self.register_buffer("aid", torch.ones(2))

    def evidence(self, features: Tensor) -> Tensor:
        """(rows, pieces)."""
        raise NotImplementedError

    def anomaly_score(self, features: Tensor) -> Tensor:
        unaided, aided = self._sums(self.evidence(features))
        scale, shift = self.aid
        return torch.maximum(unaided, scale * aided + shift) if self.is_aided else unaided

    def standardise(self, normal: Tensor) -> None:
        """Put the pieces on one scale, by their spread over these rows.

        The second sum is scaled so that 4% of the rows pass the level that 1% pass in the first. That share of the
        false alarms stays with anomalies of other kinds than the known ones.
        """
        evidence = self.evidence(normal)
        deviation, mean = torch.std_mean(evidence, dim=0, correction=0)
        self.spread.copy_(torch.stack([mean, deviation.clamp_min(0.02)]))
        unaided, aided = (each.float() for each in self._sums(evidence))
        scale = _above_median(unaided, 0.99) / _above_median(aided, 0.96)
        self.aid.copy_(torch.stack([scale, unaided.median() - scale * aided.median()]))

    def _sums(self, evidence: Tensor) -> tuple[Tensor, ...]:
        mean, deviation = self.spread
        return (((evidence - mean) / deviation)[:, None] * self.weights).sum(dim=2).unbind(dim=1)


def _above_median(scores: Tensor, quantile: float) -> Tensor:
    return (scores.quantile(quantile) - scores.median()).clamp_min(0.01)
