"""The settings that a search may try, from Hydra's `interval`, `choice` and `range`, and which to try next.

Optuna's study is rebuilt from the trials for each proposal. So nothing needs a database, which a cluster's file system
may not be able to lock, and a search that was stopped goes on as it would have.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal, Self

import numpy as np
import optuna
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, ValueType
from omegaconf import DictConfig, OmegaConf
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from ocad.errors import InputError
from ocad.evaluation.summary import names_data_set

Point = dict[str, Any]
"""A value for each searched key. That of a choice is its text, as it would stand on a command line."""
_DIGITS = 4
_LISTS = (ValueType.SIMPLE_CHOICE_SWEEP, ValueType.GLOB_CHOICE_SWEEP)
Sampler = Literal["tpe", "random"]
RANDOM_TRIALS = 5
"""Those that TPE starts from. Optuna's usual ten would be half of a typical search."""
_MODELLED_DRAWS, _RANDOM_DRAWS = 10, 1000


@dataclass(frozen=True)
class Space:
    distributions: Mapping[str, BaseDistribution]
    fixed: Sequence[str]
    repeats: Mapping[str, Sequence[str]]
    """Seeds and data sets are not searched. Every trial runs with each, and is judged by their mean."""

    @classmethod
    def of(cls, overrides: Sequence[Override], config: DictConfig) -> Self:
        distributions, fixed, tables, seeds = {}, [], {}, [str(config.seed)]
        for each in overrides:
            key = each.key_or_group
            if not each.is_sweep_override():
                fixed.append(f"{each.get_key_element()}={each.get_value_element_as_str()}")
            elif names_data_set(key) and each.value_type in _LISTS:
                tables[each.get_key_element()] = list(each.sweep_string_iterator())
            elif key != "seed":
                distributions[each.get_key_element()] = _distribution(each, OmegaConf.select(config, key))
            elif each.is_discrete_sweep():
                seeds = list(each.sweep_string_iterator())
            else:
                raise InputError(f"{each.input_line}: a search does not choose seeds. List some, as in seed=0,1,2.")
        if not distributions:
            raise InputError(
                "search=optuna has nothing to search. Pass experiment=search, or give keys a range, as in\n"
                "'model.width=tag(log,interval(32,1024))' 'model.loss=choice(hinge,logistic)'"
            )
        return cls(distributions, fixed, tables | {"seed": seeds})

    @property
    def jobs_in_a_trial(self) -> int:
        return math.prod(map(len, self.repeats.values()))

    def jobs(self, point: Point) -> list[list[str]]:
        fixed = [each for each in self.fixed if not each.startswith("seed=")]
        repeats = (dict(zip(self.repeats, values, strict=True)) for values in product(*self.repeats.values()))
        return [[*fixed, *as_overrides(point | repeat)] for repeat in repeats]

    def rounded(self, point: Point) -> Point:
        """To values that a person can type, and that make a readable folder name."""
        rounded = dict(point)
        for key, each in self.distributions.items():
            if isinstance(each, FloatDistribution):
                rounded[key] = min(max(float(f"{point[key]:.{_DIGITS}g}"), each.low), each.high)
        return rounded

    def probes(self) -> list[Point]:
        """A few points, among which each key has both its ends, or each of its choices."""
        values = {key: _ends(each) for key, each in self.distributions.items()}
        first, last = ({key: each[end] for key, each in values.items()} for end in (0, -1))
        neighbours = [first | {key: value} for key, each in values.items() for value in each[1:]]
        return [first, last, *(point for point in neighbours if point != last)]

    def fractions_between_whole_ends(self) -> dict[str, tuple[float, float]]:
        return {
            key: (each.low + 0.5, each.high - 0.5)
            for key, each in self.distributions.items()
            if isinstance(each, FloatDistribution) and each.low.is_integer() and each.high.is_integer()
        }

    def with_whole_numbers(self, key: str) -> Self:
        floats: Any = self.distributions[key]
        whole = IntDistribution(int(floats.low), int(floats.high), log=floats.log)
        return replace(self, distributions={**self.distributions, key: whole})

    def description(self) -> dict[str, str]:
        return {key: ", ".join(map(str, _ends(each))) + _scale(each) for key, each in self.distributions.items()}


def as_overrides(point: Point) -> list[str]:
    return [f"{key}={value}" for key, value in point.items()]


def _distribution(override: Override, usual: Any) -> BaseDistribution:
    """Hydra reads `interval(2, 8)` as floats. It means whole numbers here if the key usually has one."""
    sweep = override.value()
    try:
        if isinstance(sweep, IntervalSweep):
            low, high, log = sweep.start or 0, sweep.end or 0, "log" in sweep.tags
            if type(sweep.start) is int or (type(usual) is int and low == int(low) and high == int(high)):
                return IntDistribution(int(low), int(high), log=log)
            return FloatDistribution(low, high, log=log)
        if isinstance(sweep, RangeSweep) and isinstance(steps := sweep.range(), range) and steps:
            return IntDistribution(min(steps[0], steps[-1]), max(steps[0], steps[-1]), step=abs(steps.step))
        return CategoricalDistribution(list(dict.fromkeys(override.sweep_string_iterator())))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{override.input_line} cannot be searched: {error}") from None


def _ends(distribution: Any) -> list[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    return [distribution.low, distribution.high]


def _scale(distribution: Any) -> str:
    if isinstance(distribution, CategoricalDistribution):
        return ""
    return " (log)" if distribution.log else f" (step {distribution.step or 0})"


def propose(
    space: Space,
    tried: Sequence[tuple[Point, float | None]],
    count: int,
    sampler: Sampler,
    seed: int,
    running: Sequence[Point] = (),
) -> list[Point]:
    """Up to `count` points that are neither `tried` nor `running`. There are fewer if the space has no more."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    own_seed = int(np.random.SeedSequence([seed, len(tried) + len(running)]).generate_state(1)[0])
    random = RandomSampler(own_seed)
    first = _tpe(own_seed) if sampler == "tpe" else random
    study = optuna.create_study(direction="maximize")
    for point, value in tried:
        state = TrialState.FAIL if value is None else TrialState.COMPLETE
        trial = optuna.create_trial(state=state, value=value, params=point, distributions=dict(space.distributions))
        study.add_trial(trial)
    for point in running:
        trial = optuna.create_trial(state=TrialState.RUNNING, params=point, distributions=dict(space.distributions))
        study.add_trial(trial)
    known, new = [*(point for point, _ in tried), *running], list[Point]()
    # Among few choices TPE keeps coming back to its best, and then chance has to find the rest.
    draws = [first] * _MODELLED_DRAWS + [random] * _RANDOM_DRAWS
    while len(new) < count and (found := _draw(study, space, draws, [*known, *new])):
        new.append(found)
    return new


def _tpe(seed: int) -> TPESampler:
    """The liar takes a running trial for a bad one, or all that start together would be alike. Optuna 4 has it off."""
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        return TPESampler(n_startup_trials=RANDOM_TRIALS, constant_liar=True, seed=seed)


def _draw(study: optuna.Study, space: Space, samplers: Sequence[BaseSampler], taken: Sequence[Point]) -> Point | None:
    """The trial is left running, which steers TPE's next draw away from it."""
    for sampler in samplers:
        study.sampler = sampler
        trial = study.ask(dict(space.distributions))
        point = space.rounded({key: trial.params[key] for key in space.distributions})
        if point not in taken:
            return point
        study.tell(trial, state=TrialState.FAIL)
    return None
