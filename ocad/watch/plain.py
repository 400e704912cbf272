"""The dataclasses of a watch's memory as plain values, and back.

Only their fields' names are stored, and their annotations say what to make of each value. So a class can be moved or
renamed, and a stored state can name no code.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from ocad.features.windows.backlog import Backlog


def plain(value: Any) -> Any:
    """What JSON can hold, with bytes and arrays as they are. A mapping is a list of pairs, for any kind of key."""
    if value is None or type(value) in (int, str, bytes, bool):
        return value
    if isinstance(value, list | tuple | set):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return [[plain(key), plain(item)] for key, item in value.items()]
    if is_dataclass(value):
        return {name: plain(getattr(value, name)) for name in _stored_fields(value)}
    if isinstance(value, Backlog):
        return value.tables()
    if isinstance(value, np.generic):
        return value.item()
    return None if callable(value) else value


def restored(stored: Any, kind: Any) -> Any:
    """Of the annotation `kind`."""
    return _restorer(kind)(stored)


def _stored_fields(kind: Any) -> list[str]:
    """The others are caches."""
    return [field.name for field in fields(kind) if field.init]


@cache
def _restorer(kind: Any) -> Callable[[Any], Any]:
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if isinstance(kind, TypeVar):
        return _restorer(kind.__bound__)
    if origin in (UnionType, Union):
        return lambda stored: None if stored is None else restored(stored, _member(parts, stored))
    if is_dataclass(origin):
        return _of_dataclass(origin)
    if origin in (dict, OrderedDict, Mapping):
        key, item = map(_restorer, parts)
        mapping = OrderedDict if origin is OrderedDict else dict
        return lambda stored: mapping((key(first), item(second)) for first, second in stored)
    if origin is tuple and Ellipsis not in parts:
        return lambda stored: tuple(map(restored, stored, parts))
    if origin in (list, set, tuple):
        return lambda stored: origin(map(_restorer(parts[0]), stored))
    if origin in (float, Backlog) or (isinstance(origin, type) and issubclass(origin, Enum)):
        return origin
    return lambda stored: stored


def _of_dataclass(kind: Any) -> Callable[[Any], Any]:
    annotations = get_type_hints(kind)

    def restore(stored: Any) -> Any:
        if isinstance(stored, kind):  # as a migration may leave it
            return stored
        return kind(**{name: restored(item, annotations[name]) for name, item in stored.items()})

    return restore


def _member(kinds: tuple[Any, ...], stored: Any) -> Any:
    """Of several dataclasses, the one that has these fields."""
    kinds = tuple(kind for kind in kinds if kind is not NoneType)
    if len(kinds) == 1:
        return kinds[0]
    return next(kind for kind in kinds if stored.keys() <= set(_stored_fields(get_origin(kind) or kind)))
