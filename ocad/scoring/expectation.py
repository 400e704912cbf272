"""The value that would have fitted a cell, in the eyes of a cell classifier."""

import numpy as np
import torch

from ocad.encoding import Column, Encoder
from ocad.scoring.scorer import Scorer

_PLACES = (1 - np.cos(np.linspace(0, np.pi, 96))) / 2  # quantiles, which crowd toward the tails
_FEATURES_AT_ONCE = 1 << 18
_CERTAIN = 1e4  # as a logit


def expected(values: np.ndarray, index: int, references: np.ndarray, encoder: Encoder, scorer: Scorer) -> np.ndarray:
    """For each of the rows `values`, what it should hold in the column `index`.

    Values from the normal rows are tried there. Wrong cells were drawn from those too, so by Bayes' rule a value's
    chance in this row is its chance in any row, over the odds that it is wrong. The answer is the median number, or the
    likeliest category.
    """
    column = encoder.columns[index]
    tried, shares = _candidates(column, references[index])
    size, answers = max(_FEATURES_AT_ONCE // (len(tried) * encoder.width), 1), []
    for start in range(0, values.shape[1], size):
        rows = np.repeat(values[:, start : start + size], len(tried), axis=1)
        rows[index] = np.resize(tried, rows.shape[1])
        with torch.inference_mode():
            logits = scorer.network(scorer.placed(encoder.encode(rows).features))[:, encoder.cells.index(index)]
        is_held = torch.from_numpy(values[index, start : start + size, None] == tried)  # and so it is not the answer
        logits = logits.cpu().view(-1, len(tried)).masked_fill(is_held, _CERTAIN)
        chances = (torch.from_numpy(shares).log() - logits).softmax(dim=1).numpy()
        best = chances.cumsum(axis=1) >= 0.5 if column.is_scalar else chances
        answers.append(tried[best.argmax(axis=1)])
    return np.concatenate(answers)


def _candidates(column: Column, normal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ascending values, and how many of the normal ones each stands for."""
    normal = np.sort(normal[np.isfinite(normal)])
    if not len(normal):
        return np.array([column.fill]), np.ones(1)
    if column.is_scalar and len(np.unique(normal)) > len(_PLACES):
        marks = np.unique(normal[np.round(_PLACES * (len(normal) - 1)).astype(int)])
        normal = marks[np.searchsorted((marks[1:] + marks[:-1]) / 2, normal)]
    tried, counts = np.unique(normal, return_counts=True)
    return tried, counts.astype(float)
