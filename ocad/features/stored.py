"""A stage as detector files and checkpoints hold it."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ocad.features.packets import PacketFeatures
from ocad.features.stage import Stage
from ocad.features.windows import Windows


def stage_to_json(stage: Stage) -> dict[str, Any]:
    if isinstance(stage, Windows):
        return {"packets": asdict(PacketFeatures()), "windows": asdict(stage)}
    return {"packets": asdict(stage), "windows": None}


def stage_from_json(stored: Mapping[str, Any]) -> Stage:
    """A detector on single rows always takes captures too, since its rows may have been extracted from one."""
    if stored.get("windows"):
        return Windows.from_json(stored["windows"])
    return PacketFeatures(**stored["packets"])
