"""Settings are keyword arguments: a signature holds their defaults, and its annotations their limits."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache, wraps
from os import PathLike, fspath
from typing import Annotated, Any, ParamSpec, Self, TypeVar, get_origin

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, validate_call

from ocad.errors import InputError, suggestion

P = ParamSpec("P")
T = TypeVar("T")

PATH_KEYS = ("root", "train", "test", "anomalies", "feedback", "feedback_from", "start_from")


_signature = cache(inspect.signature)  # each job's config asks for the same ones dozens of times


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("input should be a number")
    return value


_Integer = Annotated[int, BeforeValidator(_not_a_flag)]
_Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_a_flag)]

Count = Annotated[_Integer, Field(ge=1)]
Natural = Annotated[_Integer, Field(ge=0)]
Positive = Annotated[_Number, Field(gt=0)]
NonNegative = Annotated[_Number, Field(ge=0)]
Fraction = Annotated[_Number, Field(gt=0, lt=1)]
Share = Annotated[_Number, Field(gt=0, le=1)]
Weight = Annotated[_Number, Field(ge=0, le=1)]
FractionOrZero = Annotated[_Number, Field(ge=0, lt=1)]
PathName = Annotated[str, BeforeValidator(lambda value: fspath(value) if isinstance(value, PathLike) else value)]


class SettingError(InputError):
    """An impossible setting. Whoever knows the config's layout puts the section's name before `key`."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key, self.problem = key, problem

    def __str__(self) -> str:
        return f"{self.key}{self.problem}"

    def within(self, section: str) -> Self:
        return type(self)(f"{section}.{self.key}", self.problem)


class ForeignKeyError(SettingError):
    """A key for a sampler, a loss or a peer that this one does not have. Another in the same sweep may have it."""


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Check a function's keyword arguments against its annotations, and raise a `SettingError` for a bad one."""
    validated = validate_call(config=ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True))(function)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return validated(*args, **kwargs)
        except ValidationError as error:
            first = error.errors()[0]
            key = str(first["loc"][0])
            if first["type"] == "unexpected_keyword_argument":
                raise SettingError(key, " is not a known setting.") from None
            reason = first["msg"].removeprefix("Value error, ")
            value = f"={_shown(kwargs[key])}" if key in kwargs else ""
            raise SettingError(key, f"{value}: {reason[0].lower()}{reason[1:]}.") from None

    return call


def _shown(value: object) -> str:
    """It may be a whole table."""
    first, *others = str(value).splitlines() or [""]
    return f"{first[:60]}..." if others else first


def choose(key: str, choice: str | T, options: Mapping[str, T]) -> T:
    """The option with this name. Anything but a name is the caller's own option, and passes through."""
    if not isinstance(choice, str):
        return choice
    if choice not in options:
        raise SettingError(key, f"={choice} is unknown. {suggestion(choice, options)}")
    return options[choice]


def check_own_keys(
    prefix: str,
    owner: str,
    function: Callable[..., Any],
    keys: Mapping[str, Any],
    positional: int = 0,
    given: Collection[str] = (),
) -> list[inspect.Parameter]:
    """Refuse `keys` that the function lacks, that break its limits, or that leave a parameter without a value.

    It returns the parameters that follow the `positional` ones.

    Args:
        prefix: The key below which they are set, such as `sampler_args`.
        given: The further parameters that ocad itself fills in.
    """
    parameters = list(inspect.signature(function).parameters.values())[positional:]
    named = {each.name: each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    for key, value in keys.items():
        if key in named:
            _check_limits(f"{prefix}.{key}", named[key].annotation, value)
        elif not takes_any:
            known = [name for name in named if name not in given]
            advice = suggestion(key, known) if known else "It has none."
            raise ForeignKeyError(f"{prefix}.{key}", f" is not a key of {owner}. {advice}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in (*keys, *given):
            raise SettingError(f"{prefix}.{name}", f" has no value, and {owner} needs one.")
    return parameters


def name_of(function: Callable[..., Any]) -> str:
    """An object that can be called goes by its class."""
    return str(getattr(function, "__name__", type(function).__name__))


def _check_limits(key: str, annotation: Any, value: Any) -> None:
    if get_origin(annotation) is not Annotated:  # it states none
        return
    try:
        TypeAdapter(annotation).validate_python(value, strict=True)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ").lower()
        raise SettingError(key, f"={value}: {reason}.") from None


def defaults(cls: type, changed_only: bool = False) -> dict[str, Any]:
    """The default of each keyword that `cls` takes or hands on, or of those in which it differs from its base class."""
    found: dict[str, Any] = {}
    for base in (each for each in cls.__mro__ if "__init__" in vars(each)):
        parameters = _signature(vars(base)["__init__"]).parameters.values()
        own = {each.name: each.default for each in parameters if each.default is not each.empty}
        found = own | found
        if all(each.kind is not each.VAR_KEYWORD for each in parameters):
            break
    return {key: found[key] for key in own if found[key] != own[key]} if changed_only else found


class FollowsRecipe:
    """The one merge of a model's recipe and a caller's keys: the recipe decides what the caller left out."""

    _chosen: frozenset[str]
    _followed: frozenset[str] = frozenset()

    def __new__(cls, *_: Any, **keys: Any) -> Self:
        instance = super().__new__(cls)
        instance._chosen = frozenset(keys)
        return instance

    def follow(self, recipe: Mapping[str, Any], section: str) -> None:
        """What an earlier recipe changed, and this one does not, goes back to its default."""
        own = {key.partition(".")[2]: value for key, value in recipe.items() if key.startswith(f"{section}.")}
        for key in self._followed.union(own) - self._chosen:
            setattr(self, key, own.get(key, defaults(type(self))[key]))
        self._followed = frozenset(own)


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings under their dotted keys."""
    for key, value in config.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def is_under(key: str, others: Iterable[str]) -> bool:
    """Whether it is one of the others, or below one."""
    return any(key == other or key.startswith(f"{other}.") for other in others)


def flat_without(config: Mapping[str, Any], left_out: Iterable[str]) -> dict[str, Any]:
    """Flattened, without these keys and all below them."""
    prefixes = tuple(f"{key}." for key in left_out)
    return {key: value for key, value in flatten(config) if not f"{key}.".startswith(prefixes)}


def plain_key(key: str) -> str:
    """Only letters, digits and underscores can be filtered, sorted and grouped by everywhere in wandb."""
    plain = re.sub(r"[^A-Za-z0-9_]", "_", key)
    return f"_{plain}" if plain[:1].isdigit() else plain
