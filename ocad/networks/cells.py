"""A network that says of each cell of a row whether it is wrong, given the others."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ocad.networks.base import Network
from ocad.networks.layers import layers, linear
from ocad.networks.views import Ranks

_KNOWN_VALUES = 128
_HATS, _LAST_HAT = 7, 2.5  # in normal quantiles
_NUMBER_TERMS = _HATS + 4
MOST_CATEGORIES, _FORECAST_CATEGORIES = 32, 8
_FEWEST_ROWS, _SMALLEST_SHARE = 15, 0.02  # a category needs one or the other, or the network would learn its rows
_MOST_FACTORS, _ROWS_FOR_A_FACTOR = 128, 10
NEVER_WRONG = -30.0


class Numbers(nn.Module):
    """Describes each number by terms that suit any distribution. With `trims`, the range leaves out the extremes."""

    centre: Tensor
    spread: Tensor
    """The median distance to the centre, of the values that are not on it."""

    def __init__(self, count: int, trims: bool) -> None:
        super().__init__()
        self.trims = trims
        self.ranks = Ranks(count, _KNOWN_VALUES)
        self.register_buffer("centre", torch.zeros(count))
        self.register_buffer("spread", torch.ones(count))

    def fit(self, values: Tensor) -> None:
        evenly = torch.linspace(0, len(values) - 1, _KNOWN_VALUES).round().long()
        self.ranks = Ranks.of(values.sort(dim=0).values[evenly], values)
        self.centre = values.median(dim=0).values
        distances = (values - self.centre).abs()
        self.spread = distances.where(distances > 0, torch.nan).nanmedian(dim=0).values.nan_to_num(1).clamp_min(1e-20)

    def sizes(self, values: Tensor) -> Tensor:
        """Linear near the centre and logarithmic far from it, so that both sums and products are easy to learn."""
        scaled = ((values - self.centre) / (3 * self.spread)).clamp(-1e3, 1e3)
        return scaled.sign() * (scaled.abs() + (scaled.square() + 1).sqrt()).log()  # torch's asinh is far slower

    def forward(self, values: Tensor, sizes: Tensor, is_gap: Tensor) -> Tensor:
        """(rows, numbers, terms): hats over the rank, the rank, the size, how far out of range, and if it is a gap."""
        ranked = self.ranks(values).clamp(-4, 4)
        knots = torch.linspace(-_LAST_HAT, _LAST_HAT, _HATS, device=values.device, dtype=values.dtype)
        hats = (
            1 - (ranked.clamp(-_LAST_HAT, _LAST_HAT)[:, None] - knots[:, None]).abs() / (knots[1] - knots[0])
        ).relu()
        inside = values.clamp(self.ranks.values[:, 1], self.ranks.values[:, -2]) if self.trims else values.clamp(0, 1)
        beyond = (3 * (values - inside).abs() / self.spread).clamp_max(30).log1p()
        terms = torch.cat([hats, torch.stack([ranked, sizes, beyond], dim=1)], dim=1)
        return torch.cat([terms * (1 - is_gap[:, None]), is_gap[:, None]], dim=1).mT.contiguous()


class Categories(nn.Module):
    """Describes each categorical column by its commonest categories, and one term for all others."""

    common: Tensor
    """(columns, places): positions among the one-hot features."""
    is_taken: Tensor
    """Whether a place has a category."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.sizes, self.places = list(sizes), min(max([*sizes, _FORECAST_CATEGORIES]), MOST_CATEGORIES)
        self.register_buffer("common", torch.zeros(len(sizes), self.places, dtype=torch.long))
        self.register_buffer("is_taken", torch.zeros(len(sizes), self.places))

    def fit(self, one_hot: Tensor) -> None:
        fewest, start = min(_FEWEST_ROWS, _SMALLEST_SHARE * len(one_hot)), 0
        for column, size in enumerate(self.sizes):
            counts, positions = one_hot[:, start : start + size].sum(dim=0).sort(descending=True, stable=True)
            taken = min(int((counts >= fewest).sum()), self.places)
            self.common[column, :taken], self.is_taken[column, :taken] = start + positions[:taken], 1
            start += size

    def forward(self, one_hot: Tensor) -> Tensor:
        """(rows, columns, places + 1)."""
        common = one_hot.index_select(1, self.common.flatten()).unflatten(1, self.common.shape) * self.is_taken
        return torch.cat([common, 1 - common.sum(dim=2, keepdim=True)], dim=2)


class CellNetwork(Network):
    """Its `forward` gives a logit for each cell. A row's score is the log of the odds that some cell is wrong."""

    decides_at_zero = False
    needs_clipping = False

    def anomaly_score(self, features: Tensor) -> Tensor:
        return self(features).logsumexp(dim=1)


