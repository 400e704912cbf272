"""What the graded classifier keeps of the normal rows, and which of it each piece of evidence is given."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ocad.networks.cells import Cells
from ocad.networks.graded import pieces
from ocad.networks.graded.cleared import Cleared
from ocad.networks.graded.combiner import Combiner
from ocad.networks.graded.known import Known
from ocad.networks.graded.mixture import Mixture, optimism
from ocad.networks.graded.neighbours import NEIGHBOURS, Neighbourhood, Points
from ocad.networks.perceptron import layers
from ocad.networks.views import Ranks, by_range

CROWD_ROWS = 512
_CLUES = 5
_CELLS_AT_ONCE = 1 << 20
_GPU_FACTOR = 16  # more rows at once, since each block takes hundreds of operations


class Graded(Combiner, kind="graded_2"):
    is_smooth = False
    needs_clipping = False

    cells: Cells | None
    classify: nn.Module | None
    """Names the level to which a row was corrupted."""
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
    clue_spread: Tensor
    activity_scale: Tensor
    """(2, features): the mean of each count of a window, and 1 over its deviation. Other features have 0."""
    tails: Tensor
    """(3, features): the centre of each feature of the context, and 1 over its deviation above that and below."""

    def __init__(
        self,
        inputs: int,
        prototypes: int,
        known: int,
        width: int,
        depth: int,
        levels: int,
        dropout: float,
        weights: dict[str, float],
        cleared: int = 0,
        layout: dict[str, Any] | None = None,
    ) -> None:
        """`layout` is as `Cells` takes it. Detectors from files before format 4 have none."""
        sizes = {"inputs": inputs, "prototypes": prototypes, "known": known, "cleared": cleared}
        super().__init__(weights, **sizes, width=width, depth=depth, levels=levels, dropout=dropout, layout=layout)
        self.rows_at_once = min(max(_CELLS_AT_ONCE // (NEIGHBOURS * inputs), 16), 512)
        self.classify = self.cells = None
        if "level" in weights or not layout:
            self.classify = layers([2 * inputs + _CLUES, *[width] * (depth - 1), levels], "silu", dropout)
        if layout:
            self.cells = Cells(**layout, width=width, depth=depth, dropout=dropout)
        self.known = Known(inputs, known) if known else None
        self.cleared = Cleared(inputs, cleared) if cleared else None
        self.ranks, self.mixture = Ranks(inputs, prototypes), Mixture(inputs, prototypes)
        self.register_buffer("prototypes", torch.zeros(prototypes, inputs))
        self.register_buffer("surprise", torch.zeros(inputs))
        self.register_buffer("radii", torch.ones(2, prototypes))
        self.register_buffer("clue_spread", torch.ones(2, _CLUES))
        self.register_buffer("emphasis", torch.ones(inputs), persistent=layout is not None)
        self.register_buffer("optimism", torch.zeros(2), persistent=layout is not None)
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

    def _index(self, *_: object) -> None:
        ranked = self.ranked(self.prototypes)
        self.in_ranks, self.in_range = Points(ranked), Points(by_range(self.prototypes) * self.emphasis)
        self.crowd = Points(ranked[:CROWD_ROWS])
        numbers = self.ranks.values[: self.settings["layout"]["numbers"] if self.cells else 0]
        self.register_buffer("local_surprise", pieces.local_surprise(numbers, self.prototypes), persistent=False)

    def fit(self, prototypes: Tensor, population: Tensor, known: Tensor) -> None:
        """All that needs no gradient, on the CPU. `population` is a larger sample of the normal rows."""
        self.prototypes, self.ranks = prototypes, Ranks.of(prototypes, population)
        self._index()
        ranked = self.in_ranks.rows
        self.mixture.fit(ranked)
        self.radii = torch.stack([each.radii(self.rows_at_once) for each in (self.in_ranks, self.in_range)])
        if self.classify:
            blocks = ranked[:CROWD_ROWS].split(self.rows_at_once)
            clues = torch.cat([_clues(self.in_ranks.around(block)) for block in blocks])
            self.clue_spread = torch.stack([clues.mean(dim=0), 2 * clues.std(dim=0, correction=0) + 0.5])
        if self.cells:
            self.cells.fit(population)
            self.optimism[0] = optimism(ranked)
        if self.known:
            self.known.fit(self.ranked(known), ranked)

    def logits(self, ranked: Tensor, sources: Tensor) -> Tensor:
        """Of the levels, for rows that were made by corrupting `sources`."""
        assert self.classify
        with torch.no_grad(), torch.autocast(ranked.device.type, enabled=False):
            inputs = []
            for rows, source in zip(ranked.split(self.rows_at_once), sources.split(self.rows_at_once), strict=True):
                inputs.append(self._inputs(rows, self.in_ranks.around(rows, source)))
        return self.classify(torch.cat(inputs))

    def evidence(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            size = self.rows_at_once * _GPU_FACTOR if features.is_cuda else self.rows_at_once
            return torch.cat([self._evidence(block) for block in features.split(size)])

    def anomaly_score(self, features: Tensor) -> Tensor:
        scores = super().anomaly_score(features)
        return scores - self.cleared.relief(features) if self.cleared else scores

    def relieve(self, normal: Tensor, false_alerts: Tensor) -> None:
        """Once the pieces are standardised, take from each false alert what it scores above a usual row."""
        if self.cleared:
            self.cleared.excess.zero_()
            excess = self.anomaly_score(false_alerts) - self.anomaly_score(normal).median()
            self.cleared.excess.copy_(excess.relu())

    def comparable(self, features: Tensor, normal: Tensor) -> Tensor:
        return self.ranked(features)

    def _evidence(self, features: Tensor) -> Tensor:
        """Only the pieces that have a weight are worked out."""
        places = self.ranks.locate(features)
        ranked = self.ranked(features, places)
        near = self.in_ranks.around(ranked)
        is_known, numbers = self.ranks.is_known(features, places, near.is_own), len(self.local_surprise)
        is_lone_prototype = near.is_own & (near.distances[:, 0] > 0)
        named: dict[str, Callable[[], Tensor]] = {
            "new values": lambda: pieces.new_values(is_known, self.surprise),
            "stray values": lambda: pieces.stray_values(is_known[:, :numbers], places[:numbers], self.local_surprise),
            "gaps": lambda: pieces.gaps(near),
            "changes": lambda: pieces.changes(near),
            "disagreement": lambda: pieces.disagreement(near),
            "isolation": lambda: pieces.isolation(near, self.radii[0]),
            "mixture": lambda: self.mixture(ranked) + is_lone_prototype * self.optimism[0],
            "remoteness": lambda: pieces.remoteness(ranked, self.crowd),
            "activity": lambda: pieces.activity(features, *self.activity_scale),
            "extremes": lambda: pieces.extremes(features, *self.tails),
        }
        if "residual" in self.pieces or "ratio" in self.pieces:
            near_by_range = self.in_range.around(by_range(features) * self.emphasis)
            named["residual"] = lambda: pieces.residual(near_by_range, self.radii[1])
            named["ratio"] = lambda: pieces.ratio(near_by_range, self.radii[1])
        if cells := self.cells:
            named["cells"] = lambda: cells.anomaly_score(features) + is_lone_prototype * self.optimism[1]
        if classify := self.classify:
            named["level"] = lambda: pieces.level(classify(self._inputs(ranked, near)))
        if known := self.known:
            named["likeness"] = lambda: known.likeness(ranked)
            named["closeness"] = lambda: known.closeness(ranked, near)
        return torch.stack([named[name]() for name in self.pieces], dim=1)

    def _inputs(self, ranked: Tensor, near: Neighbourhood) -> Tensor:
        mean, deviation = self.clue_spread
        return torch.cat([ranked, (_clues(near) - mean) / deviation, (near.gaps + 0.01).log() / 2 + 1], dim=1)


def _clues(near: Neighbourhood) -> Tensor:
    """What the classifier is told of a row's neighbours: three of the pieces, and two log distances."""
    distances = [(each + 0.01).log() for each in (near.distances[:, 0], near.distances.mean(dim=1))]
    return torch.stack([pieces.gaps(near), pieces.changes(near), pieces.disagreement(near), *distances], dim=1)
