"""A stage as detector files, checkpoints and a watch's state hold it: its fields, of which `kind` names its class."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, get_args

from pydantic import Field, TypeAdapter

from ocad.features.context import Context
from ocad.features.packets import PacketFeatures
from ocad.features.records import Records
from ocad.features.stage import Stage
from ocad.features.windows import Windows

StoredStage = PacketFeatures | Records | Windows | Context


@cache
def _adapter() -> TypeAdapter[Stage]:
    return TypeAdapter(Annotated[StoredStage, Field(discriminator="kind")])


def stage_to_json(stage: Stage) -> dict[str, Any]:
    if type(stage) not in get_args(StoredStage):
        raise TypeError(f"{type(stage).__name__} is not in StoredStage, so it would not come back from a file.")
    return _adapter().dump_python(stage)


def stage_from_json(stored: Mapping[str, Any]) -> Stage:
    return _adapter().validate_python(stored)
