"""The one scoring path: the network's score, and the range guard on top of it.

The papers' theory holds on the unit box, and a network extrapolates at will beyond it. With the guard on, such a
network sees the row clipped to the box, log(1 + the L1 distance to the box) is added, and rows far out are lifted.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch

from ocad.encoding import Encoded
from ocad.networks import Network

BLOCK_ROWS = 1024
BEYOND = 2.0 - 1e-6
"""A row with a value this many ranges out counts as odder than 99% of the calibration rows."""
FAR = 500.0
"""From this distance on, a row counts as at least as odd as any calibration row, whatever the network says."""

_LIMIT = float(np.finfo(np.float32).max)
_FLOOR_QUANTILE = 0.99
_USUAL_SHARE = 0.05  # of calibration rows. If more lie beyond, that is where normal rows now are


class Measured(NamedTuple):
    scores: np.ndarray
    """The network's."""
    distance: np.ndarray
    """To the box, as the guard counts it."""
    is_beyond: np.ndarray


@dataclass(frozen=True)
class Scorer:
    network: Network
    guard: bool
    ceiling: float = -_LIMIT
    """The highest score that a calibration row has, or would have if it were no further out than `FAR`."""
    floor: float | None = -_LIMIT
    """What a row that lies `BEYOND` is lifted to. Detectors from files before format 3 have none."""

    @property
    def device(self) -> torch.device:
        return self.placed(torch.empty(0)).device

    def placed(self, features: torch.Tensor) -> torch.Tensor:
        """On the device of the network's weights, and in their precision."""
        weight = next(self.network.parameters(), None)
        return features if weight is None else features.to(weight)

    def inputs(self, features: torch.Tensor) -> torch.Tensor:
        return features.clamp(0, 1) if self.guard and self.network.needs_clipping else features

    def parts(self, encoded: Encoded) -> tuple[np.ndarray, np.ndarray]:
        """The network's and the guard's part of each score."""
        measured = self.measure(encoded)
        return measured.scores, self._guard(measured)

    def __call__(self, encoded: Encoded) -> np.ndarray:
        scores, guard = self.parts(encoded)
        return scores + guard

    def calibrated(self, parts: list[Measured]) -> tuple[Self, np.ndarray]:
        """Set the floor and raise the ceiling by these normal rows, and score them."""
        rows = Measured(*(np.concatenate(field) for field in zip(*parts, strict=True)))
        unlifted, floor = rows.scores + np.log1p(np.minimum(rows.distance, FAR)), self.floor
        if floor is not None:
            is_usual = rows.is_beyond.mean() > _USUAL_SHARE
            floor = -_LIMIT if is_usual else float(np.quantile(unlifted, _FLOOR_QUANTILE, method="higher"))
        changed = replace(self, ceiling=max(self.ceiling, float(unlifted.max())), floor=floor)
        return changed, rows.scores + changed._guard(rows)

    def measure(self, encoded: Encoded) -> Measured:
        outside = encoded.outside if self.guard else np.zeros((1, len(encoded.features)))
        scores = self._network_scores(self.inputs(encoded.features))
        return Measured(scores, outside.sum(axis=0), outside.max(axis=0) >= BEYOND)

    def _guard(self, rows: Measured) -> np.ndarray:
        least = np.where(rows.is_beyond, -_LIMIT if self.floor is None else self.floor, -_LIMIT)
        least = np.where(rows.distance >= FAR, self.ceiling, least)
        return np.log1p(rows.distance) + np.maximum(least - rows.scores, 0)

    @torch.inference_mode()
    def _network_scores(self, features: torch.Tensor) -> np.ndarray:
        """Blocks are padded to one size, since a matrix product rounds differently for each shape."""
        scores = torch.empty(len(features), dtype=torch.float64)
        with torch.autocast(self.device.type, enabled=False):
            for start in range(0, len(features), BLOCK_ROWS):
                block = self.placed(features[start : start + BLOCK_ROWS])
                rows = len(block)
                if rows < BLOCK_ROWS and self.network.needs_padding:
                    block = torch.nn.functional.pad(block, (0, 0, 0, BLOCK_ROWS - rows))
                scores[start : start + rows] = self.network.anomaly_score(block)[:rows]
        return np.nan_to_num(scores.numpy(), nan=_LIMIT, posinf=_LIMIT, neginf=-_LIMIT)
