"""The feed-forward classifier of Zhou et al., Section 3. A positive output means normal."""

from torch import Tensor, relu

from ocad.networks.base import Network
from ocad.networks.layers import layers


def hard_tanh(x: Tensor, tau: float) -> Tensor:
    """Equation 12, with the last term that its own case split asks for: ReLU(-x/tau - 1)."""
    return relu(x / tau) - relu(x / tau - 1) - relu(-x / tau) + relu(-x / tau - 1)


class Perceptron(Network, kind="perceptron"):
    """Equation 9. `depth` counts the linear layers, the output included. With `tau`, it ends in the hard tanh."""

    def __init__(
        self, inputs: int, width: int, depth: int, activation: str, dropout: float, tau: float | None = None
    ) -> None:
        super().__init__(inputs=inputs, width=width, depth=depth, activation=activation, dropout=dropout, tau=tau)
        self.layers = layers([inputs, *[width] * (depth - 1), 1], activation, dropout)
        self.tau = tau

    def forward(self, features: Tensor) -> Tensor:
        output = self.layers(features).squeeze(1)
        return output if self.tau is None else hard_tanh(output, self.tau)

    def anomaly_score(self, features: Tensor) -> Tensor:
        # Before the hard tanh, which would tie nearly all rows.
        return -self.layers(features).squeeze(1)
