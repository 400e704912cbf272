"""The encoder, the network, the guard and the calibration as one module, for torch's exporter to trace.

It must do what `Encoder.encode`, `Scorer` and `Calibration` do. Every export is checked against those.
"""

import torch
from torch import Tensor, nn

from ocad.detector import Detector
from ocad.encoding import UNSEEN, Column
from ocad.encoding.encoder import DISTANCE_LIMIT, FEATURE_LIMIT, LOG_STEPS
from ocad.export.operations import Portable, searchsorted
from ocad.scoring.scorer import FAR, SCORE_LIMIT


def _doubles(values: object) -> Tensor:
    """A constant as a tensor, since the exporter would write a plain number in single precision."""
    return torch.tensor(values, dtype=torch.float64)


class Pipeline(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector, self.network = detector, detector.scorer.network

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`values` is (rows, columns): numbers as they are, and categories as their codes."""
        encoder, calibration = self.detector.encoder, self.detector.calibration
        parts = [self._scaled(values[:, encoder.scalars])] if encoder.scalars else []
        parts += [_one_hot(values[:, index], encoder.columns[index]) for index in encoder.blocks]
        features, outside = (torch.cat(each, dim=1) for each in zip(*parts, strict=True))
        if encoder.marked:
            is_finite = values[:, encoder.owners[-len(encoder.marked) :]].abs() < _doubles(torch.inf)
            features = torch.cat([features, 1 - is_finite.float()], dim=1)
        scores = self._scores(features, outside)
        count = len(calibration.scores)
        at_least_as_high = count - searchsorted(_doubles(calibration.bounds), scores)
        p_values = (1 + at_least_as_high).double() / _doubles(count + 1)
        return scores, p_values, (scores > _doubles(calibration.threshold)).long()

    def _scaled(self, numbers: Tensor) -> tuple[Tensor, Tensor]:
        scaling = self.detector.encoder.scaling
        is_logarithmic = torch.tensor(scaling.is_logarithmic.T)
        is_gap = numbers.isnan()
        is_infinite = numbers.abs() == _doubles(torch.inf)  # `isinf` is exported in single precision
        clean = torch.where(is_gap | is_infinite, _doubles(scaling.fill.T), numbers)
        if scaling.is_logarithmic.any():
            clean = torch.where(is_logarithmic, clean.sign() * (1 + clean.abs()).log(), clean)
        scaled = (clean / 2 - _doubles(scaling.half_low.T)) / _doubles(scaling.half_range.T)
        if scaling.is_logarithmic.any():
            scaled = torch.where(is_logarithmic, (scaled * LOG_STEPS).round() / LOG_STEPS, scaled)
        outside = torch.minimum((scaled - scaled.clamp(0, 1)).abs(), _doubles(DISTANCE_LIMIT))
        outside = torch.where(is_gap, _doubles(scaling.of_gap.T), outside)
        outside = torch.where(is_infinite, _doubles(scaling.of_infinity.T), outside)
        return scaled.clamp(-FEATURE_LIMIT, FEATURE_LIMIT).float(), outside

    def _scores(self, features: Tensor, outside: Tensor) -> Tensor:
        scorer = self.detector.scorer
        with Portable():
            scores = self.network.anomaly_score(scorer.inputs(features))
        scores = torch.where(scores.isnan(), SCORE_LIMIT, scores.clamp(-SCORE_LIMIT, SCORE_LIMIT)).double()
        if not scorer.guard:
            return scores
        distance, least = outside.sum(dim=1), _doubles(-SCORE_LIMIT)
        for far, floor in scorer.floors.items():
            least = torch.where(outside.amax(dim=1) >= _doubles(far), torch.maximum(least, _doubles(floor)), least)
        least = torch.where(distance >= FAR, _doubles(scorer.ceiling), least)
        return scores + ((1 + distance).log() + (least - scores).clamp_min(0))


def _one_hot(codes: Tensor, column: Column) -> tuple[Tensor, Tensor]:
    is_unseen, count = codes[:, None] == UNSEEN, len(column.categories)
    one_hot = (codes[:, None].long() == torch.arange(count)).float()
    return torch.where(is_unseen, 1 / count, one_hot), is_unseen.double() * column.unseen_distance
