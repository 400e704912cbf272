"""Where the records stand in a JSON value."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from ocad.errors import InputError, listing
from ocad.tables.nested import Flattening
from ocad.tables.options import ReadOptions

_DEEPEST_LIST = 8
_JUDGED_RECORDS = 100
_THEMSELVES = "."  # as jq writes it

log = logging.getLogger(__name__)
KeyPath = tuple[str, ...]


def keys_to_records(first: Any, is_alone: bool, source: str, options: ReadOptions) -> KeyPath:
    """The way to the list that a file's values wrap, judged by the first. There is none if they are records themselves.

    An order with its items looks like a page of results with its links. So among several values, one counts as a
    wrapper only if it holds nothing else, or if its list has the columns that are asked for.
    """
    lists = dict(_lists(first, ())) if isinstance(first, dict) and options.records != _THEMSELVES else {}
    if chosen := [keys for keys in lists if ".".join(keys) == options.records]:
        return chosen[0]
    flattened = Flattening(replace(options, named=()))
    try:
        own = flattened(_without(first, lists)) if lists else {}
        inner = {keys: _names(items, flattened) for keys, items in lists.items()}
    except RecursionError:
        return ()
    named = {*options.named, *options.first_keys}
    asked = {keys: len(names.intersection(named)) for keys, names in inner.items()}
    within = (f"{'.'.join(keys)}.{name}" for keys, names in inner.items() for name in names)
    asked_here = len({*own, *map(".".join, lists), *within}.intersection(named))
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
    if meant and own and not asked[meant[0]]:
        log.warning(
            "%s: its rows are the list %s, without %s. If each object is one row, pass %srecords=%s",
            *(source, ".".join(meant[0]), listing(own, most=3), options.section, _THEMSELVES),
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


def _names(items: list[Any], flattened: Flattening) -> set[str]:
    records = (item for item in islice(items, _JUDGED_RECORDS) if isinstance(item, dict))
    return {name for record in records for name in flattened(record)}
