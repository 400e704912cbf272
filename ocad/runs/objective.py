"""The figure by which a sweeper may choose among settings. It never comes from the test rows, and higher is better."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ocad.errors import InputError, listing
from ocad.evaluation.summary import COLUMN_KEYS, picks_rows
from ocad.runs.config import Settings
from ocad.runs.folder import RunFolder, identity
from ocad.settings import is_under

VALIDATION = ("val_auroc", "val_aupr")
DEVELOPMENT = ("dev_aupr", "dev_mean_aupr", "dev_worst_aupr", "dev_mean_auroc", "dev_worst_auroc")
OBJECTIVES = (*DEVELOPMENT, *VALIDATION)
_ON_TEST_ROWS = {"aupr", "auroc", "aupr_trapezoid", "recall", "precision", "f1", "fpr", "accuracy"}
_SHAPE_SYNTHETIC_ROWS = {"data.sampler", "data.sampler_args", "data.max_rows", *COLUMN_KEYS}


@dataclass(frozen=True)
class Candidate:
    """What a job's settings and data say about the figures that it will have."""

    settings: Settings
    has_development: bool
    has_network: bool
    validation_anomalies: tuple[bool, bool]
    """Whether there are synthetic ones, and whether seen ones."""
    fits_all: bool = False


def objective_of(folder: RunFolder, name: str) -> float | None:
    """Of the weights that the run kept. None unless it finished."""
    if not folder.is_finished:
        return None
    return folder.metrics().get(name) if name in DEVELOPMENT else folder.status().get("validation", {}).get(name)


def returned_objective(folder: RunFolder) -> float:
    """What a job hands to Hydra. NaN is what Optuna and Ax take for a failed trial."""
    figures = [objective_of(folder, name) for name in ("dev_aupr", "val_auroc")]
    return next((figure for figure in figures if figure is not None), math.nan)


def check_name(wanted: str) -> None:
    choices = f"Choose from auto, {listing(OBJECTIVES)}."
    if wanted in _ON_TEST_ROWS or wanted.replace("_", ".").replace("/", ".").partition(".")[0] in ("test", "groups"):
        raise InputError(
            f"search.objective={wanted} is measured on the test rows, which would then flatter the winner.\n{choices}"
        )
    if wanted.endswith("_loss"):
        raise InputError(f"search.objective={wanted}: a loss's scale changes with the model and its keys.\n{choices}")
    if wanted not in ("auto", *OBJECTIVES):
        raise InputError(f"search.objective={wanted} is unknown. {choices}")


def choose_objective(wanted: str, candidates: Sequence[Candidate]) -> str:
    """The objective that compares these jobs with each other. If there is none, the error says why."""
    configs = [identity(each.settings.config) for each in candidates]
    keys = dict.fromkeys(key for config in configs for key in config)
    changed = [key for key in keys if len({repr(config.get(key)) for config in configs}) > 1]
    for key in changed:
        if picks_rows(key):
            raise InputError(
                f"The trials differ in {key.removesuffix('._target_')}, so they would be measured on different rows.\n"
                "To judge each trial by its mean over several data sets, list them as a,b,c without choice()."
            )
    if any(each.fits_all for each in candidates):
        raise InputError(
            "Under protocol=published this model fits on all rows, which leaves none to judge a trial on.\n"
            "Search under the default protocol, and then train the winner under the published one."
        )
    have_development = {each.has_development for each in candidates}
    if wanted == "auto":
        wanted = "dev_aupr" if True in have_development else "val_auroc"
    if wanted in DEVELOPMENT and False in have_development:
        raise InputError(
            f"{wanted} needs labelled anomalies among the training rows that no trial trains on, and "
            f"{'some' if True in have_development else 'these'} trials have none.\n"
            "A table keeps its anomalies among them only with a data.test, and a suite with data.known."
        )
    if wanted in VALIDATION and (problem := _why_validation_fails(candidates, changed)):
        raise InputError(
            f"{wanted} cannot compare these trials: {problem}.\n"
            "dev_aupr can, if the training rows have labelled anomalies that are not in data.seen."
        )
    return wanted


def _why_validation_fails(candidates: Sequence[Candidate], changed: Sequence[str]) -> str | None:
    if not all(each.has_network for each in candidates):
        return "a baseline has no validation"
    if not all(any(each.validation_anomalies) for each in candidates):
        return "with data.anomaly_ratio=0 and nothing seen, validation has no anomalies"
    if len({each.validation_anomalies for each in candidates}) > 1:
        return "only some of them are validated against synthetic rows"
    for key in changed:
        if is_under(key, _SHAPE_SYNTHETIC_ROWS):
            return f"they differ in {key}, and with it in the synthetic rows that they are validated against"
    return None
