"""Pieces of evidence about a row, each standardised over normal rows, and added up to one score."""

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ocad.networks.base import Network
from ocad.networks.cells import Cells
from ocad.networks.graded import pieces
from ocad.networks.graded.feedback import Cleared, Known
from ocad.networks.graded.mixture import Mixture, optimism
from ocad.networks.graded.neighbours import NEIGHBOURS, Neighbourhood, Points
from ocad.networks.graded.pieces import CROWD_ROWS, EncodedFeature, Evidence
from ocad.networks.views import Ranks, by_range

OF_KNOWN = ("likeness", "closeness")
_OF_NEW_VALUES = ("new values", "stray values")
_LEAST_CREDIT = 1e-3  # which keeps a unit finite
_FEW_CATEGORIES = 6
_DEVIATION_OF_SURPRISES = 0.2
_CELLS_AT_ONCE = 1 << 20
_GPU_FACTOR = 16  # more rows at once, since each block takes hundreds of operations

Formulas = dict[str, Callable[[], Evidence]]


class Ground(NamedTuple):
    """What one piece has to do with some rows' scores."""

    rise: Tensor
    """(rows,): how much more it adds than to the score of a usual row, or 0."""
    parts: Tensor
    """As `Evidence` gives them. Features that are left out at the end have none."""


