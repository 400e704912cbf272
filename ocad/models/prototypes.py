"""Which normal rows the graded classifier keeps, to measure new rows against."""

import math
from collections.abc import Collection, Mapping

import numpy as np
import torch
from torch import Tensor

from ocad.data.base.module import DataModule
from ocad.data.base.repeats import is_common
from ocad.encoding import Encoder
from ocad.features.feature import Tail
from ocad.networks.graded.neighbours import NEIGHBOURS, Points
from ocad.networks.graded.network import CROWD_ROWS
from ocad.networks.graded.pieces import remoteness
from ocad.networks.views import Ranks

_MOST_ROWS = 1 << 16
_MOST_CELLS = 1 << 23
_BLOCK_ROWS = 1024
_LEAST_LOG_DEVIATION = 0.15
_FAR_SHARE, _FAR_DEVIATIONS = 0.002, 2.88  # which go together in a normal distribution
_FEW_CATEGORIES = 6
_TRIMMING_MARGIN = 3  # remoteness ranks anomalies only roughly, so more rows go than are expected to be odd


def population(data: DataModule, at_least: int, contamination: float) -> Tensor:
    """A sample of the rows that do not calibrate, in random order, without those that may be hidden anomalies."""
    fitting, validation = data.fitting[0], data.prepared_set.validation[0]
    most = max(at_least, min(_MOST_ROWS, _MOST_CELLS // data.encoder.width))
    chosen = torch.randperm(len(fitting) + len(validation))[:most]
    rows = torch.cat(
        [fitting[chosen[chosen < len(fitting)]], validation[chosen[chosen >= len(fitting)] - len(fitting)]]
    )
    rows = rows[torch.randperm(len(rows))]
    for block in data.encoder.blocks.values():
        rows[:, block].floor_()  # or an unseen category's even mix would get a rank of its own in every feature
    if contamination:
        standardised = (rows - rows.mean(dim=0)) / rows.std(dim=0, correction=0).clamp_min(0.05)
        distances = _remoteness(Ranks.of(rows, rows)(rows)) + _remoteness(standardised)
        kept = math.ceil(len(rows) * max(1 - _TRIMMING_MARGIN * contamination, 0.5))
        rows = rows[distances.argsort(stable=True)[:kept].sort().values]
    return _thinned(rows)


def cleared(data: DataModule, most: int) -> Tensor:
    """False alerts are kept whatever else is."""
    alerts = data.prepared_set.verdicts.get(False)
    rows = data.encoder.encode_rows(alerts).features if alerts else torch.empty(0, data.encoder.width)
    return rows[torch.randperm(len(rows))[:most]]


def _remoteness(rows: Tensor) -> Tensor:
    """In deviations, so that it can be added over views."""
    crowd = Points(rows[: 2 * CROWD_ROWS])
    distances = torch.cat([remoteness(block, crowd) for block in rows.split(_BLOCK_ROWS)])
    return distances / distances.std(correction=0).clamp_min(1e-6)


def _thinned(rows: Tensor) -> Tensor:
    """Repeats count until they fill a neighbourhood. If most rows have copies, only those beyond the usual number."""
    whole_rows = (rows + 0.0).numpy().view(f"V{rows[0].nbytes}").ravel()
    _, kinds, counts = np.unique(whole_rows, return_inverse=True, return_counts=True)
    order, earlier = np.argsort(kinds, kind="stable"), np.empty(len(rows), int)
    earlier[order] = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
    wanted = np.where(is_common(counts), counts, counts // np.median(counts)).clip(1, NEIGHBOURS + 1)
    return rows[torch.from_numpy(earlier < wanted[kinds])]


def choose(rows: Tensor, count: int) -> Tensor:
    """Half at random, and half from where those leave holes, so that a large table's rare kinds of row are kept."""
    if len(rows) <= count:
        return rows
    ranked, half = Ranks.of(rows[:count], rows)(rows), -(-count // 2)
    first = Points(ranked[:half])
    offsets = (first.offsets(block, first.nearest(block, 1)) for block in ranked[half:].split(_BLOCK_ROWS))
    squares = torch.cat([each.square().sum(dim=(1, 2)) for each in offsets])
    priority = (squares + 1e-9) / torch.empty_like(squares).exponential_()  # draws in proportion, without repeats
    return torch.cat([rows[:half], rows[half:][priority.topk(count - half).indices]])


def surprise(prototypes: Tensor, encoder: Encoder) -> Tensor:
    """For each feature, -log of the Good-Turing chance that a normal row has a new value there.

    An unseen category gives all features of its column a new value, so they share its surprise.
    """

    def of_counts(counts: Tensor) -> float:
        return -math.log((int((counts == 1).sum()) + 1) / (len(prototypes) + 1))

    surprises = torch.zeros(encoder.width)
    for position in range(len(encoder.scalars)):
        surprises[position] = of_counts(prototypes[:, position].unique(return_counts=True)[1])
    for block in encoder.blocks.values():
        surprises[block] = of_counts(prototypes[:, block].sum(dim=0)) / (block.stop - block.start)
    return surprises


def emphasis(rows: Tensor, encoder: Encoder) -> Tensor:
    """For each feature. In a column of many categories it is usual for rows to differ, so a difference counts less."""
    factors = torch.ones(encoder.width)
    for block in encoder.blocks.values():
        variety = torch.special.entr(rows[:, block].mean(dim=0)).sum().exp()  # as of so many equally common categories
        factors[block] = (_FEW_CATEGORIES / variety).clamp_max(1)
    return factors


def activity_scale(rows: Tensor, encoder: Encoder, counts: Collection[str]) -> Tensor:
    """A count that hardly varies would make much of one record more, so no deviation is taken to be small."""
    deviation, mean = torch.std_mean(rows, dim=0, correction=0)
    scale = torch.zeros(encoder.width)
    for position, column in enumerate(encoder.columns[owner] for owner in encoder.owners):
        if column.name in counts:
            span = 2 * column.halves[1]
            scale[position] = 1 / max(float(deviation[position]), _LEAST_LOG_DEVIATION / span)
    return torch.stack([mean, scale])


def tails(rows: Tensor, encoder: Encoder, of_features: Mapping[str, Tail]) -> Tensor:
    """As `pieces.extremes` takes them. A heavy tail counts as a wide deviation, or it would raise most alarms."""
    found = torch.zeros(3, encoder.width)
    for position, column in enumerate(encoder.columns[index] for index in encoder.scalars):
        if tail := of_features.get(column.name):
            values, (start, span) = rows[:, position], (2 * half for half in column.halves)
            low, centre, high = values.quantile(values.new_tensor([_FAR_SHARE, 0.5, 1 - _FAR_SHARE])).tolist()
            least = max(float(values.std(correction=0)), tail.least_deviation / span)
            above, below = (1 / max(reach / _FAR_DEVIATIONS, least) for reach in (high - centre, centre - low))
            if tail.is_settled:
                centre, above = -start / span, span / tail.least_deviation
            found[:, position] = torch.tensor([centre, above, below if tail.has_low_side else 0])
    return found


def sparsity(rows: Tensor, encoder: Encoder) -> float:
    """The share of cells that hold their column's usual value, among the columns that vary."""
    numbers = rows[:, : len(encoder.scalars)]
    of_categories = [rows[:, block].mean(dim=0).amax(dim=0, keepdim=True) for block in encoder.blocks.values()]
    is_usual = torch.cat([(numbers == numbers.median(dim=0).values).float().mean(dim=0), *of_categories])
    return float(is_usual[is_usual < 1].mean().nan_to_num())
