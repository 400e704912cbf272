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
from ocad.networks.base import BLOCK_ROWS
from ocad.scoring.precision import full_precision

_SMALL_BLOCKS = (32, 4, 8, 128)
"""By preference. 32 rows fill whole vectors. Fewer may now and then round otherwise, too seldom for a probe to see."""
_PROBED_ROWS = 128
OUTSIDE = 1.0 - 1e-6
"""A row with a value this many ranges out counts as odder than 75% of the calibration rows."""
BEYOND = 2.0 - 1e-6
"""A row with a value this many ranges out counts as odder than 99% of the calibration rows."""
FAR = 500.0
"""From this distance on, a row counts as at least as odd as any calibration row, whatever the network says."""

SCORE_LIMIT = float(np.finfo(np.float32).max)


class Measured(NamedTuple):
    scores: np.ndarray
    """The network's."""
    distance: np.ndarray
    """To the box, as the guard counts it."""
    furthest: np.ndarray
    """The largest distance of one value."""


@dataclass(frozen=True)
class Scorer:
    network: Network
    guard: bool
    ceiling: float = -SCORE_LIMIT
    """The highest score that a calibration row has, or would have if it were no further out than `FAR`."""
    floor: float = -SCORE_LIMIT
    """What a row that lies `BEYOND` is lifted to."""
    low_floor: float = -SCORE_LIMIT
    """The same for a row that lies `OUTSIDE`. Calibrating again leaves it."""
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

    def guards_part(self, encoded: Encoded, scores: torch.Tensor) -> np.ndarray:
        """For rows whose network's part is known."""
        return self._guard(self._measured(encoded, _finite(scores)))

    def __call__(self, encoded: Encoded) -> np.ndarray:
        scores, guard = self.parts(encoded)
        return scores + guard

    def calibrated(self, parts: list[Measured]) -> tuple[Self, np.ndarray]:
        """Set the floor and raise the ceiling by these normal rows, and score them."""
        rows = Measured(*(np.concatenate(part) for part in zip(*parts, strict=True)))
        unlifted = rows.scores + np.log1p(np.minimum(rows.distance, FAR))
        floor = _floor(unlifted, 0.99, rows.furthest >= BEYOND, usual_share=0.05)
        changed = replace(self, ceiling=max(self.ceiling, float(unlifted.max())), floor=floor)
        if self.ceiling == -SCORE_LIMIT:  # the first time
            changed = replace(changed, low_floor=_floor(unlifted, 0.75, rows.furthest >= OUTSIDE, usual_share=0.25))
        return changed, rows.scores + changed._guard(rows)

    def raised_to(self, scores: np.ndarray) -> Self:
        """For calibration scores that have been raised, so that far rows still lie above them."""
        floor = self.floor if self.floor == -SCORE_LIMIT else float(np.quantile(scores, 0.99, method="higher"))
        return replace(self, ceiling=max(self.ceiling, float(scores.max())), floor=floor)

    def measure(self, encoded: Encoded) -> Measured:
        return self._measured(encoded, self._network_scores(encoded.features))

    def _measured(self, encoded: Encoded, scores: np.ndarray) -> Measured:
        outside = encoded.outside if self.guard else np.zeros((1, len(encoded.features)))
        return Measured(scores, outside.sum(axis=0), outside.max(axis=0))

    @property
    def floors(self) -> dict[float, float]:
        """The least score of a row, by how far out its furthest value lies."""
        return {OUTSIDE: self.low_floor, BEYOND: self.floor}

    def _guard(self, rows: Measured) -> np.ndarray:
        least = np.full(len(rows.scores), -SCORE_LIMIT)
        for distance, floor in self.floors.items():
            least = np.where(rows.furthest >= distance, np.maximum(least, floor), least)
        least = np.where(rows.distance >= FAR, self.ceiling, least)
        return np.log1p(rows.distance) + np.maximum(least - rows.scores, 0)

    @torch.inference_mode()
    @full_precision()
    def _network_scores(self, features: torch.Tensor) -> np.ndarray:
        """On a CPU, blocks are padded, since a matrix product may round differently for each shape."""
        device, scores = self.device, []
        size, is_padded = self.network.block_rows(device), self.network.needs_padding and device.type == "cpu"
        with torch.autocast(device.type, enabled=False):
            for start in range(0, len(features), size):
                block = self.inputs(self.placed(features[start : start + size]))
                rows = len(block)
                if is_padded and rows < BLOCK_ROWS:
                    block = torch.nn.functional.pad(block, (0, 0, 0, self._padded_size(block) - rows))
                scores.append(self.network.anomaly_score(block)[:rows])
        return _finite(torch.cat(scores)) if scores else np.empty(0)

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

    def __reduce__(self) -> tuple[type[Self], tuple[Network, bool, float, float, float]]:
        """Another machine must try its own rounding."""
        return type(self), (self.network, self.guard, self.ceiling, self.floor, self.low_floor)


def _finite(scores: torch.Tensor) -> np.ndarray:
    return np.nan_to_num(scores.cpu().double().numpy(), nan=SCORE_LIMIT, posinf=SCORE_LIMIT, neginf=-SCORE_LIMIT)


def _floor(scores: np.ndarray, quantile: float, is_out: np.ndarray, usual_share: float) -> float:
    """None applies if many calibration rows lie that far out, since that is where normal rows now are."""
    return -SCORE_LIMIT if is_out.mean() > usual_share else float(np.quantile(scores, quantile, method="higher"))
