"""The classifier of corruption levels, the evidence beside it, and their sum."""

import torch
from torch import Tensor

from ocad.networks.base import Network
from ocad.networks.graded.cleared import Cleared
from ocad.networks.graded.known import Known
from ocad.networks.graded.mixture import Mixture
from ocad.networks.graded.neighbours import NEIGHBOURS, Neighbourhood, Points, soft_count
from ocad.networks.graded.views import Ranks, by_range
from ocad.networks.perceptron import layers

_OF_KNOWN = ("likeness", "closeness")
CROWD_ROWS = 512
_CROWD_SHARE = 1 / 15  # more than hidden anomalies are likely to be
_CLUES = 5
_CELLS_AT_ONCE = 1 << 20


def remoteness(ranked: Tensor, crowd: Points) -> Tensor:
    """The log distance to the nearest fifteenth of a sample of rows, which a few anomalies cannot shorten."""
    return crowd.mean_distance(ranked, max(round(_CROWD_SHARE * len(crowd.rows)), min(3, len(crowd.rows)))).log()


class Graded(Network, kind="graded_2"):
    """Its score is a weighted sum of pieces of evidence, each standardised over normal rows.

    Only the pieces that `weights` names are worked out.
    """

    is_smooth = False
    needs_clipping = False

    prototypes: Tensor
    """Normal rows, as features. The first `CROWD_ROWS` are a fair sample."""
    surprise: Tensor
    """(features,): what a value that no prototype has counts for."""
    radii: Tensor
    """(2, prototypes): each one's mean distance to its neighbours, in the rank view and in the range view."""
    clue_spread: Tensor
    spread: Tensor
    """(2, pieces): the mean and deviation of each on normal rows."""
    activity_scale: Tensor
    """(2, features): the mean of each count of a window, and 1 over its deviation. Other features have 0."""
    aid: Tensor
    """The scale and shift of the sum that known anomalies join."""
    weights: Tensor
    """(2, pieces): without the known anomalies' pieces, and with them."""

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
        super().__init__(**sizes, width=width, depth=depth, levels=levels, dropout=dropout, weights=weights)
        self.pieces = list(weights)
        self.rows_at_once = min(max(_CELLS_AT_ONCE // (NEIGHBOURS * inputs), 16), 512)
        self.classify = layers([2 * inputs + _CLUES, *[width] * (depth - 1), levels], "silu", dropout)
        self.known = Known(inputs, known) if known else None
        self.cleared = Cleared(inputs, cleared) if cleared else None
        self.ranks, self.mixture = Ranks(inputs, prototypes), Mixture(inputs, prototypes)
        self.register_buffer("prototypes", torch.zeros(prototypes, inputs))
        self.register_buffer("surprise", torch.zeros(inputs))
        self.register_buffer("radii", torch.ones(2, prototypes))
        self.register_buffer("clue_spread", torch.ones(2, _CLUES))
        self.register_buffer("spread", torch.ones(2, len(self.pieces)))
        self.register_buffer("aid", torch.ones(2))
        unaided = [0.0 if piece in _OF_KNOWN else weight for piece, weight in weights.items()]
        self.register_buffer("weights", torch.tensor([unaided, list(weights.values())]), persistent=False)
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
        clues = torch.cat([self._clues(self.in_ranks.around(block))[0] for block in blocks])
        self.clue_spread = torch.stack([clues.mean(dim=0), 2 * clues.std(dim=0, correction=0) + 0.5])
        if self.known:
            self.known.fit(self.ranks(known), ranked)

    def logits(self, ranked: Tensor, sources: Tensor) -> Tensor:
        """Of the levels, for rows that were made by corrupting `sources`."""
        with torch.no_grad(), torch.autocast(ranked.device.type, enabled=False):
            blocks = zip(ranked.split(self.rows_at_once), sources.split(self.rows_at_once), strict=True)
            inputs = [self._inputs(rows, *self._clues(self.in_ranks.around(rows, source))) for rows, source in blocks]
        return self.classify(torch.cat(inputs))

    def evidence(self, features: Tensor) -> Tensor:
        """(rows, pieces)."""
        with torch.autocast(features.device.type, enabled=False):
            return torch.cat([self._evidence(block) for block in features.split(self.rows_at_once)])

    def anomaly_score(self, features: Tensor) -> Tensor:
        (unaided, aided), (scale, shift) = self._sums(self.evidence(features)), self.aid
        scores = torch.maximum(unaided, scale * aided + shift) if self.known else unaided
        return scores - self.cleared.relief(features) if self.cleared else scores

    def standardise(self, normal: Tensor, cleared: Tensor) -> None:
        """Put the pieces on one scale, by their spread over these rows.

        The sum with known anomalies is scaled so that 4% of the rows pass the level that 1% pass without them. That
        share of the false alarms stays with anomalies of other kinds.
        """
        evidence = self.evidence(normal)
        deviation, mean = torch.std_mean(evidence, dim=0, correction=0)
        self.spread.copy_(torch.stack([mean, deviation.clamp_min(0.02)]))
        unaided, aided = (each.float() for each in self._sums(evidence))
        spans = [(each.quantile(top) - each.median()).clamp_min(0.01) for each, top in ((unaided, 0.99), (aided, 0.96))]
        scale = spans[0] / spans[1]
        self.aid.copy_(torch.stack([scale, unaided.median() - scale * aided.median()]))
        if self.cleared:
            self.cleared.excess.zero_()
            self.cleared.excess.copy_((self.anomaly_score(cleared) - self.anomaly_score(normal).median()).relu())

    def _sums(self, evidence: Tensor) -> tuple[Tensor, ...]:
        mean, deviation = self.spread
        return (((evidence - mean) / deviation)[:, None] * self.weights).sum(dim=2).unbind(dim=1)

    def comparable(self, features: Tensor, normal: Tensor) -> Tensor:
        return self.ranks(features)

    def _evidence(self, features: Tensor) -> Tensor:
        places = self.ranks.locate(features)
        ranked = self.ranks(features, places)
        near = self.in_ranks.around(ranked)
        clues, gaps = self._clues(near)
        chances = self.classify(self._inputs(ranked, clues, gaps)).softmax(dim=1)
        levels = torch.linspace(0, 1, chances.shape[1], device=features.device, dtype=chances.dtype)
        pieces = {
            "level": ((chances * levels).sum(dim=1) + 1e-8).sqrt(),
            "gaps": clues[:, 0],
            "changes": clues[:, 1],
            "disagreement": clues[:, 2],
            "isolation": (self.radii[0][near.positions].mean(dim=1) + 0.01).log(),
            "mixture": self.mixture(ranked),
        }
        if "new values" in self.pieces:
            pieces["new values"] = (~self.ranks.is_known(features, places, near.is_own) * self.surprise).sum(dim=1)
        if "residual" in self.pieces:
            pieces["residual"], pieces["ratio"] = self._in_range_view(features)
        if "remoteness" in self.pieces:
            pieces["remoteness"] = remoteness(ranked, self.crowd)
        if "activity" in self.pieces:  # ranks tell ten times the usual from a thousand times by little
            mean, scale = self.activity_scale
            pieces["activity"] = torch.linalg.vector_norm(((features - mean) * scale).relu(), dim=1)
        if self.known:
            pieces["likeness"], pieces["closeness"] = self.known.likeness(ranked), self.known.closeness(ranked, near)
        return torch.stack([pieces[name] for name in self.pieces], dim=1)

    def _in_range_view(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The logs of the residual, and of the distance to the neighbours over their own to theirs."""
        near, small = self.in_range.around(by_range(features)), 0.01 * self.radii[1].mean() + 1e-6
        ours, theirs = near.distances.mean(dim=1), self.radii[1][near.positions].mean(dim=1)
        return (near.residual() + small).log(), ((ours + 30 * small) / (theirs + 30 * small)).log()

    @staticmethod
    def _clues(near: Neighbourhood) -> tuple[Tensor, Tensor]:
        """What the classifier is told of a row's neighbours: a few figures, and the gap in each feature."""
        gaps = near.gaps()
        distances = [(each + 0.01).log() for each in (near.distances[:, 0], near.distances.mean(dim=1))]
        return torch.stack([soft_count(gaps), near.changes(), near.disagreement(), *distances], dim=1), gaps

    def _inputs(self, ranked: Tensor, clues: Tensor, gaps: Tensor) -> Tensor:
        mean, deviation = self.clue_spread
        return torch.cat([ranked, (clues - mean) / deviation, (gaps + 0.01).log() / 2 + 1], dim=1)
