"""A record with objects and lists in it, as a row of cells."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ocad.masking import is_secret
from ocad.tables.options import ReadOptions

Record = dict[str, str | None]
Cells = Iterator[tuple[str, Any]]


class Number(str):
    """As JSON wrote it, so that no digit is lost."""

    __slots__ = ()


DECODER = json.JSONDecoder(parse_float=Number, parse_int=Number, parse_constant=Number)
OBJECT_START = re.compile(r'^\s*(?:\[\s*)?\{\s*["}]')
"""Of an object, or of a list of them."""
_JOURNAL_KEY = "__REALTIME_TIMESTAMP"


def decoded(text: str) -> Any:
    """None if it is not JSON."""
    try:
        return DECODER.decode(text)
    except (json.JSONDecodeError, RecursionError):
        return None


class Flattening:
    """Nested keys are joined with points. A text or a list stays whole if it is asked for, and none of its parts."""

    def __init__(self, options: ReadOptions) -> None:
        self.stems = {name[: point.start()] for name in options.named for point in re.finditer(r"\.", name)}
        self._whole, self._opens_lists = set(options.named) - self.stems, options.conventions.opens_lists

    def __call__(self, record: Mapping[str, Any]) -> Record:
        if _JOURNAL_KEY in record and self._opens_lists:
            record = {key: _journal_text(value) for key, value in record.items()}
        return {name: _text(value) for name, value in self.cells(record, "")}

    def cells(self, record: Mapping[Any, Any], prefix: str) -> Cells:
        """Their values keep their types."""
        for key, value in record.items():
            name = f"{prefix}{key}"
            if isinstance(value, str) and "{" in value and name not in self._whole and OBJECT_START.match(value):
                inner = decoded(value)
                value = inner if isinstance(inner, dict) or (inner and self._opens_lists) else value
            if isinstance(value, dict):
                yield from self.cells(value, f"{name}.")
            elif isinstance(value, list):
                yield from self._of_list(value, name)
            else:
                yield name, value

    def _of_list(self, items: list[Any], name: str) -> Cells:
        """A list of numbers keeps its brackets, since only all records together show whether it is a vector."""
        if not self._opens_lists:
            yield name, ",".join(map(str, items))
        elif any(map(_is_number, items)) and all(item is None or _is_number(item) for item in items):
            yield name, f"[{', '.join(map(str, items))}]"
        elif not all(isinstance(item, dict) for item in items) or (items and name in self._whole):
            yield name, ",".join(map(str, items))
        elif items:
            yield from self._of_objects(items, name)

    def _of_objects(self, items: list[dict[str, Any]], name: str) -> Cells:
        """Their order says little, so all items share each column. Of numbers it has the highest."""
        values = defaultdict(list)
        for item in items:
            for inner, value in self.cells(_by_its_name(item), f"{name}."):
                if value is not None:
                    values[inner].append(value)
        for inner, each in values.items():
            if all(map(_is_number, each)):
                yield inner, max(each, key=float)
                if len(each) > 1:
                    yield f"{name}.lowest{inner.removeprefix(name)}", min(each, key=float)
            else:
                yield inner, _merged(each)
        yield f"{name}.n_items", len(items)


def _by_its_name(item: dict[str, Any]) -> dict[str, Any]:
    """Tags and headers are written as `{"name": "Host", "value": "a"}`. A secret must never lose its name."""
    keys = {str(key).lower(): key for key in item}
    for lower, of_value in keys.items():
        stem = lower.removesuffix("value")
        of_name = keys.get(f"{stem}name", keys.get(f"{stem}key")) if stem != lower else None
        name = item.get(of_name or "")
        if of_name and isinstance(name, str) and (len(item) == 2 or is_secret(name)):
            return {key: each for key, each in item.items() if key not in (of_name, of_value)} | {name: item[of_value]}
    return item


def _merged(values: list[Any]) -> Any:
    """The share of flags that are true, or else all different values."""
    if len(texts := sorted(set(map(str, values)))) == 1:
        return values[0]
    return sum(values) / len(values) if all(isinstance(value, bool) for value in values) else ",".join(texts)


def _is_number(value: Any) -> bool:
    return isinstance(value, Number | int | float) and not isinstance(value, bool)


def _journal_text(value: Any) -> Any:
    """systemd's journal writes a text that has a control character as the list of its bytes."""
    if isinstance(value, list) and all(map(_is_number, value)):
        with suppress(ValueError):
            return bytes(map(int, value)).decode(errors="backslashreplace")
    return value


def _text(value: Any) -> str | None:
    """JSON allows lone surrogates, and Arrow does not."""
    if value is None:
        return None
    text = str(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
