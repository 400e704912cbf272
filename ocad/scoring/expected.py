"""What a cell should hold, by a model of cells."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocad.encoding import Column
from ocad.encoding.cells import CellEncoder
from ocad.networks.base import BLOCK_ROWS
from ocad.networks.cells import NEVER_WRONG
from ocad.networks.checker import Checker
from ocad.networks.votes import UNKNOWN
from ocad.networks.what_if import has_hidden_layer
from ocad.scoring.precision import full_precision
from ocad.scoring.trained import Trained

_PLACES = (1 - np.cos(np.linspace(0, np.pi, 96))) / 2  # quantiles, which crowd toward the tails
_KNOTS = 24  # of a number's candidates are forecast. Between them its logit is taken to be linear
_FEATURES_AT_ONCE = 1 << 18
_CERTAIN = 1e4  # as a logit
_NARROW = 0.25  # of the normal rows. More of them lie among a row's likely numbers if the row tells little


class Expected(NamedTuple):
    values: np.ndarray
    """As `Encoder.read` gives them."""
    are_sure: np.ndarray
    """If not, a value is only the best guess."""


class Candidates(NamedTuple):
    values: np.ndarray
    """Ascending."""
    shares: np.ndarray
    """Of the normal values, for which each stands."""


@torch.inference_mode()
@full_precision()
def expected(
    trained: Trained, values: np.ndarray, rows: np.ndarray, indices: np.ndarray, texts: Sequence[str], *, is_quick: bool
) -> Expected:
    """For some cells of these (columns, rows) values, given by their rows, their columns and how they are written.

    It is what the other rows vote for, or else the value that the text misspells, or else the one that fits best.
    If it `is_quick`, one forecaster alone says how well a number fits. It guesses about as well as the whole network
    at a hundredth of the cost, but knows less well when to be sure.
    """
    if not len(rows):
        return Expected(np.empty(0), np.empty(0, bool))
    needed, rows = np.unique(rows, return_inverse=True)
    encoder, held = trained.encoder, values[indices, needed[rows]]
    features = trained.scorer.placed(encoder.encode(values[:, needed]).features)
    found = np.full(len(rows), np.nan)
    if isinstance(encoder, CellEncoder):
        winners = _winners(trained, features)[rows, np.argsort(encoder.cells)[indices]]
        for index, these in _by_column(indices):
            found[these] = _told(encoder, index, winners[these], held[these], [texts[at] for at in these])
    are_sure = ~np.isnan(found)
    left = np.flatnonzero(~are_sure)
    found[left], are_sure[left] = _best_fitting(trained, features, rows[left], indices[left], held[left], is_quick)
    return Expected(found, are_sure)


def _by_column(indices: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    return ((int(index), np.flatnonzero(indices == index)) for index in np.unique(indices))


def _winners(trained: Trained, features: Tensor) -> np.ndarray:
    network = trained.scorer.network
    assert isinstance(network, Checker)
    ballots = (network.ballot(*network.read(block)) for block in features.split(BLOCK_ROWS))
    return torch.cat([network.votes.winners(ballot) for ballot in ballots]).cpu().numpy()


def _told(encoder: CellEncoder, index: int, winners: np.ndarray, held: np.ndarray, texts: list[str]) -> np.ndarray:
    """By the vote or the spelling. NaN where neither tells."""
    if encoder.columns[index].is_scalar:
        return np.asarray(np.array([np.nan, *encoder.usages[index].numbers])[winners])
    meant = encoder.spellers[index].meant(texts, encoder.other_rows_with(index, held))
    return np.where(winners != UNKNOWN, winners - 1, np.where(meant >= 0, meant, np.nan))


def _best_fitting(
    trained: Trained, features: Tensor, rows: np.ndarray, indices: np.ndarray, held: np.ndarray, is_quick: bool
) -> Expected:
    """Values from the normal rows are tried."""
    encoder, network = trained.encoder, trained.scorer.network
    candidates = {index: _candidates(encoder.columns[index], trained.references[index]) for index in np.unique(indices)}
    can_forecast = is_quick and isinstance(network, Checker) and has_hidden_layer(network.forecasters)
    is_forecast, at_knots = np.isin(indices, encoder.scalars) & can_forecast, np.empty((len(rows), _KNOTS))
    if is_forecast.any():
        at_knots[is_forecast] = _forecast(trained, features, rows[is_forecast], indices[is_forecast], candidates)
    found, are_sure = np.empty(len(rows)), np.empty(len(rows), bool)
    for index, these in _by_column(indices):
        tried = candidates[index].values
        if is_forecast[these[0]]:
            logits = _between_knots(at_knots[these], len(tried))
        else:
            logits = _judged(trained, features[rows[these]], index, tried)
        found[these], are_sure[these] = _likeliest(encoder.columns[index], candidates[index], logits, held[these])
        are_sure[these] &= np.isfinite(trained.references[index]).any()
    return Expected(found, are_sure)


def _forecast(
    trained: Trained, features: Tensor, rows: np.ndarray, indices: np.ndarray, candidates: dict[int, Candidates]
) -> np.ndarray:
    """(cells, knots): the logits of numbers, by one forecaster."""
    encoder, network = trained.encoder, trained.scorer.network
    assert isinstance(network, Checker)
    tried = np.repeat(trained.references[:, :1], _KNOTS, axis=1)
    for index, (values, _) in candidates.items():
        tried[index] = values[_knots(len(values))]
    places, cells = (
        torch.from_numpy(each).to(features.device) for each in (rows, np.searchsorted(encoder.scalars, indices))
    )
    examples = trained.scorer.placed(encoder.encode(tried).features)
    return network.forecasts_if(features, places, cells, examples).cpu().numpy()


def _knots(candidates: int) -> np.ndarray:
    return np.linspace(0, candidates - 1, _KNOTS).round().astype(int)


def _between_knots(logits: np.ndarray, candidates: int) -> np.ndarray:
    places = np.interp(np.arange(candidates), _knots(candidates), np.arange(_KNOTS))
    below, above = np.floor(places).astype(int), np.ceil(places).astype(int)
    return np.asarray(logits[:, below] + (places - below) * (logits[:, above] - logits[:, below]))


def _judged(trained: Trained, features: Tensor, index: int, tried: np.ndarray) -> np.ndarray:
    """(rows, tried): this column's logits, by scoring each row with each value."""
    encoder, scorer = trained.encoder, trained.scorer
    examples = np.repeat(trained.references[:, :1], len(tried), axis=1)
    examples[index] = tried
    encoded, cell = scorer.placed(encoder.encode(examples).features), encoder.cells.index(index)
    is_own = torch.tensor([owner == index for owner in encoder.owners]).to(features.device)
    blocks = features.split(max(_FEATURES_AT_ONCE // encoded.numel(), 1))
    logits = [scorer.network(torch.where(is_own, encoded, block[:, None]).flatten(0, 1))[:, cell] for block in blocks]
    return torch.cat(logits).cpu().view(-1, len(tried)).numpy()


def _likeliest(column: Column, candidates: Candidates, logits: np.ndarray, held: np.ndarray) -> Expected:
    """The median number, or the likeliest category. Neither what the cell holds nor a gap is the answer.

    Wrong cells were drawn from the normal values too, so by Bayes' rule a value's chance in this row is its chance in
    any row, over the odds that it is wrong.
    """
    tried, shares = candidates
    is_excluded = (held[:, None] == tried) | (logits == NEVER_WRONG)
    chances = torch.from_numpy(np.log(shares) - np.where(is_excluded, _CERTAIN, logits)).softmax(dim=1).numpy()
    if column.is_scalar:
        totals, middles = chances.cumsum(axis=1), shares.cumsum() - shares / 2
        low, best, high = ((totals >= part).argmax(axis=1) for part in (0.25, 0.5, 0.75))
        are_sure = middles[high] - middles[low] < _NARROW
    else:
        best = chances.argmax(axis=1)
        may_be_gap = (logits == NEVER_WRONG).any(axis=1)
        are_sure = (chances.max(axis=1) > 0.5) & (tried[best] >= 0) & ~may_be_gap
    return Expected(tried[best], are_sure & ~is_excluded.all(axis=1))


def _candidates(column: Column, normal: np.ndarray) -> Candidates:
    normal = np.sort(normal[np.isfinite(normal)])
    if not len(normal):
        return Candidates(np.array([column.fill]), np.ones(1))
    if column.is_scalar and len(np.unique(normal)) > len(_PLACES):
        marks = np.unique(normal[np.round(_PLACES * (len(normal) - 1)).astype(int)])
        normal = marks[np.searchsorted((marks[1:] + marks[:-1]) / 2, normal)]
    tried, counts = np.unique(normal, return_counts=True)
    return Candidates(tried, counts / counts.sum())
