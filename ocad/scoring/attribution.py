"""Which columns are to blame for a score. Most networks compare the row with a near normal one, as in Sipple (2020)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocad.encoding import Encoder
from ocad.networks import Network
from ocad.networks.cells import CellNetwork
from ocad.networks.graded import Graded
from ocad.scoring.precision import full_precision
from ocad.scoring.scorer import Scorer

REFERENCE_ROWS = 512
_CELLS_AT_ONCE, _MOST_ROWS_AT_ONCE = 1 << 16, 512  # cells of rows and features
_STEPS = 32
_PARTS_OF_A_BLOCK = 4  # for gradients, which hold each row `_STEPS` times
_USUAL_ROWS = 64
_CLEAR_DIFFERENCE = 1.0  # in ranks, where it is one deviation
_LEAST_RISE, _NEGLIGIBLE_ODDS = 0.01, 0.001


@dataclass(frozen=True)
class Blame:
    shares: np.ndarray
    """(rows, columns): each column's part of all that raises the score. A row sums to 1."""
    references: np.ndarray
    """(rows,): the normal row that each was compared with. A model of cells needs none, and gives 0."""


class Raised(NamedTuple):
    """What the network alone says of some rows."""

    scores: Tensor
    parts: Tensor
    """(rows, columns), in the score's units."""
    references: Tensor


@torch.no_grad()
@full_precision()
def blame(values: np.ndarray, references: np.ndarray, encoder: Encoder, scorer: Scorer) -> Blame:
    """`values` and `references` are (columns, rows), as `Encoder.read` returns them."""
    method = _method(scorer.network, scorer.placed(scorer.inputs(encoder.encode(references).features)), encoder)
    size = min(max(_CELLS_AT_ONCE // encoder.width, 1), _MOST_ROWS_AT_ONCE)
    raised, nearest = np.zeros(values.shape[::-1]), np.zeros(values.shape[1], int)
    for start in range(0, len(raised), size):
        rows = slice(start, start + size)
        encoded = encoder.encode(values[:, rows])
        found = method(scorer.placed(scorer.inputs(encoded.features)))
        raised[rows], nearest[rows] = found.parts.cpu().nan_to_num().numpy(), found.references.cpu().numpy()
        if (distance := encoded.outside.sum(axis=0)).any():
            of_guard = scorer.guards_part(encoded, found.scores)
            raised[rows] += (encoded.outside / np.where(distance > 0, distance, 1) * of_guard).T
    raised = raised.clip(min=0)
    total = raised.sum(axis=1, keepdims=True)
    return Blame(raised / np.where(total > 0, total, 1), nearest)


def _method(network: Network, normal: Tensor, encoder: Encoder) -> Callable[[Tensor], Raised]:
    if isinstance(network, CellNetwork):
        return partial(_by_odds, network, network.anomaly_score(normal[:_USUAL_ROWS]).median(), encoder)
    if isinstance(network, Graded):
        return partial(_by_pieces, network, network.ranked(normal), encoder)
    return partial(_by_gradients, network, normal, encoder)


def _by_odds(network: CellNetwork, usual_score: Tensor, encoder: Encoder, odd: Tensor) -> Raised:
    """The rise in score is shared among the cells by their odds of being wrong. Those with little chance get none."""
    logits = network(odd)
    scores, odds = logits.logsumexp(dim=1), (logits - logits.amax(dim=1, keepdim=True)).exp()
    parts = _shared((scores - usual_score).clamp_min(_LEAST_RISE), torch.where(odds < _NEGLIGIBLE_ODDS, 0, odds))
    return Raised(scores, parts[:, np.argsort(encoder.cells)], torch.zeros(len(odd), dtype=torch.long))


def _by_pieces(network: Graded, normal_ranks: Tensor, encoder: Encoder, odd: Tensor) -> Raised:
    """Each piece's rise is shared by its own parts, among the columns that differ from the normal row.

    One that hardly differs gets little. A wild value can take a row to neighbours that are unlike it throughout.
    """
    ranked = network.ranked(odd)
    near = _nearest(ranked, normal_ranks)
    to_normal = normal_ranks[near] - ranked
    scores, grounds = network.grounds(odd, to_normal)
    differs = _by_column(to_normal.abs(), encoder).clamp_max(_CLEAR_DIFFERENCE)
    shared = [_shared(rise, _by_column(parts, encoder).relu() * differs) for rise, parts in grounds]
    return Raised(scores, torch.stack(shared).sum(dim=0), near)


def _by_gradients(network: Network, normal: Tensor, encoder: Encoder, odd: Tensor) -> Raised:
    units = normal.std(dim=0, correction=0).clamp_min(0.05)
    near = _nearest(odd / units, normal / units)
    lines = zip(normal[near].chunk(_PARTS_OF_A_BLOCK), odd.chunk(_PARTS_OF_A_BLOCK), strict=True)
    parts = torch.cat([integrated_gradients(network, start, end) for start, end in lines])
    return Raised(network.anomaly_score(odd), _by_column(parts, encoder), near)


@torch.enable_grad()
def integrated_gradients(network: Network, start: Tensor, end: Tensor) -> Tensor:
    """(end - start) times the mean gradient along the line between them, which sums to the change in score."""
    # Steps crowd toward the normal end, where a score that saturates does all its rising.
    edges = torch.linspace(0, 1, _STEPS + 1, device=start.device) ** 3
    path = (start + ((edges[1:] + edges[:-1]) / 2)[:, None, None] * (end - start)).requires_grad_()
    (gradients,) = torch.autograd.grad(network.anomaly_score(path.flatten(0, 1)).sum(), path)
    return (end - start) * (gradients * edges.diff()[:, None, None]).sum(dim=0)


def _nearest(rows: Tensor, normal: Tensor) -> Tensor:
    return torch.cdist(rows, normal, p=1).argmin(dim=1)


def _shared(rise: Tensor, weights: Tensor) -> Tensor:
    return rise[:, None] * weights / weights.sum(dim=1, keepdim=True).clamp_min(1e-30)


def _by_column(parts: Tensor, encoder: Encoder) -> Tensor:
    """Of the first features, or of all."""
    owners = torch.tensor(encoder.owners[: parts.shape[1]], dtype=torch.long).to(parts.device)
    return parts.new_zeros(len(encoder.columns), len(parts)).index_add(0, owners, parts.T.contiguous()).T
