"""A sampler with all that it asks for: its own keys, the real rows and the network."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from ocad.encoding import Encoder
from ocad.errors import InputError
from ocad.networks import Network
from ocad.sampling import SAMPLERS, Sampler
from ocad.settings import check_own_keys, choose, name_of

_ON_OFFER = ("normal", "seen", "network")
_POSITIONAL = 3  # the encoder, the count and the generator


@dataclass(frozen=True)
class BoundSampler:
    name: str
    function: Sampler
    """With its own keys bound."""
    wants: frozenset[str]
    """Which of `normal`, `seen` and `network` it names."""
    needs_seen: bool
    """Whether it names `seen` without a default, and so cannot do without such rows."""

    @classmethod
    def of(cls, sampler: str | Sampler, keys: Mapping[str, Any] | None) -> Self:
        """A key that it would not take is refused."""
        bound = partial(choose("sampler", sampler, SAMPLERS), **keys or {})
        name = name_of(bound.func)
        parameters = check_own_keys(
            "sampler_args", f"the sampler {name}", bound.func, bound.keywords, _POSITIONAL, _ON_OFFER
        )
        wanted = [each for each in parameters if each.name in _ON_OFFER and each.name not in bound.keywords]
        needs_seen = any(each.name == "seen" and each.default is each.empty for each in wanted)
        return cls(name, bound, frozenset(each.name for each in wanted), needs_seen)

    def draw(
        self,
        encoder: Encoder,
        real: Mapping[str, Tensor],
        network: Network | None,
        count: int,
        generator: torch.Generator,
    ) -> Tensor:
        """`real` has those of the rows `normal` and `seen` that it wants."""
        if not count:
            return torch.empty(0, encoder.width, device=generator.device)
        if self.needs_seen and not len(real["seen"]):
            raise InputError(
                f"The sampler {self.name} needs known anomalies, and this run has none.\n"
                "Name their groups in data.seen, or pass data.known=10 'data.seen=[known]'."
            )
        if "network" not in self.wants:
            rows = self.function(encoder, count, generator, **real)
        elif network is None:
            raise InputError(f"The sampler {self.name} needs a network in training. Choose another data.sampler.")
        else:
            with _lending(network):
                rows = self.function(encoder, count, generator, **real, network=network)
        if not isinstance(rows, Tensor) or rows.shape != (count, encoder.width):
            found = f"the shape {tuple(rows.shape)}" if isinstance(rows, Tensor) else f"a {type(rows).__name__}"
            raise InputError(f"The sampler {self.name} returned {found}, not a tensor of ({count}, {encoder.width}).")
        if rows.is_cpu and rows.sum().isnan():  # on a GPU, looking would make each step wait
            raise InputError(f"The sampler {self.name} returned NaN.")
        return rows.detach().to(generator.device, torch.float32)


@contextmanager
def _lending(network: Network) -> Iterator[None]:
    """Without dropout, and with gradients for the rows alone, so that a sampler cannot disturb the training step."""
    modes = {module: module.training for module in network.modules()}
    learning = [weight for weight in network.parameters() if weight.requires_grad]
    network.eval().requires_grad_(False)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        for module, was_training in modes.items():
            module.training = was_training
        for weight in learning:
            weight.requires_grad_(True)
