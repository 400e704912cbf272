"""A column whose cells are lists of numbers becomes columns: one for each position, if all are equally long."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.tables.cells import are_gaps, as_text, holds_text, parse_numbers
from ocad.tables.chunk import Chunk, Role
from ocad.tables.names import check_width, unique_names

VARYING = 0
"""As a length: such lists give their lowest and highest number, and how many they have."""
_SUMMARY = ("lowest", "highest", "n_items")
_AS_TEXT = r"(?i)^\s*\[\s*(?:(?:[-+0-9.e]+|nan|none|null|-?inf|-?infinity)(?:[,\s]+|\]\s*$))+\]?\s*$"
_SURELY_A_VECTOR = 8  # numbers. Among such lists, an odd one is damaged

log = logging.getLogger(__name__)


def vector_length(column: pa.Array) -> int | None:
    """`VARYING` for lists of numbers that are no vectors, and None for any other cells."""
    if _entries(column[:0]) is None:
        return None
    cells = column.filter(~_are_empty(column))
    if not len(cells) or (first := _entries(cells[:1])) is None or first.null_count:
        return None
    counts = np.bincount(pc.list_value_length(_entries(cells)).fill_null(0).to_numpy())
    length = int(counts.argmax())
    if length > 1 and counts[length] >= (0.9 if length >= _SURELY_A_VECTOR else 1) * len(cells):
        return length
    return None if counts[0] else VARYING


def entry_names(name: str, length: int) -> list[str]:
    parts = _SUMMARY if length == VARYING else range(length)
    return [f"{name}.{part}" for part in parts]


def with_vectors_opened(chunk: Chunk, lengths: Mapping[str, int]) -> Chunk:
    lengths = {name: length for name, length in lengths.items() if name in chunk.names}
    if not lengths:
        return chunk
    check_width(len(chunk.names) + sum(lengths.values()) - len(lengths), chunk.source)
    chunk, matrices = chunk.read_sound(partial(_matrices, lengths))
    names, columns, declared = [], [], dict(chunk.declared)
    for name, column in zip(chunk.names, chunk.batch.columns, strict=True):
        if name in lengths:
            names += (entries := entry_names(name, lengths[name]))
            columns += list(np.ascontiguousarray(matrices[name].T))
            declared |= dict.fromkeys(entries, Role.NUMBER)
        else:
            names.append(name)
            columns.append(column)
    return replace(chunk, batch=pa.record_batch(columns, names=unique_names(names)), declared=declared)


def _matrices(lengths: Mapping[str, int], chunk: Chunk) -> dict[str, np.ndarray]:
    matrices = {}
    for name, length in lengths.items():
        matrix, fits = _matrix(chunk.batch[name], length)
        if len(misfits := np.flatnonzero(~fits & ~_are_empty(chunk.batch[name]))):
            if not chunk.is_occasional(entry_names(name, length)[0]):
                advice = "To take any cell, train with the column in data.categorical or data.drop."
                fault = "is no list of numbers" if length == VARYING else f"is not a list of {length:,} numbers"
                raise chunk.bad_cells(name, misfits, f"{fault}, as the others are.\n{advice}")
            log.warning("Key %s, which most records lack, has values that are no such lists. They count as gaps.", name)
        matrices[name] = matrix
    return matrices


def _matrix(column: pa.Array, length: int) -> tuple[np.ndarray, np.ndarray]:
    """And which cells are such lists."""
    matrix, lists = np.full((len(column), length or len(_SUMMARY)), np.nan), _entries(column)
    if lists is None:
        return matrix, np.zeros(len(column), bool)
    sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
    fits = sizes > 0 if length == VARYING else sizes == length
    numbers, bad = parse_numbers(lists.filter(fits).flatten(), None)
    starts = sizes[fits].cumsum() - sizes[fits]
    if length != VARYING:
        matrix[fits] = numbers.reshape(-1, length)
    elif fits.any():
        matrix[fits] = np.c_[np.fmin.reduceat(numbers, starts), np.fmax.reduceat(numbers, starts), sizes[fits]]
    fits[np.flatnonzero(fits)[np.searchsorted(starts, bad, "right") - 1]] = False
    return matrix, fits


def _entries(column: pa.Array) -> pa.Array | None:
    """Lists, with null for a cell that is none of numbers. Text may be JSON, or as NumPy prints an array."""
    kind = column.type
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return column if pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type) else None
    if not holds_text(column):
        return None
    inner = pc.ascii_trim(pc.replace_substring(column, ",", " "), "[] \t\n")
    return pc.ascii_split_whitespace(pc.if_else(pc.match_substring_regex(column, _AS_TEXT), inner, None))


def _are_empty(column: pa.Array) -> np.ndarray:
    if pa.types.is_nested(column.type) and _entries(column[:0]) is not None:
        return np.asarray(pc.equal(pc.list_value_length(column), 0).fill_null(True))
    starts = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(as_text(column).fill_null(""), 0, 20))
    return np.asarray(are_gaps(starts) | np.asarray(pc.equal(starts, "[]")))
