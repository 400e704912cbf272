"""The network of `model=cells`: the odds that each cell is wrong, from evidence in which no cell speaks for itself."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ocad.networks.base import places_in
from ocad.networks.cells import MOST_CATEGORIES, NEVER_WRONG, CellNetwork, Cells
from ocad.networks.layers import layers
from ocad.networks.votes import ABSENT, KEYS, UNKNOWN, Ballot, Votes
from ocad.networks.what_if import logits_if
from ocad.tables.cells import Mark

_MARKED = 3.0  # the logit of a cell that is wrong by its looks
_FITTED_CELLS = 1 << 25
_JUDGE_WIDTH = 32
_TERMS, _TERMS_OF_A_KEY = 6, 8
_NO_FOLD = -1
_FRACTIONS, _PRIME = 1 << 22, 8_388_593


class Row(NamedTuple):
    """Rows as the network takes them. Each part is (rows, cells), and `numbers` has only the first cells."""

    numbers: Tensor
    codes: Tensor
    marks: Tensor
    counts: Tensor
    """How many other training rows have the cell's value."""


class Recall(NamedTuple):
    """What training had of some rows."""

    folds: Tensor
    """The forecaster that never trains on each, if there is one."""
    votes: Tensor
    """(rows, cells): the codes with which each was counted, or `ABSENT`."""


