"""What the graded classifier keeps of the normal rows, and which of it each piece of evidence is given."""

from collections.abc import Callable

import torch
from torch import Tensor

from ocad.networks.graded import pieces
from ocad.networks.graded.cleared import Cleared
from ocad.networks.graded.combiner import Combiner
from ocad.networks.graded.known import Known
from ocad.networks.graded.mixture import Mixture
from ocad.networks.graded.neighbours import NEIGHBOURS, Neighbourhood, Points
from ocad.networks.graded.views import Ranks, by_range
from ocad.networks.perceptron import layers

CROWD_ROWS = 512
_CLUES = 5
_CELLS_AT_ONCE = 1 << 20


class Graded(Combiner, kind="graded_2"):
    is_smooth = False
    needs_clipping = False

    prototypes: Tensor
    """Normal rows, as features. The first `CROWD_ROWS` are a fair sample."""
    surprise: Tensor
    """(features,): what a value that no prototype has counts for."""
    radii: Tensor
    """(2, prototypes): each one's mean distance to its neighbours, in the rank view and in the range view."""
    clue_spread: Tensor
    activity_scale: Tensor
    """(2, features): the mean of each count of a window, and 1 over its deviation. Other features have 0."""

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
    ) -> None:
        sizes = {"inputs": inputs, "prototypes": prototypes, "known": known, "cleared": cleared}
        super().__init__(weights, **sizes, width=width, depth=depth, levels=levels, dropout=dropout)
        self.rows_at_once = min(max(_CELLS_AT_ONCE // (NEIGHBOURS * inputs), 16), 512)
        self.classify = layers([2 * inputs + _CLUES, *[width] * (depth - 1), levels], "silu", dropout)
        self.known = Known(inputs, known) if known else None
        self.cleared = Cleared(inputs, cleared) if cleared else None
        self.ranks, self.mixture = Ranks(inputs, prototypes), Mixture(inputs, prototypes)
        self.register_buffer("prototypes", torch.zeros(prototypes, inputs))
        self.register_buffer("surprise", torch.zeros(inputs))
        self.register_buffer("radii", torch.ones(2, prototypes))
        self.register_buffer("clue_spread", torch.ones(2, _CLUES))
        if "activity" in weights:
            self.register_buffer("activity_scale", torch.zeros(2, inputs))
        self._index()
        self.register_load_state_dict_post_hook(Graded._index)

    @property
    def stored_rows(self) -> dict[str, int]:
        return {"prototypes": self.settings["prototypes"], "known_anomalies": self.settings["known"]}

    def _index(self, *_: object) -> None:
        ranked = self.ranks(self.prototypes)
        self.in_ranks, self.in_range = Points(ranked), Points(by_range(self.prototypes))
        self.crowd = Points(ranked[:CROWD_ROWS])

    def fit(self, prototypes: Tensor, population: Tensor, known: Tensor) -> None:
        """All that needs no gradient, on the CPU. `population` is a larger sample of the normal rows."""
        self.prototypes, self.ranks = prototypes, Ranks.of(prototypes, population)
        self._index()
        ranked = self.in_ranks.rows
        self.mixture.fit(ranked)
        self.radii = torch.stack([each.radii(self.rows_at_once) for each in (self.in_ranks, self.in_range)])
        blocks = ranked[:CROWD_ROWS].split(self.rows_at_once)
        clues = torch.cat([_clues(self.in_ranks.around(block)) for block in blocks])
        self.clue_spread = torch.stack([clues.mean(dim=0), 2 * clues.std(dim=0, correction=0) + 0.5])
        if self.known:
            self.known.fit(self.ranks(known), ranked)

    def logits(self, ranked: Tensor, sources: Tensor) -> Tensor:
        """Of the levels, for rows that were made by corrupting `sources`."""
        with torch.no_grad(), torch.autocast(ranked.device.type, enabled=False):
            inputs = []
            for rows, source in zip(ranked.split(self.rows_at_once), sources.split(self.rows_at_once), strict=True):
                near = self.in_ranks.around(rows, source)
                inputs.append(self._inputs(rows, near, _clues(near)))
        return self.classify(torch.cat(inputs))

    def evidence(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return torch.cat([self._evidence(block) for block in features.split(self.rows_at_once)])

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
        return self.ranks(features)

    def _evidence(self, features: Tensor) -> Tensor:
        """Only the pieces that have a weight are worked out."""
        places = self.ranks.locate(features)
        ranked = self.ranks(features, places)
        near = self.in_ranks.around(ranked)
        clues, known = _clues(near), self.known
        named: dict[str, Callable[[], Tensor]] = {
            "level": lambda: pieces.level(self.classify(self._inputs(ranked, near, clues))),
            "new values": lambda: pieces.new_values(self.ranks.is_known(features, places, near.is_own), self.surprise),
            "gaps": lambda: clues[:, 0],
            "changes": lambda: clues[:, 1],
            "disagreement": lambda: clues[:, 2],
            "isolation": lambda: pieces.isolation(near, self.radii[0]),
            "mixture": lambda: self.mixture(ranked),
            "remoteness": lambda: pieces.remoteness(ranked, self.crowd),
            "activity": lambda: pieces.activity(features, *self.activity_scale),
        }
        if "residual" in self.pieces or "ratio" in self.pieces:
            near_by_range = self.in_range.around(by_range(features))
            named["residual"] = lambda: pieces.residual(near_by_range, self.radii[1])
            named["ratio"] = lambda: pieces.ratio(near_by_range, self.radii[1])
        if known:
            named["likeness"] = lambda: known.likeness(ranked)
            named["closeness"] = lambda: known.closeness(ranked, near)
        return torch.stack([named[name]() for name in self.pieces], dim=1)

    def _inputs(self, ranked: Tensor, near: Neighbourhood, clues: Tensor) -> Tensor:
        mean, deviation = self.clue_spread
        return torch.cat([ranked, (clues - mean) / deviation, (near.gaps + 0.01).log() / 2 + 1], dim=1)


def _clues(near: Neighbourhood) -> Tensor:
    """What the classifier is told of a row's neighbours: three of the pieces, and two log distances."""
    distances = [(each + 0.01).log() for each in (near.distances[:, 0], near.distances.mean(dim=1))]
    return torch.stack([pieces.gaps(near), pieces.changes(near), pieces.disagreement(near), *distances], dim=1)
