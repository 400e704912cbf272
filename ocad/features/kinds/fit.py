"""Learn the slots of a column's messages: the places in which plain words vary, while all else stays the same."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ocad.features.kinds.kinds import MessageKinds
from ocad.features.kinds.shapes import (
    BEFORE_PROGRAMS,
    MASK,
    MOST_SLOTS,
    checksum_of,
    pieces_of,
    shapes_of,
    without_users,
)
from ocad.masking import masked_cells

MOST_SHAPES = 20_000
"""Kinds are learnt from so many, as they come. Later messages may fit those kinds all the same."""
_FEWEST_VALUES = 4  # fewer are more often outcomes, such as opened and closed


class _Template(NamedTuple):
    pieces: tuple[str, ...]
    """As `pieces_of` gives them."""
    slots: int = 0

    @property
    def words(self) -> tuple[str, ...]:
        return self.pieces[1::2]

    def with_slot(self, word: int) -> "_Template":
        return _Template((*self.pieces[: 2 * word + 1], MASK, *self.pieces[2 * word + 2 :]), self.slots | 1 << word)


def fit_kinds(messages: Iterable[pa.Array]) -> MessageKinds:
    shapes = _distinct_shapes(messages)
    templates = set(map(_template, shapes.to_pylist(), without_users(shapes).to_pylist())) - {_Template(("",))}
    while (merged := _merged(templates)) != templates:
        templates = merged
    patterns = {(len(each.words), each.slots) for each in templates}
    checksums = {checksum_of("".join(each.pieces), each.slots) for each in templates}
    in_order = sorted(patterns, key=lambda pattern: (pattern[0], pattern[1].bit_count(), pattern[1]))
    return MessageKinds(tuple(in_order), tuple(sorted(checksums)))


def _distinct_shapes(messages: Iterable[pa.Array]) -> pa.Array:
    """Of the messages without their secrets."""
    examples: dict[str, str] = {}
    for cells in messages:
        shapes = shapes_of(cells).dictionary_encode()
        firsts = np.unique(shapes.indices.to_numpy(), return_index=True)[1][:MOST_SHAPES]
        for shape, example in zip(shapes.dictionary[:MOST_SHAPES].to_pylist(), cells.take(firsts), strict=True):
            if len(examples) == MOST_SHAPES:
                break
            if shape not in examples:
                examples[shape] = example.as_py()
    return shapes_of(masked_cells(pa.array(examples.values(), pa.string()), ""))


def _template(shape: str, nameless: str) -> _Template:
    """With a slot for each user that it names, so that later messages need not be searched for those."""
    template, named = _Template(tuple(pieces_of(nameless))), pieces_of(shape)
    if len(named) == len(template.pieces):
        for word, (kept, written) in enumerate(zip(template.words[:MOST_SLOTS], named[1::2], strict=False)):
            if kept != written:
                template = template.with_slot(word)
    return template


def _merged(templates: set[_Template]) -> set[_Template]:
    """Those that differ in one word alone become one, if there are enough of them. The largest such sets go first."""
    alike = defaultdict(set)
    for template in templates:
        for word in _may_vary(template):
            alike[template.with_slot(word)].add(template)
    left, merged = set(templates), set()
    candidates = [each for each in alike if len(alike[each]) >= _FEWEST_VALUES or each in templates]
    for general in sorted(candidates, key=lambda each: (-len(alike[each]), each)):
        members = alike[general] & left
        if len(members) >= _FEWEST_VALUES or general in templates:
            left -= members
            merged.add(general)
    return left | merged


def _may_vary(template: _Template) -> Iterator[int]:
    """A kind keeps at least as many words as it has slots, and the program that it names."""
    words = template.words
    fixed = sum(word != MASK for word in words)
    for at, word in enumerate(words[:MOST_SLOTS]):
        is_program = at > 0 and words[at - 1] in BEFORE_PROGRAMS.split()
        if not template.slots >> at & 1 and not is_program and fixed - (word != MASK) > template.slots.bit_count():
            yield at
