"""Which settings to try next.

Optuna's study is rebuilt from the trials for each proposal. So nothing needs a database, which a cluster's file system
may not be able to lock, and a search that was stopped goes on as it would have.
"""

import warnings
from collections.abc import Sequence
from typing import Literal

import numpy as np
import optuna
from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from ocad.runs.search.space import Point, Space

Sampler = Literal["tpe", "random"]
RANDOM_TRIALS = 5
"""Those that TPE starts from. Optuna's usual ten would be half of a typical search."""
_MODELLED_DRAWS, _RANDOM_DRAWS = 10, 1000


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
