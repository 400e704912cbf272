"""Where the records stand in a JSON value, and a record as a row of cells."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from ocad.errors import InputError, listing
from ocad.tables.options import ReadOptions

DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
OBJECT_START = re.compile(r'^\s*\{\s*["}]')
_DEEPEST_LIST = 8
_JUDGED_RECORDS = 100

Record = dict[str, str | None]
KeyPath = tuple[str, ...]


def decoded(text: str) -> Any:
    """None if it is not JSON."""
    try:
        return DECODER.decode(text)
    except (json.JSONDecodeError, RecursionError):
        return None


def _object_in(text: str) -> dict[str, Any] | None:
    return decoded(text) if OBJECT_START.match(text) else None


def flattened(record: dict[str, Any], whole: Collection[str], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    """Nested keys are joined with points. So are those of an object in a text, unless that is asked for `whole`."""
    for key, value in record.items():
        name = prefix + key
        if isinstance(value, str) and "{" in value and (name not in whole or _is_opened_in(name, whole)):
            value = value if (inner := _object_in(value)) is None else inner
        if isinstance(value, dict):
            yield from flattened(value, whole, f"{name}.")
        elif value is None:
            yield name, None
        else:
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            yield name, text.encode(errors="backslashreplace").decode()


def _is_opened_in(name: str, names: Collection[str]) -> bool:
    return any(each.startswith(f"{name}.") for each in names)


def keys_to_records(first: Any, is_alone: bool, source: str, options: ReadOptions) -> KeyPath:
    """The way to the list that a file's values wrap, judged by the first. There is none if they are records themselves.

    An order with its items looks like a page of results with its links. So among several values, one counts as a
    wrapper only if it holds nothing else, or if its list has the columns that are asked for.
    """
    lists = dict(_lists(first, ())) if isinstance(first, dict) else {}
    if chosen := [keys for keys in lists if ".".join(keys) == options.records]:
        return chosen[0]
    try:
        own = dict(flattened(_without(first, lists), ())) if lists else {}
        inner = {keys: _names(items) for keys, items in lists.items()}
    except RecursionError:
        return ()
    asked = {keys: len(names.intersection(options.named)) for keys, names in inner.items()}
    asked_here = len({*own, *map(".".join, lists)}.intersection(options.named))
    if max(asked.values(), default=0) > asked_here:
        meant = [keys for keys in lists if asked[keys] == max(asked.values())]
    elif not asked_here and (is_alone or not own):
        meant = [keys for keys in lists if len(lists[keys]) * len(inner[keys]) > len(own)]
        meant = meant or [keys for keys in lists if not own or not any(lists.values())][:1]
    else:
        meant = []
    if len(meant) > 1 or (meant and options.records and not asked[meant[0]]):
        names = [".".join(keys) for keys in meant]
        raise InputError(
            f"{source} has records under {listing(names)}. Choose the list with {options.section}records={names[0]}."
        )
    return meant[0] if meant else ()


def records_under(keys: KeyPath, value: Any) -> list[Any] | None:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, list) else None


def _lists(value: dict[str, Any], keys: KeyPath) -> Iterator[tuple[KeyPath, list[Any]]]:
    for key, each in value.items():
        if isinstance(each, list) and (not each or isinstance(each[0], dict)):
            yield (*keys, key), each
        elif isinstance(each, dict) and len(keys) < _DEEPEST_LIST:
            yield from _lists(each, (*keys, key))


def _without(value: dict[str, Any], lists: Collection[KeyPath], keys: KeyPath = ()) -> dict[str, Any]:
    others = {key: each for key, each in value.items() if (*keys, key) not in lists}
    return {
        key: _without(each, lists, (*keys, key)) if isinstance(each, dict) else each for key, each in others.items()
    }


def _names(items: list[Any]) -> set[str]:
    records = (item for item in islice(items, _JUDGED_RECORDS) if isinstance(item, dict))
    return {name for record in records for name, _ in flattened(record, ())}
