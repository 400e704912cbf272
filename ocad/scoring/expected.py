"""What a cell should hold, by a model of cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ocad.encoding import Column
from ocad.encoding.cells import CellEncoder
from ocad.networks.checker import Checker
from ocad.networks.votes import UNKNOWN
from ocad.scoring.trained import Trained

_PLACES = (1 - np.cos(np.linspace(0, np.pi, 96))) / 2  # quantiles, which crowd toward the tails
_FEATURES_AT_ONCE = 1 << 16
_CERTAIN = 1e4  # as a logit
_NARROW = 0.25  # of the normal rows. More of them lie among a row's likely numbers if the row tells little


class Expected(NamedTuple):
    values: np.ndarray
    """As `Encoder.read` gives them."""
    are_sure: np.ndarray
    """If not, a value is only the best guess."""


def expected(trained: Trained, rows: np.ndarray, index: int, texts: Sequence[str]) -> Expected:
    """In the column `index` of these (columns, rows) values, where they have these texts.

    It is what the other rows vote for, or else the value that the text misspells, or else the one that fits best.
    """
    encoder, values = trained.encoder, np.full(rows.shape[1], np.nan)
    if isinstance(encoder, CellEncoder):
        meant = encoder.spellers[index].meant(texts, encoder.other_rows_with(index, rows[index]))
        voted = _voted(trained, encoder, rows, index)
        values = np.where(np.isnan(voted) & (meant >= 0), meant, voted)
    are_sure = ~np.isnan(values)
    if len(left := np.flatnonzero(~are_sure)):
        values[left], are_sure[left] = _best_fitting(trained, rows[:, left], index)
    return Expected(values, are_sure)


@torch.inference_mode()
def _voted(trained: Trained, encoder: CellEncoder, rows: np.ndarray, index: int) -> np.ndarray:
    """NaN where the vote is open."""
    network = trained.scorer.network
    assert isinstance(network, Checker)
    ballot = network.ballot(*network.read(trained.scorer.placed(encoder.encode(rows).features)))
    codes = network.votes.winners(ballot)[:, encoder.cells.index(index)].cpu().numpy()
    if encoder.columns[index].is_scalar:
        return np.asarray(np.array([np.nan, *encoder.usages[index].numbers])[codes])
    return np.where(codes == UNKNOWN, np.nan, codes - 1)


def _best_fitting(trained: Trained, rows: np.ndarray, index: int) -> Expected:
    """Values from the normal rows are tried.

    Wrong cells were drawn from those too, so by Bayes' rule a value's chance in this row is its chance in any row, over
    the odds that it is wrong. The answer is the median number, or the likeliest category.
    """
    encoder, scorer, column = trained.encoder, trained.scorer, trained.encoder.columns[index]
    tried, shares = _candidates(column, trained.references[index])
    size, parts = max(_FEATURES_AT_ONCE // (len(tried) * encoder.width), 1), []
    for start in range(0, rows.shape[1], size):
        mended = np.repeat(rows[:, start : start + size], len(tried), axis=1)
        mended[index] = np.resize(tried, mended.shape[1])
        with torch.inference_mode():
            parts.append(scorer.network(scorer.placed(encoder.encode(mended).features))[:, encoder.cells.index(index)])
    is_held = torch.from_numpy(rows[index, :, None] == tried)  # and so it is not the answer
    logits = torch.cat(parts).cpu().view(-1, len(tried)).masked_fill(is_held, _CERTAIN)
    chances = (torch.from_numpy(shares).log() - logits).softmax(dim=1).numpy()
    if column.is_scalar:
        low, best, high = ((chances.cumsum(axis=1) >= part).argmax(axis=1) for part in (0.25, 0.5, 0.75))
        middles = shares.cumsum() - shares / 2
        are_sure = middles[high] - middles[low] < _NARROW
    else:
        best = chances.argmax(axis=1)
        are_sure = (chances.max(axis=1) > 0.5) & (tried[best] >= 0)
    has_any = np.isfinite(trained.references[index]).any()
    return Expected(tried[best], are_sure & has_any & (tried[best] != rows[index]))


def _candidates(column: Column, normal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ascending values, and the share of the normal ones that each stands for."""
    normal = np.sort(normal[np.isfinite(normal)])
    if not len(normal):
        return np.array([column.fill]), np.ones(1)
    if column.is_scalar and len(np.unique(normal)) > len(_PLACES):
        marks = np.unique(normal[np.round(_PLACES * (len(normal) - 1)).astype(int)])
        normal = marks[np.searchsorted((marks[1:] + marks[:-1]) / 2, normal)]
    tried, counts = np.unique(normal, return_counts=True)
    return tried, counts / counts.sum()
