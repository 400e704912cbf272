"""Synthetic anomalies for an encoding. A sampler draws on the device of the generator that it is given."""

from collections.abc import Callable

import torch
from torch import Tensor

from ocad.encoding import Encoder
from ocad.gpus import sent
from ocad.networks import Network
from ocad.settings import Count, Share

Sampler = Callable[..., Tensor]
"""Takes the encoder, a count and a generator. It is also given `normal`, `seen` and `network` if it names them."""
_BOUNDARY_QUANTILE = 0.95
_WRONG_IN_A_ROW, _LEAST_WRONG_SHARE, _MOST_WRONG_SHARE = 0.5, 0.025, 0.25
_SCALED_SHARE = 0.2


def support(encoder: Encoder, count: int, generator: torch.Generator) -> Tensor:
    """Uniform on the support (Zhou et al., Section 5.2): [0, 1], a fair coin, or one category, column by column."""
    device, scalars = generator.device, len(encoder.scalars)
    rows = torch.zeros(count, encoder.width, device=device)
    uniform = torch.rand(count, scalars, generator=generator, device=device)
    rows[:, :scalars] = torch.where(sent(torch.from_numpy(encoder.are_binary), device), uniform.round(), uniform)
    for block in encoder.blocks.values():
        rows.scatter_(1, torch.randint(block.start, block.stop, (count, 1), generator=generator, device=device), 1.0)
    return rows


def continuous(encoder: Encoder, count: int, generator: torch.Generator) -> Tensor:
    """Uniform on the whole cube, one-hot features included, as NS-NN samples."""
    return torch.rand(count, encoder.width, generator=generator, device=generator.device)


def corrupted(
    encoder: Encoder, count: int, generator: torch.Generator, *, normal: Tensor, share: Share = 0.75
) -> Tensor:
    """Normal rows in which each column is drawn anew from the support with the chance `share`, and one always is."""
    chances = torch.rand(count, len(encoder.columns), generator=generator, device=generator.device)
    is_drawn = (chances < share) | (chances == chances.amin(dim=1, keepdim=True))
    is_drawn = is_drawn.index_select(1, _positions(encoder.owners, generator.device))
    return torch.where(is_drawn, support(encoder, count, generator), _some_of(normal, count, generator))


@torch.no_grad()
def boundary(
    encoder: Encoder,
    count: int,
    generator: torch.Generator,
    *,
    normal: Tensor,
    network: Network,
    share: Share = 0.5,
    steps: Count = 1,
) -> Tensor:
    """Rows from the support, of which `share` move toward a normal row for as long as the network rejects them.

    It rejects what scores above 95% of those normal rows. Each of the `steps` tries half of the way that is left open.
    """
    rows, moved = support(encoder, count, generator), max(1, round(share * count))
    far, near = rows[:moved], _some_of(normal, moved, generator)
    way = _way(encoder, far, near, generator)
    edge = network.anomaly_score(near).sort().values[int(_BOUNDARY_QUANTILE * moved)]
    gone = far.new_zeros(moved, 1)
    for step in range(1, steps + 1):
        further = gone + 0.5**step
        gone = torch.where(network.anomaly_score(way(further))[:, None] > edge, further, gone)
    return torch.cat([way(gone), rows[moved:]])


def _way(encoder: Encoder, start: Tensor, end: Tensor, generator: torch.Generator) -> Callable[[Tensor], Tensor]:
    """The rows at some share of the way. Numbers slide, and any other column jumps at a random point of its own."""
    device = generator.device
    jumps = torch.rand(len(start), len(encoder.columns), generator=generator, device=device)
    jumps = jumps.index_select(1, _positions(encoder.owners, device))
    slides = torch.zeros(encoder.width, dtype=torch.bool)
    slides[_numeric(encoder)] = True
    slides = sent(slides, device)
    return lambda gone: start.lerp(end, torch.where(slides, gone, (gone > jumps).to(gone.dtype)))


def _some_of(rows: Tensor, count: int, generator: torch.Generator) -> Tensor:
    positions = torch.randint(len(rows), (count,), generator=generator, device=generator.device)
    return sent(rows.index_select(0, positions.to(rows.device)), generator.device)


def _numeric(encoder: Encoder) -> list[int]:
    """The positions of the features that are neither binary nor one-hot."""
    return [position for position, index in enumerate(encoder.scalars) if encoder.columns[index].kind == "numeric"]


SAMPLERS: dict[str, Sampler] = {
    "support": support,
    "continuous": continuous,
    "corrupted": corrupted,
    "boundary": boundary,
}


def shuffled(encoder: Encoder, rows: Tensor) -> Tensor:
    """Each column from a row of its own, so that every value is usual and no relation between them holds."""
    donors = torch.randint(max(len(rows), 1), (len(rows), len(encoder.columns)), device=rows.device)
    return rows.gather(0, donors.index_select(1, _positions(encoder.owners, rows.device)))


def with_wrong_cells(encoder: Encoder, normal: Tensor, donors: Tensor) -> tuple[Tensor, Tensor]:
    """The rows with some cells changed, and which those are, in the order of `encoder.cells`.

    A wrong cell has a donor's value or, if it is a number, may have its own value times a factor. Gaps stay gaps,
    and no new ones are made.
    """
    device, numbers, columns = normal.device, len(encoder.scalars), len(encoder.columns)
    owners, gaps = _positions(encoder.owners, device), slice(encoder.width - len(encoder.marked), None)
    wrong = shuffled(encoder, donors)[: len(normal)]
    has_gap = normal.new_zeros(len(normal), columns).index_add(1, owners[gaps], normal[:, gaps] + wrong[:, gaps]) > 0
    wrong[:, :numbers] = sometimes_scaled(encoder, normal[:, :numbers], wrong[:, :numbers])
    is_new = normal.new_zeros(len(normal), columns).index_add(1, owners, (wrong != normal).to(normal.dtype)) > 0
    is_wrong = (torch.rand(len(normal), columns, device=device) < wrong_share(columns)) & is_new & ~has_gap
    rows = torch.where(is_wrong.index_select(1, owners), wrong, normal)
    return rows, is_wrong.index_select(1, _positions(encoder.cells, device))


def wrong_share(columns: int) -> float:
    """Of the cells, in which training plants an error."""
    return min(max(_WRONG_IN_A_ROW / columns, _LEAST_WRONG_SHARE), _MOST_WRONG_SHARE)


def sometimes_scaled(encoder: Encoder, own: Tensor, otherwise: Tensor) -> Tensor:
    """Scaled about the column's zero, up or down, by a factor of 1.5 or more."""
    columns = [encoder.columns[index] for index in encoder.scalars]
    zeros = torch.tensor([-column.halves[0] / column.halves[1] for column in columns]).clamp(-1e6, 1e6)
    chances = torch.tensor([_SCALED_SHARE if column.kind == "numeric" else 0.0 for column in columns])
    zeros, chances = (sent(each, own.device) for each in (zeros, chances))
    exponents = torch.randn_like(own)
    scaled = zeros + (own - zeros) * (exponents + 0.4 * exponents.sign()).exp()
    return torch.where(torch.rand_like(own) < chances, scaled, otherwise)


def _positions(positions: list[int], device: torch.device) -> Tensor:
    """Indexing with the list itself would make the host wait for the device."""
    return sent(torch.tensor(positions, dtype=torch.long), device)
