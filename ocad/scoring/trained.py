"""The parts of a detector that scoring needs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ocad.encoding import Encoder
from ocad.errors import InputError
from ocad.features.context import clock_of
from ocad.features.stage import Reader, Stage
from ocad.networks.cells import CellNetwork
from ocad.scoring.attribution import Blame, blame
from ocad.scoring.calibration import Calibration
from ocad.scoring.cores import scoring_threads, side_by_side
from ocad.scoring.scorer import Scorer
from ocad.tables import Chunk, ReadOptions, Role


@dataclass(frozen=True, eq=False, repr=False)
class Trained:
    """`values` are (columns, rows) throughout, as `Encoder.read` returns them."""

    stage: Stage
    encoder: Encoder
    scorer: Scorer
    calibration: Calibration
    references: np.ndarray
    """The values of the normal training rows that explanations compare with."""

    @property
    def reader(self) -> Reader:
        return self.stage.reader(self.encoder)

    def like_training(self, options: ReadOptions) -> ReadOptions:
        return self.encoder.like_training(options, self.reader.layout)

    @property
    def time_column(self) -> str | None:
        """The first of those that most training rows filled."""
        times = [name for name, role in self.encoder.roles.items() if role is Role.TIME]
        return max(times, key=lambda name: self.encoder.remembered.shape.optional.get(name, 1), default=None)

    @property
    def time_zone(self) -> str | None:
        clock = clock_of(self.stage)
        return clock.zone if clock else None

    @property
    def expects_values(self) -> bool:
        """Whether a reason gives the value that would have fitted, and not that of a similar normal row."""
        return isinstance(self.scorer.network, CellNetwork)

    def score_values(self, values: np.ndarray) -> np.ndarray:
        return self.scorer(self.encoder.encode(values))

    def score_pieces(self, pieces: Iterable[np.ndarray]) -> np.ndarray:
        """On all cores. A baseline, which cannot be saved, has threads of its own and may not bear ours."""
        network, device = self.scorer.network, self.scorer.device
        size, threads = network.block_rows(device), scoring_threads(device) if network.can_be_saved else 0
        blocks = (values[:, start : start + size] for values in pieces for start in range(0, values.shape[1], size))
        return np.concatenate([np.empty(0), *side_by_side(self.score_values, blocks, threads)])

    def blame(self, values: np.ndarray) -> Blame:
        return blame(values, self.references, self.encoder, self.scorer)

    def with_threshold_from(self, normal: Iterable[Chunk]) -> Self:
        measured = [self.scorer.measure(self.encoder.encode(values)) for _, values in self.encoder.values(normal)]
        if not measured:
            raise InputError("There are no rows to calibrate on.")
        scorer, scores = self.scorer.calibrated(measured)
        return replace(self, scorer=scorer, calibration=Calibration(np.sort(scores), self.calibration.target_fpr))
