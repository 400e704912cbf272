"""How `graded` trains its piece `cells`, and how it tells whether that has learnt anything."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ocad.encoding import Encoder
from ocad.networks.cells import Cells
from ocad.sampling import with_wrong_cells

_JUDGED_ROWS = 1024
COLUMNS_IN_FULL = 256
_NORMAL_TO_SYNTHETIC = 16
_CATEGORY_WEIGHT = 0.2  # of a wrong one. Normal rows have odd pairings of categories more often than odd numbers


def layout(encoder: Encoder) -> dict[str, Any]:
    """What `Cells` must know of the features."""
    sizes = [block.stop - block.start for block in encoder.blocks.values()]
    return {"numbers": len(encoder.scalars), "categories": sizes, "gaps": encoder.marked}


def affordable(rows: int, encoder: Encoder) -> int:
    """How many of so many rows the cell classifier takes. In a wide table it takes fewer, and so as many cells."""
    return min(math.ceil(rows * COLUMNS_IN_FULL / len(encoder.columns)), rows)


def cell_risk(network: Cells, encoder: Encoder, normal: Tensor, synthetic: Tensor) -> Tensor:
    """The logistic loss, summed over a row's cells. Wrong values come from other rows, a few of them synthetic."""
    normal = normal[: affordable(len(normal), encoder)]
    donors = torch.cat([normal, synthetic[: 1 + len(normal) // _NORMAL_TO_SYNTHETIC]])
    rows, is_wrong = with_wrong_cells(encoder, normal, donors)
    weights = torch.ones(len(encoder.columns), device=rows.device)
    weights[len(encoder.scalars) :].fill_(_CATEGORY_WEIGHT)
    losses = binary_cross_entropy_with_logits(network(rows), is_wrong.float(), reduction="none", pos_weight=weights)
    return losses.sum() / max(len(normal), 1)


@torch.no_grad()
def cell_skill(network: Cells, encoder: Encoder, normal: Tensor, donors: Tensor) -> float:
    """How much of a blind guess's log loss it saves on errors planted in these rows. Below 0 it does worse.

    The rows are on the CPU, whose generator plants the errors. Few are taken many times, each with other errors.
    """
    count = affordable(_JUDGED_ROWS, encoder)
    normal = normal[torch.arange(count) % len(normal)]
    rows, is_wrong = with_wrong_cells(encoder, normal, donors[torch.randint(len(donors), (count,))])
    if not is_wrong.any():  # every column is constant
        return 0.0
    logits = network(rows.to(network.regression)).float().cpu()
    share = is_wrong.float().mean()
    blind = torch.special.entr(share) + torch.special.entr(1 - share)
    return float(1 - binary_cross_entropy_with_logits(logits, is_wrong.float()) / blind)
