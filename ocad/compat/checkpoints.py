"""Checkpoints of earlier releases, as today's."""

import json
from collections.abc import Mapping
from typing import Any

from ocad.compat.former_graded import has_level_network, upgrade_network
from ocad.compat.inputs import upgraded_checkpoint
from ocad.compat.run_folders import DEFAULT_GROUP_WEIGHTS, has_group_weights
from ocad.encoding import Encoder
from ocad.encoding.stored import encoder_from_json
from ocad.errors import InputError
from ocad.features.stage import Stage
from ocad.features.stored import stage_from_json

_GROUPED_PIECES = (
    *("cells", "new values", "stray values", "gaps", "changes", "disagreement", "residual", "ratio", "isolation"),
    *("mixture", "remoteness", "activity", "extremes"),
)


def has_former_network(checkpoint: Mapping[str, Any]) -> bool:
    """Whether it is of a `graded` that nothing can train any more."""
    network = json.loads(checkpoint.get("ocad", "{}")).get("network")
    has_two_views = "network.compressed.near" in checkpoint["state_dict"]
    return has_two_views or bool(network and has_level_network(network))


def has_former_cells(checkpoint: Mapping[str, Any]) -> bool:
    """Whether it is of `cells` from before that had folds and votes. It loads and scores, but nothing trains it."""
    return bool(json.loads(checkpoint.get("ocad", "{}")).get("network", {}).get("kind") == "cells")


def inputs_of(checkpoint: Mapping[str, Any]) -> tuple[Encoder, Stage] | None:
    """What its network was trained for, even if that cannot be loaded any more."""
    if "ocad" not in checkpoint:
        return None
    entry = upgraded_checkpoint(json.loads(checkpoint["ocad"]))
    return encoder_from_json(entry["encoder"]), stage_from_json(entry["stage"])


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    if has_former_network(checkpoint):
        raise InputError(
            "This checkpoint is of an earlier form of graded, with the level network, and cannot be loaded.\n"
            "Its run's detector.safetensors still scores. To train, start without the checkpoint."
        )
    if "ocad" not in checkpoint:
        _split_monitor(checkpoint.get("callbacks", {}))
        return
    entry = upgraded_checkpoint(json.loads(checkpoint["ocad"]))
    if network := entry.get("network"):
        upgrade_network(network, checkpoint["state_dict"])
        keywords = checkpoint.get("hyper_parameters", {})
        if network["kind"] == "graded_2" and has_group_weights(keywords):
            _ungroup(keywords, network["settings"]["weights"])
    checkpoint["ocad"] = json.dumps(entry)


def _split_monitor(callbacks: dict[str, Any]) -> None:
    """In run folders of version 1, one callback did the work of two."""
    if monitor := callbacks.pop("Monitor", None):
        best = {name: monitor[f"best_{name}"] for name in ("epoch", "loss", "weights")}
        callbacks["BestEpoch"] = best | {"waited": len(monitor["history"]) - best["epoch"]}
        callbacks["History"] = {"epochs": monitor["history"]}


def _ungroup(keywords: dict[str, Any], piece_weights: dict[str, float]) -> None:
    """`pieces` takes the place of `weights`, and gives each piece the weight that it had."""
    del keywords["levels"]
    pieces = {name: weight for name, weight in (keywords.get("pieces") or {}).items() if name != "level"}
    if list(keywords.pop("weights")) != DEFAULT_GROUP_WEIGHTS:
        pieces |= dict.fromkeys(_GROUPED_PIECES, 0.0) | piece_weights
    keywords["pieces"] = pieces or None
