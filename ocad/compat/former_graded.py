"""The networks of earlier `graded` detectors. They are kept so that those score as they did, and are never trained."""

from typing import Any

import torch
from torch import Tensor, nn

from ocad.networks.base import Network
from ocad.networks.graded import Graded, pieces
from ocad.networks.graded.neighbours import Neighbourhood
from ocad.networks.graded.network import Formulas
from ocad.networks.layers import layers

NEIGHBOURS = 8
_SCORED_NEIGHBOURS = 5
_CLUES = 5


def level(logits: Tensor) -> Tensor:
    """The root of the level of corruption that the classifier expects, from 0 to 1."""
    chances = logits.softmax(dim=1)
    levels = torch.linspace(0, 1, chances.shape[1], device=logits.device, dtype=chances.dtype)
    return ((chances * levels).sum(dim=1) + 1e-8).sqrt()


class Scale(nn.Module):
    """Standardises. With `compress`, it first takes asinh of the distance from the median, which tames heavy tails."""

    median: Tensor
    unit: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int, compress: bool) -> None:
        super().__init__()
        self.compress = compress
        for name in ("median", "unit", "mean", "deviation"):
            self.register_buffer(name, torch.ones(width))

    def _bend(self, features: Tensor) -> Tensor:
        if not self.compress:
            return features
        # asinh by its definition, which torch computes several times faster than its own asinh.
        x = ((features - self.median) / self.unit).clamp(-1e18, 1e18)
        return torch.copysign(torch.log(x.abs() + torch.sqrt(x * x + 1)), x)

    def forward(self, features: Tensor) -> Tensor:
        return (self._bend(features) - self.mean) / self.deviation


class View(nn.Module):
    """One scaling of the rows, the prototypes in it, and a classifier of corruption levels."""

    prototypes: Tensor
    near: Tensor
    """The offset, mean and deviation that standardise log distances."""
    varying: Tensor
    """The features on which the prototypes differ. Any other, such as a rare category, cannot change their order."""

    def __init__(
        self, inputs: int, prototypes: int, hidden: list[int], levels: int, dropout: float, compress: bool
    ) -> None:
        super().__init__()
        self.scale, self.neighbours = Scale(inputs, compress), max(1, min(NEIGHBOURS, prototypes - 1))
        self.classify = layers([inputs + self.neighbours, *hidden, levels], "silu", dropout)
        self.register_buffer("prototypes", torch.zeros(prototypes, inputs))
        self.register_buffer("near", torch.ones(3))
        self.register_buffer("varying", torch.arange(inputs), persistent=False)
        self.register_load_state_dict_post_hook(View._find_varying)

    def _find_varying(self, *_: object) -> None:
        self.varying = (self.prototypes.amin(dim=0) < self.prototypes.amax(dim=0)).nonzero().squeeze(1)

    def nearest(self, scaled: Tensor) -> tuple[Tensor, Tensor]:
        """The distances to the nearest prototypes, ascending, and their positions."""
        with torch.no_grad(), torch.autocast(scaled.device.type, enabled=False):
            points = self.prototypes.index_select(1, self.varying)
            ranking = torch.addmm(points.square().sum(dim=1), scaled.index_select(1, self.varying), points.T, alpha=-2)
            nearest = ranking.topk(self.neighbours, largest=False).indices
        # Measured again directly: the expanded square above loses small distances to rounding.
        offsets = self.prototypes.index_select(0, nearest.flatten()).unflatten(0, nearest.shape).sub_(scaled[:, None])
        return torch.linalg.vector_norm(offsets, dim=2), nearest

    def forward(self, scaled: Tensor, distances: Tensor) -> Tensor:
        """The logits of the levels."""
        offset, mean, deviation = self.near
        return self.classify(torch.cat([scaled, ((distances + offset).log() - mean) / deviation], dim=1))