class Cells(CellNetwork, kind="cells"):
    """From the whole row it works out, for each cell, a weight for each of that cell's terms. Their sum is its logit.

    Each cell also gets a forecast from the other columns, and its logit rises as that is missed.

    Args:
        numbers: How many features are numeric or binary. They come first.
        categories: The size of each one-hot block after them.
        gaps: The numbers that have a feature at the end to mark a gap.
        copies: How many such networks stand side by side, as a first dimension of the logits.
        trims: Whether the training rows may be wrong, so that their extremes must not set the range.
    """

    marks: Tensor
    other_terms: Tensor
    """A mask that keeps a categorical column out of its own forecast."""

    def __init__(
        self,
        numbers: int,
        categories: list[int],
        gaps: list[int],
        width: int,
        depth: int,
        dropout: float,
        copies: int | None = None,
        trims: bool = False,
    ) -> None:
        super().__init__(numbers=numbers, categories=categories, gaps=gaps, width=width, depth=depth, dropout=dropout)
        self.parts = [numbers, sum(categories), len(gaps)]
        self.numbers, self.categories = Numbers(numbers, trims), Categories(categories)
        self.terms = [numbers * _NUMBER_TERMS, len(categories) * (self.categories.places + 1)]
        self.prior = -1 - math.log(numbers + len(categories))
        self.outputs = [*self.terms, 3 * numbers, len(categories)]
        self.read = layers([sum(self.terms), *[width] * (depth - 1), sum(self.outputs)], "silu", dropout, copies=copies)
        each = [copies] if copies else []
        self.regression = nn.Parameter(torch.zeros(*each, numbers, numbers))
        self.choice = nn.Parameter(torch.zeros(*each, sum(self.terms), len(categories), _FORECAST_CATEGORIES + 1))
        own_terms = torch.eye(len(categories)).repeat_interleave(self.categories.places + 1, dim=0)
        other_terms = torch.cat([torch.ones(self.terms[0], len(categories)), 1 - own_terms])
        self.register_buffer("other_terms", other_terms[:, :, None], persistent=False)
        marks = torch.tensor(gaps, dtype=torch.long)[:, None] == torch.arange(numbers)
        self.register_buffer("marks", marks.float(), persistent=False)

    def fit(self, normal: Tensor) -> None:
        """All that needs no gradient."""
        values, one_hot, _ = normal.split(self.parts, dim=1)
        self.numbers.fit(values)
        self.categories.fit(one_hot)

    def solve_regression(self, normal: Tensor) -> None:
        """In place of training it: as if the numbers were a few common factors plus noise, by probabilistic PCA."""
        sizes = self.numbers.sizes(normal[:, : self.parts[0]])
        units = sizes.square().mean(dim=0).sqrt().clamp_min(1e-3)
        factors = min(_MOST_FACTORS, sizes.shape[1] // 2, 1 + len(sizes) // _ROWS_FOR_A_FACTOR)
        _, lengths, axes = torch.svd_lowrank(sizes / units, factors)
        variances = lengths.square() / len(sizes)
        left = (sizes / units).square().mean(dim=0).sum() - variances.sum()
        noise = (left / (sizes.shape[1] - factors)).clamp_min(1e-3)
        shrunk = axes * (1 - noise / variances.clamp_min(noise))  # noise times the precision is I - shrunk @ axes.T
        own_share = (shrunk * axes).sum(dim=1)
        torch.mm(shrunk / units[:, None], axes.T * units / (1 - own_share), out=self.regression.data)

    def forward(self, features: Tensor) -> Tensor:
        """(rows, columns) logits, with the numbers first. A gap is never wrong."""
        sizes, is_gap, of_numbers, of_categories = self.described(features)
        terms = torch.cat([of_numbers.flatten(1), of_categories.flatten(1)], dim=1)
        for_numbers, for_categories, forecasts, trust = self.read(terms).split(self.outputs, dim=-1)
        misses = missed(sizes - self.by_regression(sizes), *forecasts.unflatten(-1, (3, -1)).unbind(dim=-2))
        numbers = _weighed(of_numbers, for_numbers) + misses
        categories = _weighed(of_categories, for_categories)
        categories = categories + nn.functional.softplus(trust + 0.5) * self._surprises(terms, of_categories)
        return torch.cat([torch.where(is_gap > 0, NEVER_WRONG, numbers), categories], dim=-1) + self.prior

    def by_feature(self, of_cells: Tensor) -> Tensor:
        """For the numbers and the one-hot features. A categorical cell's value is spread evenly over its block."""
        sizes = [1] * self.parts[0] + self.categories.sizes
        cells = [cell for cell, size in enumerate(sizes) for _ in range(size)]
        return (of_cells / torch.tensor(sizes).to(of_cells)).index_select(1, torch.tensor(cells).to(of_cells.device))

    def described(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The numbers' sizes and which are gaps, and the terms of the numbers and of the categories."""
        values, one_hot, marks = features.split(self.parts, dim=1)
        is_gap, sizes = marks @ self.marks, self.numbers.sizes(values)
        return sizes, is_gap, self.numbers(values, sizes, is_gap), self.categories(one_hot)

    def by_regression(self, sizes: Tensor) -> Tensor:
        """Each number's size, as the other numbers forecast it."""
        return sizes @ self.regression - sizes * self.regression.diagonal(dim1=-2, dim2=-1).unsqueeze(-2)

    def _surprises(self, terms: Tensor, of_categories: Tensor) -> Tensor:
        """-log of each category's chance, by a logistic regression on the other columns."""
        if not self.terms[1]:
            return terms[:, :0]
        weights = (3 * self.choice * self.other_terms).movedim(-3, -1)  # (copies), columns, choices, terms
        logits = linear(terms, weights.flatten(end_dim=-2), None).unflatten(1, weights.shape[:-1]).movedim(0, -3)
        first = of_categories[:, :, :_FORECAST_CATEGORIES]
        own = torch.cat([first, 1 - first.sum(dim=2, keepdim=True)], dim=2)
        return -(logits.log_softmax(dim=-1) * own).sum(dim=-1)


def missed(errors: Tensor, correction: Tensor, sharpness: Tensor, weight: Tensor) -> Tensor:
    """What the errors of the regression add to the logits, as under Student's distribution."""
    misses = (errors - correction) * (sharpness + 1).clamp_max(5).exp()
    return nn.functional.softplus(weight + 1) * misses.square().log1p()


def _weighed(terms: Tensor, weights: Tensor) -> Tensor:
    """The sum over each cell's terms."""
    return (weights.unflatten(-1, terms.shape[1:]) * terms).sum(dim=-1)
