"""The folder of each job of a sweep."""

import hashlib
import re
from collections.abc import Sequence
from functools import partial

from omegaconf import OmegaConf

_LONGEST_NAME = 150


def job_name(swept: Sequence[str], overrides: Sequence[str]) -> str:
    """Such as `model.width-119_seed-0`: free of what Hydra or a shell would want quoted."""
    given = {key: value.lower() if value in ("True", "False") else value for key, value in _given(overrides).items()}
    name = "_".join(f"{key}-{given.get(key, 0)}" for key in dict.fromkeys([*(k for k in swept if k != "seed"), "seed"]))
    safe = re.sub(r"[^A-Za-z0-9_.+-]+", "+", name)
    if safe == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{safe[:_LONGEST_NAME]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def name_jobs(swept: Sequence[str], fixed: Sequence[str], seed: int) -> None:
    """Hydra hands its resolvers to the workers, so these reach every job."""

    def name(overrides: Sequence[str]) -> str:
        # Another sweeper may keep its space in a config of its own, and then its keys first show here.
        unannounced = [key for key in _given(overrides) if key not in (*fixed, *swept, "search.trial")]
        return job_name([*swept, *unannounced], [f"seed={seed}", *overrides])

    OmegaConf.register_new_resolver("job_name", name, replace=True)
    OmegaConf.register_new_resolver("swept", partial(list, swept), replace=True)


def _given(overrides: Sequence[str]) -> dict[str, str]:
    return {key.lstrip("+"): value for key, _, value in (override.partition("=") for override in overrides)}
