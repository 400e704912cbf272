"""Encoders as JSON."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from ocad.encoding.cells import CellEncoder
from ocad.encoding.encoder import Encoder


def encoder_to_json(encoder: Encoder) -> dict[str, Any]:
    stored: dict[str, Any] = _adapter(isinstance(encoder, CellEncoder)).dump_python(encoder)
    return stored


def encoder_from_json(stored: Mapping[str, Any]) -> Encoder:
    return _adapter("usages" in stored).validate_python(stored)


@cache
def _adapter(is_of_cells: bool) -> TypeAdapter[Encoder]:
    return TypeAdapter(CellEncoder if is_of_cells else Encoder)
