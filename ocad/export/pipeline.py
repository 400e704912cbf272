"""The encoder, the network, the guard and the calibration as one module, for torch's exporter to trace.

It must do what `Encoder.encode`, `Scorer` and `Calibration` do. Every export is checked against those.
"""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ocad.detector import Detector
from ocad.encoding import UNSEEN, Column
from ocad.encoding.cells import MISSPELT, CellEncoder, Usage
from ocad.encoding.encoder import DISTANCE_LIMIT, FEATURE_LIMIT, LOG_STEPS
from ocad.networks.base import places_in
from ocad.scoring.scorer import FAR, SCORE_LIMIT
from ocad.tables.cells import Mark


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
        parts += [_codes_and_marks(values, encoder)] if isinstance(encoder, CellEncoder) else []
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
    if column.stand_in is not None:
        codes = torch.where(codes == UNSEEN, _doubles(column.stand_in), codes)
    is_unseen, count = codes[:, None] == UNSEEN, len(column.categories)
    one_hot = (codes[:, None].long() == torch.arange(count)).float()
    return torch.where(is_unseen, 1 / count, one_hot), is_unseen.double() * column.unseen_distance


def _codes_and_marks(values: Tensor, encoder: CellEncoder) -> tuple[Tensor, Tensor]:
    codes, marks, outside = [], [], []
    for index in encoder.cells:
        column, cells = encoder.columns[index], values[:, index]
        if column.is_scalar:
            codes.append(_codes_of_numbers(cells, encoder.usages[index]))
            marks.append(_marks_of_numbers(cells, column))
            outside.append(torch.zeros_like(cells))
        else:
            cells = (
                cells.long() if column.stand_in is None else torch.where(cells == UNSEEN, column.stand_in, cells.long())
            )
            codes.append(cells + 1)
            marks.append(torch.tensor(encoder.marks_by_value[index].tolist())[cells - MISSPELT])
            outside.append((cells == UNSEEN).double() * encoder.unseen_distance(index))
    return torch.stack([*codes, *marks], dim=1).float(), torch.stack(outside, dim=1)


def _codes_of_numbers(numbers: Tensor, usage: Usage) -> Tensor:
    if not usage.numbers:
        return torch.zeros_like(numbers, dtype=torch.long)
    with Portable():
        places, is_known = places_in(_doubles(usage.numbers), numbers)
    return torch.where(is_known, places + 1, 0)


def _marks_of_numbers(numbers: Tensor, column: Column) -> Tensor:
    of_gap, of_infinity = (
        Mark.GAP if is_usual else Mark.MALFORMED for is_usual in (column.has_gaps, column.has_infinities)
    )
    return numbers.isnan().long() * int(of_gap) + (numbers.abs() == _doubles(torch.inf)).long() * int(of_infinity)


# torch's functions that ONNX lacks, in terms of those that it has


def searchsorted(ascending: Tensor, values: Tensor) -> Tensor:
    """How many of `ascending` lie below each value, by a binary search with one step for each bit."""
    count, below = ascending.shape[-1], torch.zeros_like(values, dtype=torch.int64)
    for bit in reversed(range(count.bit_length())):
        tried = below + (1 << bit)
        is_below = ascending.gather(-1, tried.clamp_max(count) - 1) < values
        below = torch.where(is_below & (tried <= count), tried, below)
    return below


def solve(matrices: Tensor, sides: Tensor) -> SimpleNamespace:
    """Gauss-Jordan elimination. Positive definite matrices need no pivoting."""
    system, size = torch.cat([matrices, sides], dim=2), matrices.shape[1]
    for step in range(size):
        row = system[:, step : step + 1] / system[:, step : step + 1, step : step + 1]
        is_pivot = (torch.arange(size) == step)[:, None]
        system = torch.where(is_pivot, row, system - system[:, :, step : step + 1] * row)
    return SimpleNamespace(result=system[:, :, size:])


def copysign(sizes: Tensor, signs: Tensor) -> Tensor:
    return torch.where(signs < 0, -sizes.abs(), sizes.abs())


def split(rows: Tensor, size: int) -> tuple[Tensor]:
    """Networks cut their rows into blocks only to save memory, and a graph cannot know how many there will be."""
    return (rows,)


class Portable(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if function is Tensor.split and isinstance(args[0].shape[0], torch.SymInt) and not (kwargs or {}).get("dim"):
            return split(*args[:2])
        stand_ins: dict[Any, Callable[..., Any]] = {
            torch.searchsorted: searchsorted,
            torch.linalg.solve_ex: solve,
            torch.copysign: copysign,
        }
        return stand_ins.get(function, function)(*args, **kwargs or {})
