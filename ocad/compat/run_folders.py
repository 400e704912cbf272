"""Run folders of earlier releases."""

import json
import logging
from collections.abc import Mapping
from typing import Any

FORMER_GRADED_DEFAULTS = {  # then, and now
    "model.width": (256, 128),
    "model.prototypes": (2048, 4096),
    "model.learning_rate": (2e-3, 4e-3),
    "model.contamination": (None, 0.0),
    "data.anomaly_ratio": (1.0, 0.03),
    "data.batch_size": (1024, 256),
    "data.epoch_steps": (100, 50),
    "trainer.max_epochs": (8, 4),
}
_OF_FIXED_SCHEDULE = ("ocad.models.graded.GradedClassifier", "ocad.models.cells.CellClassifier")


log = logging.getLogger(__name__)


def may_be_same_rows(stored: str, present: str) -> bool:
    """A fingerprint that names no stage is from before rows had context or features of their text."""
    if "." in stored:
        return stored == present
    rows, _, stage = present.partition(".")
    if stage in ("Context", "Records"):
        log.warning("An earlier ocad made other features of these rows, so it is not checked that they are unchanged.")
        return True
    return stored == rows


def is_former_graded(config: Mapping[str, Any]) -> bool:
    """Today's network cannot go on from the checkpoint of such a run."""
    model = config.get("model", {})
    return model.get("_target_") == "ocad.models.graded.GradedClassifier" and "contamination" not in model


def ran_out_of_epochs(config: Mapping[str, Any], metrics: Mapping[str, Any]) -> bool:
    """For a status without `cut_off`. A run that converged in its very last epoch counts too."""
    has_fixed_schedule = config.get("model", {}).get("_target_") in _OF_FIXED_SCHEDULE
    epochs = metrics.get("epochs")
    return bool(epochs) and epochs == config.get("trainer", {}).get("max_epochs") and not has_fixed_schedule


def weights_without_cells(checkpoint: Mapping[str, Any]) -> dict[str, float] | None:
    """The pieces' weights, if this is a checkpoint of `graded` from before it had a cell classifier."""
    settings = json.loads(checkpoint.get("ocad", "{}")).get("network", {}).get("settings", {})
    weights = settings.get("weights")
    return weights if isinstance(weights, dict) and not settings.get("layout") else None


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """One callback did the work of two."""
    callbacks = checkpoint.get("callbacks", {})
    if "ocad" not in checkpoint and (monitor := callbacks.pop("Monitor", None)):
        best = {name: monitor[f"best_{name}"] for name in ("epoch", "loss", "weights")}
        callbacks["BestEpoch"] = best | {"waited": len(monitor["history"]) - best["epoch"]}
        callbacks["History"] = {"epochs": monitor["history"]}