class TwoViews(Network, kind="graded"):
    """Formats 1 and 2. Two views, plain and with tails compressed. The score adds four standardised pieces."""

    decides_at_zero = False
    spread: Tensor
    """(2, 4): the mean and deviation of each piece on normal rows."""
    isolation: Tensor
    """What each prototype adds to the distances to it, so that an anomaly among the fitting rows vouches for none."""

    def __init__(
        self, inputs: int, prototypes: int, width: int, depth: int, levels: int, dropout: float, weights: list[float]
    ) -> None:
        size = {"inputs": inputs, "prototypes": prototypes, "width": width, "depth": depth, "levels": levels}
        super().__init__(**size, dropout=dropout, weights=weights)
        hidden = [width] * (depth - 1)
        self.plain = View(inputs, prototypes, hidden, levels, dropout, compress=False)
        self.compressed = View(inputs, prototypes, hidden, levels, dropout, compress=True)
        self.register_buffer("spread", torch.stack([torch.zeros(4), torch.ones(4)]))
        self.register_buffer("isolation", torch.zeros(prototypes))

    @property
    def stored_rows(self) -> dict[str, int]:
        return {"prototypes": self.settings["prototypes"]}

    def evidence(self, features: Tensor) -> Tensor:
        """(rows, 4): the root of each view's expected level, and log distances to the nearest prototypes and the mean.

        A classifier is sure of anything far out, so the distances have to rank such rows.
        """
        found = []
        for view in (self.plain, self.compressed):
            scaled = view.scale(features)
            distances, nearest = view.nearest(scaled)
            found.append(level(view(scaled, distances)))
        found.append(((distances + self.isolation[nearest])[:, :_SCORED_NEIGHBOURS].mean(dim=1) + 1e-3).log())
        found.append((scaled.square().mean(dim=1) + 1e-3).log())
        return torch.stack(found, dim=1)

    def anomaly_score(self, features: Tensor) -> Tensor:
        mean, deviation = self.spread
        return ((self.evidence(features) - mean) / deviation * features.new_tensor(self.settings["weights"])).sum(dim=1)


class WithLevels(Graded, kind="graded_levels"):
    """Up to format 5, with the piece `level`: a classifier of how far a row was corrupted.

    Before format 4 it has no `layout`, and no cell classifier.
    """

    clue_spread: Tensor

    def __init__(self, levels: int, cleared: int = 0, layout: dict[str, Any] | None = None, **settings: Any) -> None:
        super().__init__(**settings, cleared=cleared, layout=layout or {"numbers": 1, "categories": [], "gaps": []})
        self.settings |= {"levels": levels, "layout": layout}
        inputs, hidden = settings["inputs"], [settings["width"]] * (settings["depth"] - 1)
        self.classify = layers([2 * inputs + _CLUES, *hidden, levels], "silu", settings["dropout"])
        self.register_buffer("clue_spread", torch.ones(2, _CLUES))
        if not layout:
            del self.cells
            self.numbers = 0
            self.register_buffer("emphasis", self.emphasis, persistent=False)
            self.register_buffer("optimism", self.optimism, persistent=False)

    def _formulas(self, features: Tensor, places: Tensor, ranked: Tensor, near: Neighbourhood) -> Formulas:
        return super()._formulas(features, places, ranked, near) | {
            "level": lambda: pieces.Evidence(self._level(ranked, near))
        }

    def _level(self, ranked: Tensor, near: Neighbourhood) -> Tensor:
        """Of a row's neighbours, the classifier is told three of the pieces, two log distances, and the gaps."""
        distances = [(each + 0.01).log() for each in (near.distances[:, 0], near.distances.mean(dim=1))]
        counts = [piece(near).total for piece in (pieces.gaps, pieces.changes, pieces.disagreement)]
        clues = torch.stack([*counts, *distances], dim=1)
        mean, deviation = self.clue_spread
        inputs = torch.cat([ranked, (clues - mean) / deviation, (near.gaps + 0.01).log() / 2 + 1], dim=1)
        return level(self.classify(inputs))


def has_level_network(network: dict[str, Any]) -> bool:
    """`network` has the `kind` and `settings` that a detector file or a checkpoint stores."""
    settings = network["settings"]
    return network["kind"] == Graded.kind and ("level" in settings["weights"] or not settings.get("layout"))


def upgrade_network(network: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Up to format 5, `Graded` stored a setting and a buffer of the level network even where it had none.

    Up to format 6, the norm of its piece `extremes` had the order 8.
    """
    if network["kind"] in (Graded.kind, WithLevels.kind):
        network["settings"].setdefault("order", 8)
    if has_level_network(network):
        network["kind"] = WithLevels.kind
    elif network["kind"] == Graded.kind:
        network["settings"].pop("levels", None)
        tensors.pop("network.clue_spread", None)