class Checker(CellNetwork, kind="checker"):
    """A cell that is malformed, misspelt or missed counts as wrong. Any other, a small classifier judges by:

    1. the `Votes` of the rows that share another of its row's values;
    2. the logit of a forecaster, which knows how numbers and common categories go together;
    3. how many other rows have its value.

    It knows its training rows by their hashes. Their own votes are taken back, and each gets the one forecaster that
    has not trained on it. Any other row gets the mean of all forecasters.

    Args:
        numbers: How many of the cells are numbers. They come first.
        sizes: How many codes each column has.
        keys: The cells that say who and when. The forecasters do not see them, since later rows have other values.
        rows: How many distinct training rows it knows.
        votes: The sizes of its `Votes`.
    """

    hashes: Tensor
    folds: Tensor
    multipliers: Tensor
    counts: Tensor
    """Of each column's codes in turn, from `UNKNOWN` up."""
    first_counts: Tensor
    last_codes: Tensor
    are_texts: Tensor
    are_keys: Tensor
    shares: Tensor
    """(cells,): how many real cells seem to be wrong, for each one that training plants."""
    unprovoked: Tensor
    """Of the right cells that look wrong in training, the share in whose row no error was planted."""

    def __init__(
        self,
        numbers: int,
        sizes: list[int],
        keys: list[int],
        rows: int,
        votes: Mapping[str, int],
        width: int,
        depth: int,
        dropout: float,
        folds: int,
    ) -> None:
        settings = {"width": width, "depth": depth, "dropout": dropout, "folds": folds}
        super().__init__(numbers=numbers, sizes=sizes, keys=keys, rows=rows, votes=dict(votes), **settings)
        self.parts, self.copies = [numbers, len(sizes), len(sizes)], folds
        self.places = min(
            max([1, *(sizes[at] for at in range(numbers, len(sizes)) if at not in keys)]), MOST_CATEGORIES
        )
        categories, gaps = [self.places] * (len(sizes) - numbers), list(range(numbers))
        self.forecasters = Cells(numbers, categories, gaps, width, depth, dropout, copies=folds, trims=True)
        self.votes = Votes(**votes)
        self.judge = layers([_TERMS + _TERMS_OF_A_KEY * KEYS, _JUDGE_WIDTH, _JUDGE_WIDTH, 1], "silu")
        self.register_buffer("hashes", torch.zeros(rows, dtype=torch.long))
        self.register_buffer("folds", torch.zeros(rows, dtype=torch.int8))
        self.register_buffer("multipliers", torch.zeros(sum(self.parts), dtype=torch.long))
        self.register_buffer("counts", torch.zeros(sum(sizes) + len(sizes), dtype=torch.int32))
        self.register_buffer("shares", torch.ones(len(sizes)))
        self.register_buffer("unprovoked", torch.ones(()))
        last_codes = torch.tensor(sizes)
        self.register_buffer("last_codes", last_codes, persistent=False)
        self.register_buffer("first_counts", (last_codes + 1).cumsum(0) - last_codes - 1, persistent=False)
        self.register_buffer("are_texts", torch.arange(len(sizes)) >= numbers, persistent=False)
        self.register_buffer("are_keys", torch.tensor([at in keys for at in range(len(sizes))]), persistent=False)

    @classmethod
    def of(
        cls, counted: Tensor, fitting: Tensor, numbers: int, sizes: list[int], places: list[int], **settings: Any
    ) -> Self:
        """With all that needs no gradient. The `fitting` rows are those among the `counted` ones that train it.

        `places` say where each cell's column stands in the file.
        """
        multipliers = torch.randint(1 << 26, counted.shape[1:], generator=torch.Generator().manual_seed(0))
        hashes, copies = _hashes(counted, multipliers).unique(return_counts=True)
        codes, marks = (each.long() for each in counted[:, numbers:].chunk(2, dim=1))
        votes = Votes.of(_as_votes(codes, marks).numpy(), numbers, np.array(places))
        network = cls(numbers, sizes, rows=len(hashes), votes=votes.sizes, **settings)
        network.votes, network.hashes, network.multipliers = votes, hashes, multipliers
        # A row that recurs must be learnt by all, or its own forecaster would never have seen its like.
        has_trained = torch.isin(hashes, torch.cat([_hashes(rows, multipliers) for rows in fitting.split(1 << 14)]))
        network.folds.copy_(torch.where(has_trained & (copies == 1), hashes % _PRIME % network.copies, _NO_FOLD))
        network.counts.copy_((network.first_counts + codes)[codes > UNKNOWN].bincount(minlength=len(network.counts)))
        sample = fitting[:: 1 + fitting.numel() * network.places // _FITTED_CELLS]
        network.forecasters.fit(network._forecasters_inputs(network.read(sample)[0]))
        return network

    def counted_state(self, prefix: str) -> dict[str, Tensor]:
        """The part of its state that comes from counting rows."""
        own = {f"{prefix}{name}": getattr(self, name) for name in ("hashes", "folds", "counts")}
        return own | self.votes.state_dict(prefix=f"{prefix}votes.")

    def read(self, features: Tensor) -> tuple[Row, Recall]:
        numbers, codes, marks = features.split(self.parts, dim=1)
        codes, marks = torch.minimum(codes.long().clamp_min(UNKNOWN), self.last_codes), marks.long()
        places, is_known = places_in(self.hashes, _hashes(features, self.multipliers))
        counts = (self.counts[self.first_counts + codes].long() - is_known[:, None].long()).clamp_min(0)
        folds = torch.where(is_known, self.folds[places].long(), _NO_FOLD)
        votes = torch.where(is_known[:, None], _as_votes(codes, marks), ABSENT)
        return Row(numbers, codes, marks, counts), Recall(folds, votes)

    def forecasts(self, row: Row) -> Tensor:
        """(folds, rows, cells) logits."""
        logits: Tensor = self.forecasters(self._forecasters_inputs(row))
        return logits

    def forecasts_if(self, features: Tensor, rows: Tensor, cells: Tensor, tried: Tensor) -> Tensor:
        """As `logits_if` gives them. `tried` are rows whose numbers are the values to try."""
        inputs = self._forecasters_inputs(self.read(features)[0])
        return logits_if(self.forecasters, inputs, rows, cells, tried[:, : self.parts[0]])

    def _forecasters_inputs(self, row: Row) -> Tensor:
        """To them a number with any mark is a gap, and a text that looks wrong is a rare one."""
        numbers, dtype = self.parts[0], row.numbers.dtype
        codes = torch.where((row.marks > Mark.GAP) | self.are_keys, UNKNOWN, row.codes)[:, numbers:, None]
        one_hot = codes == torch.arange(1, self.places + 1, device=codes.device)
        return torch.cat([row.numbers, one_hot.flatten(1).to(dtype), (row.marks[:, :numbers] > 0).to(dtype)], dim=1)

    def are_held_out(self, past: Recall) -> Tensor:
        """(folds, rows, 1): which forecaster must not train on each row."""
        return (past.folds == torch.arange(self.copies, device=past.folds.device)[:, None])[:, :, None]

    def impartial(self, forecasts: Tensor, past: Recall) -> Tensor:
        weights = torch.where(past.folds[:, None] == _NO_FOLD, 1 / self.copies, self.are_held_out(past).float())
        return (weights * forecasts).sum(dim=0)

    def ballot(self, row: Row, past: Recall) -> Ballot:
        ballot: Ballot = self.votes(_as_votes(row.codes, row.marks), past.votes)
        return ballot

    def judged(self, row: Row, ballot: Ballot, forecast: Tensor) -> Tensor:
        """(rows, cells) logits against the errors that training plants. Any gap but a missed one is never wrong."""
        voters, same, for_rival = map(_size, (ballot.voters, ballot.same, ballot.for_rival))
        agreeing, opposing = (self.votes.sureness(ballot, each) for each in (ballot.same, ballot.for_rival))
        of_keys = [voters, same, for_rival, agreeing, opposing, voters * (ballot.same == 0)]
        own = [
            self.votes.are_leading.float().expand_as(forecast),
            self.are_texts.float().expand_as(forecast),
            _size(row.counts) * self.are_texts,
            (forecast / 4).clamp(-3, 3),
        ]
        for votes in (agreeing, opposing):  # a key is itself in doubt if several cells go against it
            votes = votes * (row.codes > UNKNOWN)[:, :, None]  # a new value is no witness
            as_key = self.votes.by_key(votes)
            own.append(as_key.clamp_max(3))
            of_keys.append((as_key[:, self.votes.keys] - votes).clamp_max(2) * (ballot.voters > 0))
        terms = torch.cat([torch.stack(own, dim=2), torch.stack(of_keys, dim=3).flatten(2)], dim=2)
        terms = torch.nn.functional.pad(terms, (0, _TERMS + _TERMS_OF_A_KEY * KEYS - terms.shape[2]))
        logits = forecast + 4 * self.judge(terms).squeeze(2)
        is_harmless = (row.marks == Mark.GAP) & ~self.votes.are_missed(ballot)
        return logits.masked_fill(row.marks != Mark.NONE, _MARKED).masked_fill(is_harmless, NEVER_WRONG)

    def verdicts(self, row: Row, past: Recall, ballot: Ballot) -> tuple[Tensor, Tensor]:
        """The logits, and which of them would fall if errors were rarer than in training.

        That of a mark would not. Nor would that of a contested cell: it or its key is wrong, and the logit says which.
        """
        logits = self.judged(row, ballot, self.impartial(self.forecasts(row), past))
        return logits, (row.marks == Mark.NONE) & ~self.votes.are_contested(ballot)

    def forward(self, features: Tensor) -> Tensor:
        row, past = self.read(features)
        return self.judged(row, self.ballot(row, past), self.impartial(self.forecasts(row), past))

    def chances(self, features: Tensor) -> Tensor:
        """That each cell is wrong: by Bayes' rule, for errors that are as common as they seemed in training.

        Where errors are rarer than the planted ones, so are the right cells that look wrong because of a neighbour.
        """
        row, past = self.read(features)
        logits, follow_share = self.verdicts(row, past, self.ballot(row, past))
        change = self.shares / (self.unprovoked + (1 - self.unprovoked) * self.shares)
        return torch.sigmoid(logits + torch.where(follow_share, change.log(), 0))


def _as_votes(codes: Tensor, marks: Tensor) -> Tensor:
    """A cell with any mark has no vote."""
    return torch.where(marks == Mark.NONE, codes, ABSENT)


def _hashes(features: Tensor, multipliers: Tensor) -> Tensor:
    """In whole numbers that cannot overflow, so that every device and ONNX get the same."""
    bounded = features.detach().float().clamp(-1e9, 1e9)
    steps = bounded.floor().long() * 7919 + ((bounded - bounded.floor()) * _FRACTIONS).long()
    return (steps.abs() % _PRIME * multipliers).sum(dim=1)


def _size(counts: Tensor) -> Tensor:
    return counts.float().log1p() / math.log(50)
