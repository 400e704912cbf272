"""How wrong a number would look if it had other values, at a small part of the cost of scoring each such row."""

import torch
from torch import Tensor, nn

from ocad.networks.cells import Cells, missed
from ocad.networks.layers import Linears, linear

_CELLS_AT_ONCE = 256


def has_hidden_layer(network: Cells) -> bool:
    return len(network.read) > 1


def logits_if(network: Cells, features: Tensor, rows: Tensor, cells: Tensor, tried: Tensor) -> Tensor:
    """(pairs, values): the first copy's logit for each pair of a row and a number, with each value in its place.

    `tried` is (values, numbers). A row's first layer is worked out once, and only the changed number's part of it
    again. Of the last layer, only that number's outputs are.
    """
    first, *middle, last = network.read
    assert isinstance(first, Linears)
    assert isinstance(last, Linears)
    sizes, _, of_numbers, of_categories = network.described(features)
    terms = torch.cat([of_numbers.flatten(1), of_categories.flatten(1)], dim=1)
    hidden = linear(terms, first.weight[0].T, first.bias[0, 0])
    by_regression = network.by_regression(sizes)[0]

    tried_sizes = network.numbers.sizes(tried)
    tried_terms = network.numbers(tried, tried_sizes, torch.zeros_like(tried)).transpose(0, 1)
    reading = first.weight[0, : network.terms[0]].unflatten(0, of_numbers.shape[1:])  # (numbers, terms, width)
    weights, biases = (_outputs_by_number(network, each[0]) for each in (last.weight, last.bias))

    found = []
    for row, cell in zip(rows.split(_CELLS_AT_ONCE), cells.split(_CELLS_AT_ONCE), strict=True):
        own_terms = tried_terms[cell]  # (pairs, values, terms)
        changed = torch.baddbmm(hidden[row, None], own_terms - of_numbers[row, cell][:, None], reading[cell])
        changed = _through_first_copy(middle, changed.flatten(0, 1)).view_as(changed)
        for_terms, forecasts = torch.baddbmm(biases[cell], changed, weights[cell]).split([own_terms.shape[2], 3], dim=2)
        errors = tried_sizes.T[cell] - by_regression[row, cell][:, None]
        found.append((for_terms * own_terms).sum(dim=2) + missed(errors, *forecasts.unbind(dim=2)))
    return torch.cat(found) + network.prior


def _outputs_by_number(network: Cells, outputs: Tensor) -> Tensor:
    """From (inputs, outputs) to (numbers, inputs, a weight for each term and the three parts of a forecast)."""
    for_numbers, _, forecasts, _ = outputs.split(network.outputs, dim=1)
    parts = for_numbers.unflatten(1, (network.parts[0], -1)), forecasts.unflatten(1, (3, -1)).mT
    return torch.cat(parts, dim=2).transpose(0, 1).contiguous()


def _through_first_copy(stack: list[nn.Module], rows: Tensor) -> Tensor:
    for layer in stack:
        rows = linear(rows, layer.weight[0].T, layer.bias[0, 0]) if isinstance(layer, Linears) else layer(rows)
    return rows
