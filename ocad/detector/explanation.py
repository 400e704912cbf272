"""Which columns are to blame for a score: integrated gradients from a near normal row, as in Sipple (2020)."""

from dataclasses import dataclass

import numpy as np
import torch

from ocad.detector.scorer import Scorer
from ocad.encoding import Encoder

REFERENCE_ROWS = 512
_STEPS = 32
_ROWS_AT_ONCE = 128


@dataclass(frozen=True)
class Blame:
    shares: np.ndarray
    """(rows, columns): each column's part of all that raises the score above the reference's. A row sums to 1."""
    references: np.ndarray
    """(rows,): the normal row that each was compared with."""


def blame(values: np.ndarray, references: np.ndarray, encoder: Encoder, scorer: Scorer) -> Blame:
    """`values` and `references` are (columns, rows), as `Encoder.read` returns them."""
    encoded, normal = encoder.encode(values), scorer.inputs(encoder.encode(references))
    features, owners = scorer.inputs(encoded), torch.tensor(encoder.owners)
    unit = normal.std(dim=0, correction=0).clamp_min(0.05)
    raised, nearest = np.zeros((len(features), len(encoder.columns))), np.zeros(len(features), int)
    for start in range(0, len(features), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        near = torch.cdist(features[rows] / unit, normal / unit, p=1).argmin(dim=1)
        gradients = integrated_gradients(scorer, scorer.placed(normal[near]), scorer.placed(features[rows])).cpu()
        raised[rows] = torch.zeros(raised[rows].shape).index_add_(1, owners, gradients).nan_to_num().numpy()
        nearest[rows] = near.numpy()
    distance = encoded.outside.sum(axis=0)
    raised += (encoded.outside / np.where(distance > 0, distance, 1) * scorer.parts(encoded)[1]).T
    raised = raised.clip(min=0)
    total = raised.sum(axis=1, keepdims=True)
    return Blame(raised / np.where(total > 0, total, 1), nearest)


@torch.enable_grad()
def integrated_gradients(scorer: Scorer, start: torch.Tensor, end: torch.Tensor) -> torch.Tensor:
    """(end - start) times the mean gradient along the line between them, which sums to the change in score."""
    # Steps crowd toward the normal end, where a score that saturates does all its rising.
    edges = torch.linspace(0, 1, _STEPS + 1, device=start.device) ** 3
    path = (start + ((edges[1:] + edges[:-1]) / 2)[:, None, None] * (end - start)).requires_grad_()
    (gradients,) = torch.autograd.grad(scorer.network.anomaly_score(path.flatten(0, 1)).sum(), path)
    return (end - start) * (gradients * edges.diff()[:, None, None]).sum(dim=0)
