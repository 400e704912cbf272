"""A mixture of Gaussians, scored with Student's tails so that one wild value does not decide."""

import torch
from torch import Tensor, nn

from ocad.networks.layers import linear

_MOST_COMPONENTS = 8
_MOST_AXES = 128
_ROUNDS = 12
_DEGREES_OF_FREEDOM = 5


class Mixture(nn.Module):
    """In a wide table it keeps to the principal axes."""

    whitening: Tensor
    """(components * axes, features). With `shift`, it takes a row to each component's own units."""
    shift: Tensor
    log_heights: Tensor

    def __init__(self, width: int, rows: int) -> None:
        super().__init__()
        self.axes = width if width <= _MOST_AXES else min(_MOST_AXES, rows)
        self.components = min(max(rows // (5 * self.axes + 20), 1), _MOST_COMPONENTS)
        self.register_buffer("whitening", torch.zeros(self.components * self.axes, width))
        self.register_buffer("shift", torch.zeros(self.components * self.axes))
        self.register_buffer("log_heights", torch.zeros(self.components))

    def fit(self, rows: Tensor) -> None:
        """By expectation maximisation, starting from the first rows, which must be in random order."""
        identity = torch.eye(self.axes)
        basis = identity if rows.shape[1] == self.axes else torch.pca_lowrank(rows, self.axes)[2]
        points = rows @ basis
        nearest = torch.cdist(points[: self.components], points).argmin(dim=0)
        shares = nn.functional.one_hot(nearest, self.components).T.float()  # (components, rows)
        for _ in range(_ROUNDS):
            sizes = shares.sum(dim=1) + 1e-3
            means = shares @ points / sizes[:, None]
            centred = points - means[:, None]
            scatter = (centred * shares[:, :, None]).mT @ centred + 0.1 * identity
            factors = torch.linalg.cholesky((scatter / (sizes[:, None, None] + 1) + 1e-3 * identity).double())
            whitening = torch.linalg.inv(factors).float()
            log_heights = (sizes / len(rows)).log() - factors.diagonal(dim1=1, dim2=2).log().sum(dim=1).float()
            shares = (log_heights[:, None] - (centred @ whitening.mT).square().sum(dim=2) / 2).softmax(dim=0)
        self.whitening, self.log_heights = (whitening @ basis.T).flatten(0, 1), log_heights
        self.shift = -(whitening @ means[:, :, None]).flatten()

    def forward(self, rows: Tensor) -> Tensor:
        """The negative log density, but for a constant."""
        return self._of_squares(self._whitened(rows).square().sum(dim=2, keepdim=True))[:, 0]

    def falls(self, rows: Tensor, steps: Tensor) -> Tensor:
        """(rows, features): by how much that falls if one feature alone takes its step."""
        whitened, whitening = self._whitened(rows), self.whitening.unflatten(0, (self.components, -1))
        squares, steps = whitened.square().sum(dim=2, keepdim=True), steps[:, None]
        slopes = torch.einsum("rca,caf->rcf", whitened, whitening)
        moved = squares + steps * (2 * slopes + steps * whitening.square().sum(dim=1))
        return self._of_squares(squares) - self._of_squares(moved.relu())

    def _whitened(self, rows: Tensor) -> Tensor:
        return linear(rows, self.whitening, self.shift).unflatten(1, (self.components, -1))

    def _of_squares(self, squares: Tensor) -> Tensor:
        """From (rows, components, cases) of squared distances."""
        tails = (self.axes + _DEGREES_OF_FREEDOM) / 2 * (squares / _DEGREES_OF_FREEDOM).log1p()
        return -(self.log_heights[:, None] - tails).logsumexp(dim=1)


def optimism(rows: Tensor) -> Tensor:
    """How much higher a mixture scores new rows than those that it was fitted to. In a wide table it can be lower."""
    is_held_out = torch.arange(len(rows)) % 5 == 4
    if not is_held_out.any():
        return torch.zeros(())
    trial = Mixture(rows.shape[1], int((~is_held_out).sum()))
    trial.fit(rows[~is_held_out])
    excess = trial(rows[is_held_out]).median() - trial(rows[~is_held_out]).median()
    return excess * 4 / 5  # it falls with the number of rows
