"""Any detector with a fit and a score, on the same rows, calibration and scoring path as the networks."""

import logging
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from ocad.data.base.module import DataModule
from ocad.data.base.prepared import encode_rows
from ocad.errors import InputError
from ocad.models.base import Model
from ocad.networks.base import Network
from ocad.networks.layers import Standardise
from ocad.seeding import Purpose, derive_seed
from ocad.settings import Count, checked

_CELLS_AT_ONCE = 1 << 24
_CHECKED_ROWS = 256

Score = Callable[[np.ndarray], np.ndarray]

log = logging.getLogger(__name__)


class Wrapped(Network):
    """A fitted baseline. It has no kind, so it cannot be saved: scikit-learn and its like store only pickles."""

    is_differentiable = False
    needs_padding = False
    decides_at_zero = False

    def __init__(self, standardise: Standardise, score: Score) -> None:
        super().__init__()
        self.standardise, self.score = standardise, score

    def block_rows(self, device: torch.device) -> int:
        """Some, such as ECOD, rank a row among those that come with it, and are meant to get all at once."""
        return max(1, _CELLS_AT_ONCE // len(self.standardise.mean))

    def anomaly_score(self, features: Tensor) -> Tensor:
        return torch.from_numpy(self.score(self.standardise(features).numpy()))


def depends_on_batch(score: Score, rows: np.ndarray, alone: np.ndarray) -> bool:
    """Whether the scores that these rows got `alone` change once rows from all around them come too."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    around = low + (high - low) * np.random.default_rng(0).uniform(-1, 2, rows.shape).astype(rows.dtype)
    in_company = score(np.vstack([around, rows]))[len(rows) :]
    return not np.allclose(alone, in_company, rtol=1e-4, atol=1e-3 * np.ptp(alone))


def rank_among(calibration: np.ndarray, score: Score, rows: np.ndarray) -> np.ndarray:
    """The share of the calibration rows that score lower in the same batch, going on in a line between and beyond them.

    Whatever a batch does to its scores, it does to the calibration rows' as to any normal row's. So a rank means the
    same in every batch, where a score does not. Within a batch, the order is that of the scores.
    """
    order = np.random.default_rng(0).permutation(len(calibration) + len(rows))  # for some, a row's place matters
    scores = np.empty(len(order))
    scores[order] = score(np.vstack([calibration, rows])[order])
    of_normal, of_rows = np.split(scores, [len(calibration)])
    levels, lower = np.unique(np.sort(of_normal), return_index=True)
    beyond = (of_rows - of_rows.clip(levels[0], levels[-1])) / (np.ptp(levels) or 1)
    return np.asarray(np.interp(of_rows, levels, lower / len(of_normal)) + beyond)


class Baseline(Model):
    """A model without a training loop. A subclass gives `score`, and `fit` or `fit_labelled`.

    Args:
        fit_on: `all` mixes the seen anomalies in without their labels, as Lau et al. do. Where none are named as
            seen, it takes every labelled anomaly of the training rows.
        standardise: Whether each feature gets a mean of 0 and a deviation of 1. Otherwise it spans 0 to 1.
        max_rows: The most rows to fit on, of which a random sample is taken.
    """

    recipe: ClassVar[Mapping[str, Any]] = {"data.anomaly_ratio": 0.0}
    needs_validation = False
    seed = 0
    """Follows from the run's seed, for a `random_state`."""
    normal_count = real_count = 0
    """Of the normal rows and the real anomalies that it is fitted on."""

    @checked
    def __init__(
        self,
        *,
        fit_on: Literal["normal", "all"] = "normal",
        standardise: bool = False,
        max_rows: Count | None = None,
        guard: bool = False,
    ) -> None:
        self.fit_on, self.standardise, self.max_rows, self.guard = fit_on, standardise, max_rows, guard
        self.uses_labels = type(self).fit_labelled is not Baseline.fit_labelled

    # What a method gives

    def fit(self, rows: np.ndarray) -> None:
        """Learn from a matrix of (rows, features)."""
        raise NotImplementedError

    def score(self, rows: np.ndarray) -> np.ndarray:
        """One number for each row, higher for an anomaly."""
        raise NotImplementedError

    def fit_labelled(self, rows: np.ndarray, is_anomaly: np.ndarray) -> None:
        """In place of `fit`, for a method that learns from labelled anomalies too."""
        self.fit(rows)

    def anomalies(self, data: DataModule) -> tuple[Tensor, int]:
        """The real anomalies to fit on, and how many synthetic ones."""
        seen, unseen = data.fitting[1], data.prepared_set.anomalies.unseen
        if self.fit_on == "normal" and not self.uses_labels:
            return seen[:0], 0
        if not len(seen):
            self.trains_on_all_anomalies = True
            return encode_rows(data.encoder, unseen.rows), 0
        if self.uses_labels:  # it has no early stopping to keep some for
            return torch.cat([seen, data.prepared_set.validation[1]]), 0
        return seen, 0

    # What it gets

    def prepare(self, data: DataModule) -> None:
        normal, (real, synthetic) = data.fitting[0], self.anomalies(data)
        if (data.prepared_set.known or data.known) and len(data.fitting[1]) and not len(real):
            log.warning("%s learns from normal rows alone, so the known anomalies are not used.", self.title)
        total = len(normal) + len(real) + synthetic
        if self.max_rows and total > self.max_rows:
            normal, real, synthetic = _subsample(normal, real, synthetic, self.max_rows)
            self.remarks = [f"{self.title} was fitted on a subsample of {self.max_rows:,} of {total:,} rows."]
        self.normal_count, self.real_count = len(normal), len(real)
        generator = torch.Generator().manual_seed(derive_seed(data.seed, Purpose.SYNTHETIC))
        rows = torch.cat([normal, real, data.draw(synthetic, generator)])
        standardise = Standardise(rows.shape[1])
        if self.standardise:
            standardise.fit(rows[: len(normal) + len(real)])
        self.seed = derive_seed(data.seed, Purpose.WEIGHTS)
        with seeded_globally(self.seed):
            self.fit_labelled(standardise(rows).numpy(), np.arange(len(rows)) >= len(normal))
        self.network = Wrapped(standardise, self._fair_score(data, standardise, normal[:_CHECKED_ROWS]))

    def _fair_score(self, data: DataModule, standardise: Standardise, fitted: Tensor) -> Score:
        """One on which a threshold holds for any batch. The published protocol sets none, and takes the score as is."""
        score, probe = copy(self)._checked_score, standardise(fitted).numpy()  # a later fit must not change it
        alone = score(probe)
        if np.isnan(alone).any():
            raise InputError(f"{self.title} scores some of its own training rows as NaN. Try other settings for it.")
        if data.protocol == "published" or not depends_on_batch(score, probe, alone):
            return score
        self.remarks = [
            *self.remarks,
            f"{self.title}'s score of a row depends on the rows that come with it. To keep the false-alarm rate, the "
            "calibration rows come with each batch, and a row's score is its rank among them.",
        ]
        calibration = standardise(encode_rows(data.encoder, data.normal.calibration)).numpy()
        return partial(rank_among, calibration, score)

    def _checked_score(self, rows: np.ndarray) -> np.ndarray:
        with seeded_globally(self.seed):  # some draw numbers to score
            scores = np.array(self.score(rows), float)
        if scores.size != len(rows):
            raise InputError(f"A baseline's score gave the shape {scores.shape} for {len(rows)} rows.")
        return scores.ravel()

    @property
    def title(self) -> str:
        return type(self).__name__


def _subsample(normal: Tensor, real: Tensor, synthetic: int, most: int) -> tuple[Tensor, Tensor, int]:
    """Each kind in proportion, but real anomalies are too precious to be cut below a tenth of the rows."""
    share = most / (len(normal) + len(real) + synthetic)
    kept = min(len(real), max(round(share * len(real)), most // 10, 1))
    synthetic = max(1, round(share * synthetic)) if synthetic else 0
    normal = normal[torch.randperm(len(normal))[: max(1, most - kept - synthetic)]]
    return normal, real[torch.randperm(len(real))[:kept]], synthetic


@contextmanager
def seeded_globally(seed: int) -> Iterator[None]:
    """For libraries that draw from NumPy's, Python's or torch's global generator. The caller gets its state back."""
    numpys, pythons = np.random.get_state(), random.getstate()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        np.random.set_state(numpys)  # noqa: NPY002
        random.setstate(pythons)