class Graded(Network, kind="graded_2"):
    """The score is a weighted sum of the pieces that `weights` names.

    With known anomalies it is the higher of two sums: one without their pieces, and one with them.

    Args:
        inputs: How many features a row has.
        prototypes: How many normal rows it keeps. `known` counts the known anomalies, and `cleared` the false alerts.
        layout: As `Cells` takes it.
        order: Of the norm in the piece `extremes`.
    """

    decides_at_zero = False
    is_impartial = True
    needs_clipping = False

    weights: Tensor
    """(2, pieces), for the two sums."""
    spread: Tensor
    """(2, pieces): the mean of each on normal rows, and its unit, which is its deviation there over its credit."""
    aid: Tensor
    """The scale and shift of the second sum."""
    prototypes: Tensor
    """Normal rows, as features. The first `CROWD_ROWS` are a fair sample."""
    surprise: Tensor
    """(features,): what a value that no prototype has counts for."""
    local_surprise: Tensor
    radii: Tensor
    """(2, prototypes): each one's mean distance to its neighbours, in the rank view and in the range view."""
    emphasis: Tensor
    """(features,): what each is multiplied by in both views."""
    optimism: Tensor
    """Of the mixture and of the cell classifier. Neither can leave a prototype out, so it gets this added instead."""
    activity_scale: Tensor
    """(2, features): the mean of each count of a window, and 1 over its deviation. Other features have 0."""
    tails: Tensor
    """(3, features): the centre of each feature of the context, and 1 over its deviation above that and below."""

    def __init__(
        self,
        inputs: int,
        prototypes: int,
        known: int,
        cleared: int,
        width: int,
        depth: int,
        dropout: float,
        layout: dict[str, Any],
        weights: dict[str, float],
        order: int,
    ) -> None:
        sizes = {"inputs": inputs, "prototypes": prototypes, "known": known, "cleared": cleared}
        super().__init__(
            **sizes, width=width, depth=depth, dropout=dropout, layout=layout, weights=weights, order=order
        )
        self.pieces = list(weights)
        self.is_aided = any(piece in weights for piece in OF_KNOWN)
        self.numbers = layout["numbers"]
        self.rows_at_once = min(max(_CELLS_AT_ONCE // (NEIGHBOURS * inputs), 64), 512)
        self.cells = Cells(**layout, width=width, depth=depth, dropout=dropout)
        self.known = Known(inputs, known) if known else None
        self.cleared = Cleared(inputs, cleared) if cleared else None
        self.ranks, self.mixture = Ranks(inputs, prototypes), Mixture(inputs, prototypes)
        unaided = [0.0 if piece in OF_KNOWN else weight for piece, weight in weights.items()]
        self.register_buffer("weights", torch.tensor([unaided, list(weights.values())]), persistent=False)
        self.register_buffer("spread", torch.ones(2, len(weights)))
        self.register_buffer("aid", torch.ones(2))
        self.register_buffer("prototypes", torch.zeros(prototypes, inputs))
        self.register_buffer("surprise", torch.zeros(inputs))
        self.register_buffer("radii", torch.ones(2, prototypes))
        self.register_buffer("emphasis", torch.ones(inputs))
        self.register_buffer("optimism", torch.zeros(2))
        if "activity" in weights:
            self.register_buffer("activity_scale", torch.zeros(2, inputs))
        if "extremes" in weights:
            self.register_buffer("tails", torch.zeros(3, inputs))
        self._index()
        self.register_load_state_dict_post_hook(Graded._index)

    @property
    def stored_rows(self) -> dict[str, int]:
        return {"prototypes": self.settings["prototypes"], "known_anomalies": self.settings["known"]}

    def ranked(self, features: Tensor, places: Tensor | None = None) -> Tensor:
        return self.ranks(features, places) * self.emphasis

    # Scoring

    def anomaly_score(self, features: Tensor) -> Tensor:
        return self._score(features, self.evidence(features))

    def _score(self, features: Tensor, evidence: Tensor) -> Tensor:
        unaided, aided = self._sums(evidence)
        scale, shift = self.aid
        scores = torch.maximum(unaided, scale * aided + shift) if self.is_aided else unaided
        return scores - self.cleared.relief(features) if self.cleared else scores

    def evidence(self, features: Tensor) -> Tensor:
        """(rows, pieces)."""
        with torch.autocast(features.device.type, enabled=False):
            size = self.rows_at_once * _GPU_FACTOR if features.is_cuda else self.rows_at_once
            return torch.cat([_totals(self._pieces(block)) for block in features.split(size)])

    def grounds(self, features: Tensor, to_normal: Tensor) -> tuple[Tensor, list[Ground]]:
        """The scores of one block of rows, and what each piece has to do with them. `to_normal` is in ranks."""
        found = self._pieces(features)
        evidence, (mean, deviation), (scale, shift) = _totals(found), self.spread, self.aid
        unaided, aided = self._sums(evidence)
        counts_aid = (scale * aided + shift > unaided)[:, None] & self.is_aided
        weights = torch.where(counts_aid, scale * self.weights[1], self.weights[0])
        rises = ((evidence - mean) / deviation * weights).relu().unbind(dim=1)
        grounds = [Ground(rise, each.parts(to_normal)) for rise, each in zip(rises, found, strict=True)]
        return self._score(features, evidence), grounds

    def _pieces(self, features: Tensor) -> list[Evidence]:
        """Only those that have a weight are worked out."""
        if self.pieces == ["extremes"]:  # it needs no search for neighbours
            return [self._extremes(features)]
        places = self.ranks.locate(features)
        ranked = self.ranked(features, places)
        formulas = self._formulas(features, places, ranked, self.in_ranks.around(ranked))
        return [formulas[name]() for name in self.pieces]

    def _formulas(self, features: Tensor, places: Tensor, ranked: Tensor, near: Neighbourhood) -> Formulas:
        is_known, numbers = cache(lambda: self.ranks.is_known(features, places, near.is_own)), self.numbers
        is_lone_prototype = near.is_own & (near.offsets[:, 0].abs().amax(dim=1) > 0)
        named: Formulas = {
            "cells": lambda: self._cells(features, is_lone_prototype * self.optimism[1]),
            "new values": lambda: pieces.new_values(is_known(), self.surprise),
            "stray values": lambda: pieces.stray_values(is_known()[:, :numbers], places[:numbers], self.local_surprise),
            "gaps": lambda: pieces.gaps(near),
            "changes": lambda: pieces.changes(near),
            "disagreement": lambda: pieces.disagreement(near),
            "isolation": lambda: Evidence(pieces.isolation(near, self.radii[0])),
            "mixture": lambda: Evidence(
                self.mixture(ranked) + is_lone_prototype * self.optimism[0], partial(self.mixture.falls, ranked)
            ),
            "remoteness": lambda: Evidence(pieces.remoteness(ranked, self.crowd)),
            "activity": lambda: pieces.activity(features, *self.activity_scale),
            "extremes": lambda: self._extremes(features),
        }
        if "residual" in self.pieces or "ratio" in self.pieces:
            near_by_range = self.in_range.around(by_range(features) * self.emphasis)
            named["residual"] = lambda: Evidence(pieces.residual(near_by_range, self.radii[1]))
            named["ratio"] = lambda: Evidence(pieces.ratio(near_by_range, self.radii[1]))
        if known := self.known:
            named["likeness"] = lambda: Evidence(known.likeness(ranked))
            named["closeness"] = lambda: Evidence(known.closeness(ranked, near))
        return named

    def _cells(self, features: Tensor, optimism: Tensor) -> Evidence:
        logits = self.cells(features)
        return Evidence(logits.logsumexp(dim=1) + optimism, lambda _: self.cells.by_feature(logits.softmax(dim=1)))

    def _extremes(self, features: Tensor) -> Evidence:
        centre, above, below = self.tails
        return pieces.extremes(features, centre, above, below, self.settings["order"])

    def _sums(self, evidence: Tensor) -> tuple[Tensor, ...]:
        mean, deviation = self.spread
        return (((evidence - mean) / deviation)[:, None] * self.weights).sum(dim=2).unbind(dim=1)

    # Before training

    def fit(
        self, prototypes: Tensor, population: Tensor, known: Tensor, cleared: Tensor, inputs: Sequence[EncodedFeature]
    ) -> None:
        """All that needs no gradient, on the CPU. `population` is a larger sample of the normal rows."""
        edges = accumulate(self.settings["layout"]["categories"], initial=self.numbers)
        blocks = [slice(start, stop) for start, stop in pairwise(edges)]
        self.prototypes = prototypes
        self.ranks = Ranks.of(prototypes, population)
        self.emphasis = emphasis(population, blocks)
        self._index()
        ranked = self.in_ranks.rows
        self.radii = torch.stack([each.radii(self.rows_at_once) for each in (self.in_ranks, self.in_range)])
        self.surprise = pieces.surprise(prototypes, self.numbers, blocks)
        self.mixture.fit(ranked)
        self.optimism[0] = optimism(ranked)
        self.cells.fit(population)
        if self.known:
            self.known.fit(self.ranked(known), ranked)
        if self.cleared:
            self.cleared.fit(cleared, prototypes)
        if "activity" in self.pieces:
            self.activity_scale = pieces.activity_scale(population, inputs)
        if "extremes" in self.pieces:
            self.tails[:, : self.numbers] = pieces.tails(inputs[: self.numbers])

    def _index(self, *_: object) -> None:
        """What follows from the stored buffers, and so is not saved."""
        ranked = self.ranked(self.prototypes)
        self.in_ranks, self.in_range = Points(ranked), Points(by_range(self.prototypes) * self.emphasis)
        self.crowd = Points(ranked[:CROWD_ROWS])
        local_surprise = pieces.local_surprise(self.ranks.values[: self.numbers], self.prototypes)
        self.register_buffer("local_surprise", local_surprise, persistent=False)

    # After training, in this order

    def allow_for_optimism(self, fitted: Tensor, new: Tensor) -> None:
        """Measure how much higher the cell classifier scores new normal rows than those that it was trained on."""
        excess = self.cells.anomaly_score(new).median() - self.cells.anomaly_score(fitted).median()
        self.optimism[1] = excess.relu()

    def standardise(self, normal: Tensor, skill_kept: float = 1.0, exempt: Collection[str] = ()) -> None:
        """Put the pieces on one scale, by their spread over these rows, and turn down those that have shown little.

        `skill_kept` is the cell classifier's, from 0 to 1. The pieces that are `exempt` count in full.

        The second sum is scaled so that 4% of the rows pass the level that 1% pass in the first. That share of the
        false alarms stays with anomalies of other kinds than the known ones.
        """
        evidence = self.evidence(normal)
        deviation, mean = torch.std_mean(evidence, dim=0, correction=0)
        if "extremes" in self.pieces:  # an incident among these rows must not turn it down
            deviation[self.pieces.index("extremes")] = _DEVIATION_OF_SURPRISES
        deviation = deviation.clamp_min(0.02)
        credit = torch.ones_like(deviation)
        for place, piece in enumerate(self.pieces):
            if piece == "cells" and piece not in exempt:
                credit[place] = skill_kept**2
            elif piece in _OF_NEW_VALUES and piece not in exempt:
                credit[place] = pieces.rarity(mean[place], deviation[place])
        self.spread.copy_(torch.stack([mean, deviation / credit.clamp_min(_LEAST_CREDIT)]))
        unaided, aided = (each.float() for each in self._sums(evidence))
        scale = _above_median(unaided, 0.99) / _above_median(aided, 0.96)
        self.aid.copy_(torch.stack([scale, unaided.median() - scale * aided.median()]))

    def relieve(self, normal: Tensor, false_alerts: Tensor) -> None:
        """Take from each false alert what it scores above a usual row."""
        if self.cleared:
            self.cleared.excess.zero_()
            excess = self.anomaly_score(false_alerts) - self.anomaly_score(normal).median()
            self.cleared.excess.copy_(excess.relu())


def emphasis(rows: Tensor, blocks: Sequence[slice]) -> Tensor:
    """For each feature. In a column of many categories it is usual for rows to differ, so a difference counts less."""
    factors = torch.ones(rows.shape[1])
    for block in blocks:
        variety = torch.special.entr(rows[:, block].mean(dim=0)).sum().exp()  # as of so many equally common categories
        factors[block] = (_FEW_CATEGORIES / variety).clamp_max(1)
    return factors


def _totals(found: Sequence[Evidence]) -> Tensor:
    return torch.stack([each.total for each in found], dim=1)


def _above_median(scores: Tensor, quantile: float) -> Tensor:
    return (scores.quantile(quantile) - scores.median()).clamp_min(0.01)
