"""Run folders of earlier releases."""

import logging
from collections.abc import Mapping
from typing import Any

DEFAULT_GROUP_WEIGHTS = [1.0, 1.0, 2.0, 0.25]
_DEFAULT_LEVELS = 8
_KNOWN_WEIGHT = 0.5
_TWO_VIEWS_DEFAULTS = {  # then, and now
    "model.width": (256, 128),
    "model.prototypes": (2048, 4096),
    "model.learning_rate": (2e-3, 4e-3),
    "model.contamination": (None, 0.0),
    "data.anomaly_ratio": (1.0, 0.03),
    "data.batch_size": (1024, 256),
    "data.epoch_steps": (100, 50),
    "trainer.max_epochs": (8, 4),
}
_GONE = {"model.weights", "model.pieces.level"}
_MOVED_SCHEDULE = ("ocad.models.optimising.Cosine", "ocad.models.schedules.Cosine")
_CELLS, _DEFAULT_FOLDS = "ocad.models.cells.CellClassifier", 4
_OF_FIXED_SCHEDULE = ("ocad.models.graded.GradedClassifier", _CELLS)

Changes = dict[str, tuple[Any, Any]]
"""For each key, its stored value and the one that is asked for."""

log = logging.getLogger(__name__)


def may_be_same_rows(stored: str, present: str) -> bool:
    """A fingerprint that names no stage is from before rows had context or features of their text."""
    if "." in stored:
        return stored == present
    rows, _, stage = present.partition(".")
    if stage in ("Context", "Surprises", "Records"):
        log.warning("An earlier ocad made other features of these rows, so it is not checked that they are unchanged.")
        return True
    return stored == rows


def has_group_weights(model: Mapping[str, Any]) -> bool:
    """Whether these are the keys of `graded`, or of a subclass, from when it had `weights` and `levels`."""
    return {"width", "depth", "levels", "prototypes", "weights", "dropout"} <= model.keys()


def former_model(model: Mapping[str, Any]) -> str | None:
    """Its name, if a run with these keys may have a checkpoint from which today's model cannot go on."""
    if has_group_weights(model):
        return "graded"
    return "cells" if model.get("_target_") == _CELLS and "folds" not in model else None


def with_todays_keys(config: dict[str, Any]) -> dict[str, Any]:
    """A stored run, as the command that gives the same result today would describe it."""
    if not config or not _is_from_before_protocols(config):
        return config
    data, model = dict(config.get("data") or {}), dict(config.get("model") or {})
    if data.get("known") == 0 and "data.known" not in config.get("swept", ()):
        data["known"] = None
    if "normal_weight" in model or str(model.get("_target_")).endswith(".shallow.Svm"):
        model["known_weight"] = None if _has_both_kinds_of_anomaly(data) else _KNOWN_WEIGHT
    return config | {"data": data, "model": model}


def _is_from_before_protocols(config: Mapping[str, Any]) -> bool:
    return "protocol" not in config.get("choices", {})


def _has_both_kinds_of_anomaly(data: Mapping[str, Any]) -> bool:
    has_synthetic = not data.get("seen") if data.get("anomaly_ratio") is None else data["anomaly_ratio"]
    return bool(has_synthetic and (data.get("seen") or data.get("anomalies") or data.get("feedback")))


def upgraded_config(config: dict[str, Any]) -> dict[str, Any]:
    """A key that is gone stays only if the run had chosen or swept its value, which sets it apart from others."""
    config = with_todays_keys(config)
    model = dict(config.get("model") or {})
    if not has_group_weights(model):
        return config
    for key, default in (("levels", _DEFAULT_LEVELS), ("weights", DEFAULT_GROUP_WEIGHTS)):
        if model[key] == default and f"model.{key}" not in config.get("swept", ()):
            del model[key]
    return config | {"model": model}


def real_changes(config: Mapping[str, Any], changes: Changes, is_finished: bool) -> Changes:
    """Of the differences to this stored run, those that its own command, without the keys that are gone, lacks.

    Today's `graded` cannot go on with a run whose evidence such a key weighed, so only a finished one is the same.
    """
    changes = {key: pair for key, pair in changes.items() if not _is_no_change(config, key, *pair)}
    if is_finished and changes and has_group_weights(config.get("model") or {}) and changes.keys() <= _GONE:
        keys = " and ".join(f"{key}={stored}" for key, (stored, _) in changes.items())
        log.warning("A finished run has %s, which ocad no longer takes. It is kept, unless overwrite=true.", keys)
        return {}
    return changes


def _is_no_change(config: Mapping[str, Any], key: str, stored: Any, asked: Any) -> bool:
    if (stored, asked) == _MOVED_SCHEDULE:
        return True
    if _is_from_before_protocols(config) and (key, asked) in (("model.known_weight", None), ("data.known", 0)):
        return stored in (None, _KNOWN_WEIGHT)  # the command, or a user's own YAML, still spells it as it did then
    model = config.get("model") or {}
    if former_model(model) == "cells":
        return (key, asked) == ("model.folds", _DEFAULT_FOLDS)
    if not has_group_weights(model):
        return False
    if "contamination" not in model and (stored, asked) == _TWO_VIEWS_DEFAULTS.get(key):
        return True
    if key == "model.weights":
        return bool(stored == DEFAULT_GROUP_WEIGHTS)
    return key == "model.levels" or (key == "model.pieces.level" and stored == 0)


def ran_out_of_epochs(config: Mapping[str, Any], metrics: Mapping[str, Any]) -> bool:
    """For a status without `cut_off`. A run that converged in its very last epoch counts too."""
    has_fixed_schedule = config.get("model", {}).get("_target_") in _OF_FIXED_SCHEDULE
    epochs = metrics.get("epochs")
    return bool(epochs) and epochs == config.get("trainer", {}).get("max_epochs") and not has_fixed_schedule
