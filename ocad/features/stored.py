"""A stage as detector files, checkpoints and a watch's state hold it: its fields, of which `kind` names its class."""

from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any

from pydantic import TypeAdapter

from ocad.features.stage import Stage

STORED = {
    "packets": "ocad.features.packets:PacketFeatures",
    "records": "ocad.features.records:Records",
    "windows": "ocad.features.windows:Windows",
    "surprises": "ocad.features.context.surprises:Surprises",
}
"""The class of each kind. It is imported only when it is needed, since the last one brings a compiler with it."""


@cache
def _adapter(kind: str) -> TypeAdapter[Stage]:
    return TypeAdapter(resolve_name(STORED[kind]))


def stage_to_json(stage: Stage) -> dict[str, Any]:
    kind = getattr(stage, "kind", None)
    if kind not in STORED or resolve_name(STORED[kind]) is not type(stage):
        raise TypeError(f"{type(stage).__name__} is not in STORED, so it would not come back from a file.")
    return _adapter(kind).dump_python(stage)


def stage_from_json(stored: Mapping[str, Any]) -> Stage:
    return _adapter(stored["kind"]).validate_python(stored)
