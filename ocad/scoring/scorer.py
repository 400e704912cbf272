"""The one scoring path: the network's score, and the range guard on top of it.

The papers' theory holds on the unit box, and a network extrapolates at will beyond it. With the guard on, such a
network sees the row clipped to the box, log(1 + the L1 distance to the box) is added, and rows far out are lifted.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import torch

from ocad.encoding import Encoded
from ocad.networks import Network

BLOCK_ROWS = 1024
_SMALL_BLOCKS = (4, 8, 32, 128)
_PROBED_ROWS = 128
BEYOND = 2.0 - 1e-6
"""A row with a value this many ranges out counts as odder than 99% of the calibration rows."""
FAR = 500.0
"""From this distance on, a row counts as at least as odd as any calibration row, whatever the network says."""

SCORE_LIMIT = float(np.finfo(np.float32).max)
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
    ceiling: float = -SCORE_LIMIT
    """The highest score that a calibration row has, or would have if it were no further out than `FAR`."""
    floor: float | None = -SCORE_LIMIT
    """What a row that lies `BEYOND` is lifted to. Detectors from files before format 3 have none."""
    _rounds_alike: dict[tuple[int, int], bool] = field(default_factory=dict, init=False, repr=False, compare=False)
    """By the size of a small block and torch's threads, whether it gives the very scores of a full one."""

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
        rows = Measured(*(np.concatenate(part) for part in zip(*parts, strict=True)))
        unlifted, floor = rows.scores + np.log1p(np.minimum(rows.distance, FAR)), self.floor
        if floor is not None:
            is_usual = rows.is_beyond.mean() > _USUAL_SHARE
            floor = -SCORE_LIMIT if is_usual else float(np.quantile(unlifted, _FLOOR_QUANTILE, method="higher"))
        changed = replace(self, ceiling=max(self.ceiling, float(unlifted.max())), floor=floor)
        return changed, rows.scores + changed._guard(rows)

    def measure(self, encoded: Encoded) -> Measured:
        outside = encoded.outside if self.guard else np.zeros((1, len(encoded.features)))
        scores = self._network_scores(encoded.features)
        return Measured(scores, outside.sum(axis=0), outside.max(axis=0) >= BEYOND)

    def _guard(self, rows: Measured) -> np.ndarray:
        least = np.where(rows.is_beyond, -SCORE_LIMIT if self.floor is None else self.floor, -SCORE_LIMIT)
        least = np.where(rows.distance >= FAR, self.ceiling, least)
        return np.log1p(rows.distance) + np.maximum(least - rows.scores, 0)

    @torch.inference_mode()
    def _network_scores(self, features: torch.Tensor) -> np.ndarray:
        """Blocks are padded, since a matrix product may round differently for each shape."""
        scores = torch.empty(len(features), dtype=torch.float64)
        with torch.autocast(self.device.type, enabled=False):
            for start in range(0, len(features), BLOCK_ROWS):
                block = self.placed(self.inputs(features[start : start + BLOCK_ROWS]))
                rows = len(block)
                if rows < BLOCK_ROWS and self.network.needs_padding:
                    block = torch.nn.functional.pad(block, (0, 0, 0, self._padded_size(block) - rows))
                scores[start : start + rows] = self.network.anomaly_score(block)[:rows]
        return np.nan_to_num(scores.numpy(), nan=SCORE_LIMIT, posinf=SCORE_LIMIT, neginf=-SCORE_LIMIT)

    def _padded_size(self, block: torch.Tensor) -> int:
        """A small size is used only once it has been seen to round as the full one does, on this machine."""
        for size in (size for size in _SMALL_BLOCKS if len(block) <= size):
            key = size, torch.get_num_threads()
            if key not in self._rounds_alike:
                probe = torch.rand(BLOCK_ROWS, block.shape[1], generator=torch.Generator().manual_seed(0)).to(block)
                apart = torch.cat([self.network.anomaly_score(rows) for rows in probe[:_PROBED_ROWS].split(size)])
                self._rounds_alike[key] = torch.equal(apart, self.network.anomaly_score(probe)[:_PROBED_ROWS])
            if self._rounds_alike[key]:
                return size
        return BLOCK_ROWS

    def __reduce__(self) -> tuple[type[Self], tuple[Network, bool, float, float | None]]:
        """Another machine must try its own rounding."""
        return type(self), (self.network, self.guard, self.ceiling, self.floor)
