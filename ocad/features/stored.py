"""A stage as detector files and checkpoints hold it."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, fields
from functools import partial
from typing import Any

from ocad.features.context import Context
from ocad.features.habits import Habits
from ocad.features.packets import PacketFeatures
from ocad.features.records import Records
from ocad.features.secret_entities import without_secret_entities
from ocad.features.stage import Stage
from ocad.features.windows import Windows

_OF_CLOCKS = ("is_utc", "knows_files")
_OPTIONAL = (
    *_OF_CLOCKS,
    *("zone", "has_dates", "text", "is_usually_positive"),
    *("slow", "expected", "trained_records", "lateness", "describes", "fingerprint_prefix"),
)


def _without_unused(optional: Collection[str], settings: list[tuple[str, Any]]) -> dict[str, Any]:
    """A row's fingerprint takes in its stage, so a stage that uses no newer setting must be written as it was."""
    return {key: value for key, value in settings if value or key not in optional}


def stage_to_json(stage: Stage) -> dict[str, Any]:
    if isinstance(stage, Context):
        measures = {"levels": stage.levels, "counts": stage.counts, "watched": stage.watched}
        habits = {field.name: getattr(stage.habits, field.name) for field in fields(Habits)}
        return stage_to_json(stage.inner) | {"context": measures | habits}
    if isinstance(stage, Windows):
        entity = stage.entity if len(stage.entity) > 1 else next(iter(stage.entity), None)
        windows = asdict(stage, dict_factory=partial(_without_unused, _OPTIONAL)) | {"entity": entity}
        return {"packets": asdict(PacketFeatures()), "windows": windows}
    if isinstance(stage, Records):
        return {"records": asdict(stage, dict_factory=partial(_without_unused, _OF_CLOCKS))}
    return {"packets": asdict(stage), "windows": None}


def stage_from_json(stored: Mapping[str, Any]) -> Stage:
    """A detector on plain rows always takes captures too, since its rows may have been extracted from one."""
    inner: Records | Windows
    if stored.get("windows"):
        inner = Windows.from_json(stored["windows"])
    elif stored.get("records"):
        inner = Records.from_json(stored["records"])
    else:
        return PacketFeatures(**stored["packets"])
    if not (context := stored.get("context")):
        return inner
    levels, counts, watched = (tuple(context[key]) for key in ("levels", "counts", "watched"))
    return without_secret_entities(Context(inner, levels, counts, watched, Habits.from_json(context)))
