"""A sampler with all that it asks for: its own keys, the normal rows and the network."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Self, get_origin

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from ocad.encoding import Encoder
from ocad.errors import InputError, suggestion
from ocad.networks import Network
from ocad.sampling import SAMPLERS, Sampler
from ocad.settings import SettingError, choose

_ON_OFFER = ("normal", "network")
_POSITIONAL = 3  # the encoder, the count and the generator


@dataclass(frozen=True)
class BoundSampler:
    name: str
    function: Sampler
    """With its own keys bound."""
    wants: frozenset[str]
    """Which of `normal` and `network` it names."""

    @classmethod
    def of(cls, sampler: str | Sampler, keys: Mapping[str, Any] | None) -> Self:
        """A key that it would not take is refused."""
        bound = partial(choose("sampler", sampler, SAMPLERS), **keys or {})
        name = getattr(bound.func, "__name__", type(bound.func).__name__)
        parameters = list(inspect.signature(bound.func).parameters.values())
        own = {each.name: each for each in parameters[_POSITIONAL:]}
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        for key, value in bound.keywords.items():
            if key in own:
                _check_value(own[key], value)
            elif not takes_any:
                known = [each for each in own if each not in _ON_OFFER]
                advice = suggestion(key, known) if known else "It has none."
                raise SettingError(f"sampler_args.{key}", f" is not a key of the sampler {name}. {advice}")
        for key, each in own.items():
            is_required = each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
            if is_required and key not in (*bound.keywords, *_ON_OFFER):
                raise SettingError(f"sampler_args.{key}", f" has no value, and the sampler {name} needs one.")
        return cls(name, bound, frozenset(each for each in _ON_OFFER if each in own and each not in bound.keywords))

    def draw(
        self, encoder: Encoder, normal: Tensor, network: Network | None, count: int, generator: torch.Generator
    ) -> Tensor:
        if not count:
            return torch.empty(0, encoder.width, device=generator.device)
        given = {"normal": normal} if "normal" in self.wants else {}
        if "network" not in self.wants:
            rows = self.function(encoder, count, generator, **given)
        elif network is None:
            raise InputError(f"The sampler {self.name} needs a network in training. Choose another data.sampler.")
        else:
            with _lending(network):
                rows = self.function(encoder, count, generator, **given, network=network)
        if not isinstance(rows, Tensor) or rows.shape != (count, encoder.width):
            found = f"the shape {tuple(rows.shape)}" if isinstance(rows, Tensor) else f"a {type(rows).__name__}"
            raise InputError(f"The sampler {self.name} returned {found}, not a tensor of ({count}, {encoder.width}).")
        if rows.is_cpu and rows.sum().isnan():  # on a GPU, looking would make each step wait
            raise InputError(f"The sampler {self.name} returned NaN.")
        return rows.detach().to(generator.device, torch.float32)


def _check_value(parameter: inspect.Parameter, value: Any) -> None:
    if get_origin(parameter.annotation) is not Annotated:  # it states no limits
        return
    try:
        TypeAdapter(parameter.annotation).validate_python(value, strict=True)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ").lower()
        raise SettingError(f"sampler_args.{parameter.name}", f"={value}: {reason}.") from None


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
