"""The cell classifier: the papers' idea applied to cells. The papers' theorems do not cover it."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from ocad.data.base.batches import Batch
from ocad.data.base.module import DataModule
from ocad.encoding import Encoder
from ocad.models.base import NetworkModel
from ocad.models.schedules import Cosine, Schedule
from ocad.networks.cells import Cells
from ocad.sampling import with_wrong_cells
from ocad.settings import Count, FractionOrZero, NonNegative, Positive, checked

_FITTED_CELLS = 1 << 23
_JUDGED_ROWS = 1024
_NORMAL_TO_SYNTHETIC = 16
_SEEN_WEIGHT = 0.05
_CATEGORY_WEIGHT = 0.2  # of a wrong one. Normal rows have odd pairings of categories more often than odd numbers


class CellClassifier(NetworkModel):
    """Puts wrong values into normal rows, and learns to say which cells those are.

    Args:
        depth: The linear layers, the output included.
    """

    recipe: ClassVar[Mapping[str, Any]] = {
        "data.anomaly_ratio": 1 / _NORMAL_TO_SYNTHETIC,
        "data.batch_size": 256,
        "data.epoch_steps": 125,
        "trainer.max_epochs": 4,
    }
    known_weight = None  # its risk weighs them itself
    sees_gaps = True
    wants_origins_on_cpu = True
    network: Cells

    @checked
    def __init__(
        self,
        *,
        width: Count = 128,
        depth: Count = 3,
        dropout: FractionOrZero = 0.0,
        learning_rate: Positive = 6e-3,
        weight_decay: NonNegative = 0.1,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.save_hyperparameters()
        self.width, self.depth, self.dropout = width, depth, dropout
        self.learning_rate, self.weight_decay = learning_rate, weight_decay

    def prepare(self, data: DataModule) -> None:
        self.encoder, normal = data.encoder, data.fitting[0]
        self.network = Cells(**layout(data.encoder), width=self.width, depth=self.depth, dropout=self.dropout)
        self.network.fit(normal[:: 1 + normal.numel() // _FITTED_CELLS])

    def default_schedule(self) -> Schedule:
        return Schedule(Cosine)

    def is_settling(self) -> bool:
        """The schedule runs to its end."""
        return True

    def risk(self, batch: Batch) -> Tensor:
        normal, seen, synthetic = batch.features.split(batch.counts())
        risk = cell_risk(self.network, self.encoder, normal, synthetic)
        if len(seen):  # some cell of each is wrong, but nobody has said which
            risk = risk + softplus(-self.network.anomaly_score(seen)).mean() * _SEEN_WEIGHT
        return risk


def layout(encoder: Encoder) -> dict[str, Any]:
    """What `Cells` must know of the features."""
    sizes = [block.stop - block.start for block in encoder.blocks.values()]
    return {"numbers": len(encoder.scalars), "categories": sizes, "gaps": encoder.marked}


def cell_risk(network: Cells, encoder: Encoder, normal: Tensor, synthetic: Tensor) -> Tensor:
    """The logistic loss, summed over a row's cells. Wrong values come from other rows, a few of them synthetic."""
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
    normal = normal[torch.arange(_JUDGED_ROWS) % len(normal)]
    rows, is_wrong = with_wrong_cells(encoder, normal, donors[torch.randint(len(donors), (_JUDGED_ROWS,))])
    if not is_wrong.any():  # every column is constant
        return 0.0
    logits = network(rows.to(network.regression)).float().cpu()
    share = is_wrong.float().mean()
    blind = torch.special.entr(share) + torch.special.entr(1 - share)
    return float(1 - binary_cross_entropy_with_logits(logits, is_wrong.float()) / blind)
