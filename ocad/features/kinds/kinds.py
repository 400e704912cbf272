"""The kinds that training has shown, and the kind of any message by those."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocad.masking import masked_cells
from ocad.tables.mentions import name_users


@dataclass(frozen=True)
class MessageKinds:
    """It holds no text, and so neither a name nor a secret."""

    patterns: tuple[tuple[int, int], ...]
    """A number of words, and a bit for each of those that is a slot. They are in the order in which they are tried."""
    checksums: tuple[int, ...]
    """Of the kinds, in ascending order."""

    def of(self, messages: pa.Array) -> pa.DictionaryArray:
        """A message that fits no kind keeps all its words but secrets and users. A gap has no kind."""
        kinds, are_known = self._matched(messages)
        if are_known.all():
            return kinds
        others = messages.filter(~are_known)
        if (without_secrets := masked_cells(others, "")) is others:
            return kinds
        # A secret is known by the text around it, which its kind may no longer have.
        safe = self._matched(without_secrets)[0].dictionary_decode()
        return pc.replace_with_mask(kinds.dictionary_decode(), pa.array(~are_known), safe).dictionary_encode()

    def _matched(self, messages: pa.Array) -> tuple[pa.DictionaryArray, np.ndarray]:
        from ocad.features.kinds.shapes import shapes_of, with_slots, without_users  # they bring a compiler with them

        shapes = shapes_of(messages).dictionary_encode()
        texts, are_known = with_slots(shapes.dictionary, *self._arrays)
        others = np.flatnonzero(~are_known)
        if len(others := others[np.asarray(name_users(texts.take(others)))]):
            named, are_known[others] = with_slots(without_users(texts.take(others)), *self._arrays)
            texts = pc.replace_with_mask(texts, pa.array(np.isin(np.arange(len(texts)), others)), named)
        kinds, codes = texts.dictionary_encode(), shapes.indices.to_numpy()
        is_gap = np.asarray(pc.equal(texts, ""))
        positions = pa.array(kinds.indices.to_numpy()[codes], mask=is_gap[codes])
        return pa.DictionaryArray.from_arrays(positions, kinds.dictionary), (are_known | is_gap)[codes]

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.patterns, np.int64).reshape(-1, 2), np.array(self.checksums, np.int64)
