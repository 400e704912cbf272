"""The cell classifier: the papers' idea applied to cells. The papers' theorems do not cover it."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import softplus
from torch.optim import Optimizer

from ocad.data.base.batches import Batch
from ocad.data.base.module import DataModule
from ocad.data.base.prepared import counted_rows, encode_rows
from ocad.encoding.cells import CellEncoder
from ocad.errors import InputError
from ocad.models.base import NetworkModel
from ocad.models.schedules import Cosine, Schedule
from ocad.networks.checker import Checker, Row
from ocad.networks.votes import UNKNOWN
from ocad.sampling import sometimes_scaled, wrong_share
from ocad.settings import Count, FractionOrZero, NonNegative, Positive, checked
from ocad.tables.cells import Mark

_NORMAL_TO_SYNTHETIC = 16
_SEEN_WEIGHT = 0.1
_CATEGORY_WEIGHT = 0.2  # of a wrong one. Normal rows have odd pairings of categories more often than odd numbers
_DISTRUST, _LEAST_TRUST = 4.0, 0.03  # so that an oddity which many rows share can still be learnt
_BETAS = 0.8, 0.9  # a run is too short for Adam's usual memory

_IN_A_FIXED_CELL = 3.0  # times as often as in another, so that a city takes the blame before its zip code
_MALFORMED = 0.2  # times as often
_COMMONEST_SLIP = 0.02  # of the rows

_JUDGED_ROWS = 512  # at once
_CLEARLY_WRONG = 3.0  # as a logit
_TRULY_WRONG = 0.5  # of the real cells that look so. The others are odd but right
_LEAST_SHARE, _POOLED = 0.01, 30


class CellClassifier(NetworkModel):
    """Plants errors in the training rows, and learns to say which cells those are. The rows need not be clean.

    It judges the real cells of each batch first, and hardly learns from those that look wrong.

    Args:
        width: Of each forecaster.
        depth: Its linear layers, the output included.
        folds: How many forecasters there are. Each leaves out one part of the rows, and judges that part.
    """

    recipe: ClassVar[Mapping[str, Any]] = {
        "data.anomaly_ratio": 1 / _NORMAL_TO_SYNTHETIC,
        "data.batch_size": 256,
        "data.epoch_steps": 125,
        "trainer.max_epochs": 4,
    }
    known_weight = None  # its risk weighs them itself
    checks_cells = True
    wants_origins_on_cpu = True
    scores_need_conclusion = False
    network: Checker

    @checked
    def __init__(
        self,
        *,
        width: Count = 128,
        depth: Count = 3,
        folds: Annotated[int, Field(ge=2, le=100)] = 4,
        dropout: FractionOrZero = 0.0,
        learning_rate: Positive = 6e-3,
        weight_decay: NonNegative = 0.1,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.save_hyperparameters()
        self.width, self.depth, self.folds, self.dropout = width, depth, folds, dropout
        self.learning_rate, self.weight_decay = learning_rate, weight_decay

    def prepare(self, data: DataModule) -> None:
        if not isinstance(encoder := data.encoder, CellEncoder):
            raise InputError(
                "This checkpoint is of an earlier form of cells, which cannot be trained further. It still scores.\n"
                "To train, start without the checkpoint."
            )
        self.encoder, self._counted = encoder, encode_rows(encoder, counted_rows(data.training_set, data.normal))
        sizes = [len(encoder.usages[index].counts) for index in encoder.cells]
        settings = {"width": self.width, "depth": self.depth, "dropout": self.dropout, "folds": self.folds}
        self.network = Checker.of(
            self._counted,
            data.fitting[0],
            len(encoder.scalars),
            sizes,
            encoder.cells,
            keys=encoder.key_cells,
            **settings,
        )
        self._chance = wrong_share(len(sizes))

    def _place_weights(self, weights: Mapping[str, Tensor]) -> None:
        """What is counted is always of the present rows."""
        super()._place_weights({**weights, **self.network.counted_state("network.")})

    def default_optimizer(self) -> Optimizer:
        return torch.optim.AdamW(
            self.parameters(), self.learning_rate, _BETAS, weight_decay=self.weight_decay, fused=self.can_fuse_adam
        )

    def default_schedule(self) -> Schedule:
        return Schedule(Cosine)

    def is_settling(self) -> bool:
        """The schedule runs to its end."""
        return True

    def risk(self, batch: Batch) -> Tensor:
        """The logistic loss of the forecasters and of the judge, summed over a row's cells."""
        network, numbers = self.network, len(self.encoder.scalars)
        normal, seen, synthetic = batch.features.split(batch.counts())
        real, past = network.read(normal)
        ballot = network.ballot(real, past)
        is_fixed = network.votes.are_fixed(ballot)
        row, is_wrong = self._planted(real, is_fixed, synthetic[:, :numbers])
        with torch.no_grad():
            doubts = network.judged(real, ballot, network.impartial(network.forecasts(real), past))
        if_right = torch.sigmoid(-_DISTRUST * doubts).clamp_min(_LEAST_TRUST) * (real.marks == Mark.NONE)
        if_wrong = torch.where(network.are_texts, _CATEGORY_WEIGHT, 1)

        def losses(logits: Tensor, if_wrong: Tensor) -> Tensor:
            return softplus(torch.where(is_wrong, -logits, logits)) * torch.where(is_wrong, if_wrong, if_right)

        forecasts = network.forecasts(row)
        of_forecasters = (losses(forecasts, if_wrong) * ~network.are_held_out(past)).sum() / self.folds
        logits = network.judged(row, network.ballot(row, past), network.impartial(forecasts.detach(), past))
        risk = (of_forecasters + losses(logits, torch.where(is_fixed, 1, if_wrong)).sum()) / max(len(normal), 1)
        if len(seen):  # some cell of each is wrong, but nobody has said which
            risk = risk + softplus(-network.anomaly_score(seen)).mean() * _SEEN_WEIGHT
        return risk

    def _planted(self, real: Row, is_fixed: Tensor, synthetic: Tensor) -> tuple[Row, Tensor]:
        """The rows with some wrong cells, and which those are.

        A wrong cell has another row's value, or if it is a number perhaps a synthetic one or its own times a factor.
        Where other columns fix a cell, a value that few rows or none have is wrong too.
        """
        numbers = real.numbers.shape[1]
        chosen, how = torch.rand(2, *real.codes.shape, device=real.codes.device)
        donors = torch.randint_like(real.codes, max(len(real.codes), 1))
        codes, marks, counts = (each.gather(0, donors) for each in (real.codes, real.marks, real.counts))
        donated = real.numbers.gather(0, donors[:, :numbers])
        values = torch.cat([synthetic, donated[len(synthetic) :]])[: len(donated)]
        values = sometimes_scaled(self.encoder, real.numbers, values)
        codes[:, :numbers].masked_fill_(values != donated, UNKNOWN)

        is_new = is_fixed & ((how < 1 / _IN_A_FIXED_CELL) | (codes == real.codes))
        slips = (1 + _COMMONEST_SLIP * len(self._counted)) ** (2 * torch.rand_like(how) - 1).clamp_min(0) - 1
        codes, counts = torch.where(is_new, UNKNOWN, codes), torch.where(is_new, slips.long(), counts)
        differs = torch.cat([values != real.numbers, (codes != real.codes)[:, numbers:]], dim=1)
        votes, are_texts = self.network.votes, self.network.are_texts
        follows = is_fixed & ~votes.are_leading & (are_texts | are_texts[votes.keys[:, 0]])  # not a sum and its parts
        chance = self._chance * torch.where(follows, _IN_A_FIXED_CELL, 1)
        is_wrong = (chosen < chance) & differs & (marks == Mark.NONE) & (real.marks == Mark.NONE)
        values = torch.where(is_wrong[:, :numbers], values, real.numbers)
        codes, counts = torch.where(is_wrong, codes, real.codes), torch.where(is_wrong, counts, real.counts)
        return self._with_malformed(Row(values, codes, real.marks, counts), may_be=~is_wrong), is_wrong

    def _with_malformed(self, row: Row, may_be: Tensor) -> Row:
        """Some numbers become unreadable. It learns not to blame the cells that they would have explained."""
        is_drawn = torch.rand_like(may_be, dtype=torch.float) < _MALFORMED * self._chance
        is_malformed = is_drawn & may_be & ~self.network.are_texts
        stand_ins = self.network.forecasters.numbers.centre
        numbers = torch.where(is_malformed[:, : len(stand_ins)], stand_ins, row.numbers)
        return row._replace(numbers=numbers, marks=row.marks.masked_fill(is_malformed, Mark.MALFORMED))

    @torch.no_grad()
    def conclude(self, data: DataModule) -> None:
        """Estimate how many of the real cells are wrong."""
        network, was_training = self.network, self.network.training
        network.eval()
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):  # as resuming repeats this
            counts = [self._judge(rows.to(self.device, self.dtype)) for rows in self._counted.split(_JUDGED_ROWS)]
        network.train(was_training)
        found, planted, alone, beside_errors = (torch.stack(each).sum(dim=0) for each in zip(*counts, strict=True))
        network.shares.copy_(_shares(found, planted))
        network.unprovoked.copy_((alone + 1) / (alone + beside_errors + 1))

    def _judge(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Judge these rows as they are, and with planted errors.

        It counts by column the real and the planted errors that are clear. And it counts the cells that were left as
        they are and still look wrong, in rows without a planted error and in rows with one.
        """
        network = self.network
        real, past = network.read(rows)
        ballot = network.ballot(real, past)
        logits, follow_share = network.verdicts(real, past, ballot)
        found = (logits > _CLEARLY_WRONG) & follow_share
        row, is_wrong = self._planted(real, network.votes.are_fixed(ballot), real.numbers[:0])
        logits, follow_share = network.verdicts(row, past, network.ballot(row, past))
        planted = (logits > _CLEARLY_WRONG) & follow_share & is_wrong
        accused, has_error = ((logits > 0) & follow_share & ~is_wrong).sum(dim=1), is_wrong.any(dim=1)
        return found.sum(dim=0), planted.sum(dim=0), accused[~has_error].sum(), accused[has_error].sum()


def _shares(found: Tensor, planted: Tensor) -> Tensor:
    """How many real errors each column has for a planted one, from how many of each are clearly wrong.

    A column in which few are keeps near the share of the whole table.
    """
    overall = found.sum() / planted.sum().clamp_min(1)
    return (_TRULY_WRONG * (found + _POOLED * overall) / (planted + _POOLED)).clamp(_LEAST_SHARE, 1)
