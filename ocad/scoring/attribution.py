"""Which columns are to blame for a score, measured from a near normal row as in Sipple (2020)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ocad.encoding import Encoder
from ocad.networks.cells import CellNetwork
from ocad.scoring.scorer import Scorer

REFERENCE_ROWS = 512
_STEPS = 32
_MOST_ROWS_AT_ONCE = 128
_LEAST_RISE, _NEGLIGIBLE_ODDS = 0.01, 0.001
_CELLS_AT_ONCE = 1 << 15  # of rows and features. Each is held `_STEPS` times


@dataclass(frozen=True)
class Blame:
    shares: np.ndarray
    """(rows, columns): each column's part of all that raises the score above the reference's. A row sums to 1."""
    references: np.ndarray
    """(rows,): the normal row that each was compared with."""


def blame(values: np.ndarray, references: np.ndarray, encoder: Encoder, scorer: Scorer) -> Blame:
    """`values` and `references` are (columns, rows), as `Encoder.read` returns them."""
    normal = scorer.placed(scorer.inputs(encoder.encode(references).features))
    comparable, owners = scorer.network.comparable(normal, normal), torch.tensor(encoder.owners).to(normal.device)
    size = min(max(_CELLS_AT_ONCE // encoder.width, 1), _MOST_ROWS_AT_ONCE)
    raised, nearest = np.zeros(values.shape[::-1]), np.zeros(values.shape[1], int)
    for start in range(0, len(raised), size):
        rows = slice(start, start + size)
        encoded = encoder.encode(values[:, rows])
        features = scorer.placed(scorer.inputs(encoded.features))
        odd = scorer.network.comparable(features, normal)
        near = torch.cdist(odd, comparable, p=1).argmin(dim=1)
        if isinstance(scorer.network, CellNetwork):
            parts = wrong_cells(scorer.network, features, normal[near])[:, np.argsort(encoder.cells)]
        elif scorer.network.is_smooth:
            parts = _by_column(integrated_gradients(scorer, normal[near], features), owners, len(values))
        else:
            differences = _by_column((odd - comparable[near]).abs(), owners, len(values))
            parts = swapped(scorer, normal[near], features, owners, differences)
        raised[rows], nearest[rows] = parts.cpu().nan_to_num().numpy(), near.cpu().numpy()
        if (distance := encoded.outside.sum(axis=0)).any():
            raised[rows] += (encoded.outside / np.where(distance > 0, distance, 1) * scorer.parts(encoded)[1]).T
    raised = raised.clip(min=0)
    total = raised.sum(axis=1, keepdims=True)
    return Blame(raised / np.where(total > 0, total, 1), nearest)


def _by_column(parts: Tensor, owners: Tensor, columns: int) -> Tensor:
    return parts.new_zeros(len(parts), columns).index_add(1, owners, parts)


@torch.no_grad()
def wrong_cells(network: CellNetwork, odd: Tensor, normal: Tensor) -> Tensor:
    """The rise in score, shared among the cells by their odds of being wrong. Those with little chance get none."""
    logits = network(odd)
    rise = (logits.logsumexp(dim=1) - network.anomaly_score(normal)).clamp_min(_LEAST_RISE)
    odds = (logits - logits.amax(dim=1, keepdim=True)).exp()
    odds = torch.where(odds < _NEGLIGIBLE_ODDS, 0, odds)
    return rise[:, None] * odds / odds.sum(dim=1, keepdim=True)


@torch.enable_grad()
def integrated_gradients(scorer: Scorer, start: Tensor, end: Tensor) -> Tensor:
    """(end - start) times the mean gradient along the line between them, which sums to the change in score."""
    # Steps crowd toward the normal end, where a score that saturates does all its rising.
    edges = torch.linspace(0, 1, _STEPS + 1, device=start.device) ** 3
    path = (start + ((edges[1:] + edges[:-1]) / 2)[:, None, None] * (end - start)).requires_grad_()
    (gradients,) = torch.autograd.grad(scorer.network.anomaly_score(path.flatten(0, 1)).sum(), path)
    return (end - start) * (gradients * edges.diff()[:, None, None]).sum(dim=0)


@torch.no_grad()
def swapped(scorer: Scorer, normal: Tensor, odd: Tensor, owners: Tensor, differences: Tensor) -> Tensor:
    """How far the score falls when a column takes the normal row's value. Only those that differ most are tried."""
    tried = differences.topk(min(_STEPS, differences.shape[1]), dim=1)
    mended = torch.where(tried.indices[:, :, None] == owners, normal[:, None], odd[:, None])
    scores = scorer.network.anomaly_score(torch.cat([odd[:, None], mended], dim=1).flatten(0, 1)).view(len(odd), -1)
    falls = torch.where(tried.values > 0, scores[:, :1] - scores[:, 1:], 0)
    return torch.zeros_like(differences).scatter(1, tried.indices, falls)
