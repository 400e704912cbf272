"""Any detector with a fit and a score, on the same rows, calibration and scoring path as the networks."""

import logging
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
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

log = logging.getLogger(__name__)


class Wrapped(Network):
    """A fitted baseline. It has no kind, so it cannot be saved: scikit-learn and its like store only pickles."""

    is_differentiable = False
    needs_padding = False
    decides_at_zero = False

    def __init__(self, standardise: Standardise, score: Callable[[np.ndarray], Any]) -> None:
        super().__init__()
        self.standardise, self.score = standardise, score

    def block_rows(self, device: torch.device) -> int:
        """Some, such as ECOD, rank a row among those that come with it, and are meant to get all at once."""
        return max(1, _CELLS_AT_ONCE // len(self.standardise.mean))

    def anomaly_score(self, features: Tensor) -> Tensor:
        scores = np.array(self.score(self.standardise(features).numpy()), float)
        if scores.size != len(features):
            raise InputError(f"A baseline's score gave the shape {scores.shape} for {len(features)} rows.")
        return torch.from_numpy(scores.ravel())


class Baseline(Model):
    """A model without a training loop. A subclass gives `fit` and `score`.

    Args:
        fit_on: `all` mixes the seen anomalies in without their labels, as Lau et al. do. Where none are named as
            seen, it takes every labelled anomaly of the training rows.
        standardise: Whether each feature gets a mean of 0 and a deviation of 1. Otherwise it spans 0 to 1.
        max_rows: The most rows to fit on, of which a random sample is taken.
    """

    recipe: ClassVar[Mapping[str, Any]] = {"data.anomaly_ratio": 0.0}
    seed = 0
    """Follows from the run's seed, for a `random_state`."""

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

    # What a method gives

    def fit(self, rows: np.ndarray) -> None:
        """Learn from a matrix of (rows, features)."""
        raise NotImplementedError

    def score(self, rows: np.ndarray) -> np.ndarray:
        """One number for each row, higher for an anomaly."""
        raise NotImplementedError

    def fit_labelled(self, rows: np.ndarray, is_anomaly: np.ndarray) -> None:
        self.fit(rows)

    def anomalies(self, data: DataModule) -> tuple[Tensor, int]:
        """The real anomalies to fit on, and how many synthetic ones."""
        if self.fit_on == "normal":
            return torch.empty(0, data.encoder.width), 0
        if data.seen:
            return data.fitting[1], 0
        self.trains_on_all_anomalies = True
        return encode_rows(data.encoder, data.train.rows[data.train.is_anomaly]), 0

    # What it gets

    def prepare(self, data: DataModule) -> None:
        normal, (real, synthetic) = data.fitting[0], self.anomalies(data)
        if data.prepared_set.known and not len(real):
            log.warning("%s learns from normal rows alone, so the known anomalies are not used.", self.title)
        total = len(normal) + len(real) + synthetic
        if self.max_rows and total > self.max_rows:
            share = self.max_rows / total
            normal = normal[torch.randperm(len(normal))[: max(1, round(share * len(normal)))]]
            real = real[torch.randperm(len(real))[: max(1, round(share * len(real)))]]
            synthetic = max(1, round(share * synthetic)) if synthetic else 0
            self.remarks = [f"{self.title} was fitted on a subsample of {self.max_rows:,} of {total:,} rows."]
        generator = torch.Generator().manual_seed(derive_seed(data.seed, Purpose.SYNTHETIC))
        rows = torch.cat([normal, real, data.draw(synthetic, generator)])
        standardise = Standardise(rows.shape[1])
        if self.standardise:
            standardise.fit(rows[: len(normal) + len(real)])
        self.seed = derive_seed(data.seed, Purpose.WEIGHTS)
        with seeded_globally(self.seed):
            self.fit_labelled(standardise(rows).numpy(), np.arange(len(rows)) >= len(normal))
        self.network = Wrapped(standardise, copy(self).score)  # a later fit must not change this detector
        if self.network.anomaly_score(normal[:_CHECKED_ROWS]).isnan().any():
            raise InputError(f"{self.title} scores some of its own training rows as NaN. Try other settings for it.")

    @property
    def title(self) -> str:
        return type(self).__name__


@contextmanager
def seeded_globally(seed: int) -> Iterator[None]:
    """For libraries that draw from NumPy's or Python's global generator. The caller gets its own state back."""
    numpys, pythons = np.random.get_state(), random.getstate()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpys)  # noqa: NPY002
        random.setstate(pythons)
