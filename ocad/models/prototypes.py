"""Which rows the graded classifier keeps, to measure new rows against."""

import math

import numpy as np
import torch
from torch import Tensor

from ocad.data.base.module import DataModule
from ocad.data.base.splits import is_common
from ocad.encoding import Encoder
from ocad.networks.graded.neighbours import NEIGHBOURS, Points
from ocad.networks.graded.pieces import CROWD_ROWS, remoteness
from ocad.networks.views import Ranks

_MOST_ROWS = 1 << 16
_MOST_CELLS = 1 << 23
_MOST_KNOWN = 256
_BLOCK_ROWS = 1024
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


def known(data: DataModule) -> Tensor:
    rows = torch.cat([data.fitting[1], data.prepared_set.validation[1]])
    return rows[torch.randperm(len(rows))[:_MOST_KNOWN]]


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


def sparsity(rows: Tensor, encoder: Encoder) -> float:
    """The share of cells that hold their column's usual value, among the columns that vary."""
    numbers = rows[:, : len(encoder.scalars)]
    of_categories = [rows[:, block].mean(dim=0).amax(dim=0, keepdim=True) for block in encoder.blocks.values()]
    is_usual = torch.cat([(numbers == numbers.median(dim=0).values).float().mean(dim=0), *of_categories])
    return float(is_usual[is_usual < 1].mean().nan_to_num())
