"""The one scoring path: the network's score, and the range guard on top of it.

The papers' theory holds on the unit box, and a network extrapolates at will beyond it. With the guard on, the network
sees the row clipped to the box, and log(1 + the L1 distance to the box) is added.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from ocad.encoding import Encoded
from ocad.networks import Network

BLOCK_ROWS = 1024
FAR = 500.0
"""From this distance on, a row counts as at least as odd as any calibration row, whatever the network says."""

_LIMIT = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Scorer:
    network: Network
    guard: bool
    ceiling: float = -_LIMIT
    """The highest score that a calibration row has, or would have if it were no further out than `FAR`."""

    @property
    def device(self) -> torch.device:
        return self.placed(torch.empty(0)).device

    def placed(self, features: torch.Tensor) -> torch.Tensor:
        """On the device of the network's weights, and in their precision."""
        weight = next(self.network.parameters(), None)
        return features if weight is None else features.to(weight)

    def inputs(self, encoded: Encoded) -> torch.Tensor:
        return encoded.features.clamp(0, 1) if self.guard else encoded.features

    def parts(self, encoded: Encoded) -> tuple[np.ndarray, np.ndarray]:
        """The network's and the guard's part of each score."""
        scores, distance = self.measure(encoded)
        return scores, self._guard(scores, distance)

    def __call__(self, encoded: Encoded) -> np.ndarray:
        scores, guard = self.parts(encoded)
        return scores + guard

    def calibrated(self, rows: list[tuple[np.ndarray, np.ndarray]]) -> tuple[Self, np.ndarray]:
        """Raise the ceiling above these rows, given as `measure` returns them, and score them."""
        scores, distance = (np.concatenate(part) for part in zip(*rows, strict=True))
        ceiling = max(self.ceiling, float((scores + np.log1p(np.minimum(distance, FAR))).max()))
        raised = replace(self, ceiling=ceiling)
        return raised, scores + raised._guard(scores, distance)

    def measure(self, encoded: Encoded) -> tuple[np.ndarray, np.ndarray]:
        """Each row's network score, and the distance to the box that the guard counts."""
        distance = encoded.outside.sum(axis=0) if self.guard else np.zeros(len(encoded.features))
        return self._network_scores(self.inputs(encoded)), distance

    def _guard(self, scores: np.ndarray, distance: np.ndarray) -> np.ndarray:
        return np.log1p(distance) + np.where(distance >= FAR, np.maximum(self.ceiling - scores, 0), 0)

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
