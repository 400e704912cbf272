"""The list of doubtful cells: where each is, what it holds, what was expected, and the chance that it is wrong."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from ocad.encoding.cells import CellEncoder
from ocad.errors import InputError
from ocad.features.digests import is_digest
from ocad.masking import masked
from ocad.networks.base import BLOCK_ROWS
from ocad.networks.checker import Checker
from ocad.scoring.expected import expected
from ocad.scoring.precision import full_precision
from ocad.scoring.scored import Scored
from ocad.scoring.trained import Trained
from ocad.tables.cells import is_gap
from ocad.tables.names import loosely

MORE_LIKELY_WRONG = 0.5
COLUMNS = ("row", "line", "column", "value", "expected", "probability")
_SOURCE = "source"


@dataclass(frozen=True)
class CellKeys:
    min_probability: float = MORE_LIKELY_WRONG
    names_source: bool = False
    """Whether the list says in which file each cell is, as it must if there may be several."""


class DoubtfulCells:
    """Of one stream. `keep` is the key of `ocad-score`."""

    def __init__(self, trained: Trained, keys: CellKeys, keep: Sequence[str]) -> None:
        encoder, network = trained.encoder, trained.scorer.network
        if not (isinstance(encoder, CellEncoder) and isinstance(network, Checker)):
            if trained.expects_values:
                raise InputError("This detector is of an earlier form of cells, which lists none. Train it again.")
            raise InputError("cells needs a detector that was trained with model=cells.")
        if trained.stage.features:
            raise InputError(
                "cells lists the cells of a table as it stands, and this detector judges features that it works out.\n"
                "Train without data.time, data.window and data.entity."
            )
        self._trained, self._encoder, self._network, self._keys = trained, encoder, network, keys
        self._keep, self._plain, self.count = keep, set(map(loosely, keep)), 0

    def among(self, scored: Scored) -> pa.RecordBatch:
        """In the order of their rows. An allowed row has none."""
        chances = self._chances(scored.values)
        if "silenced" in scored:
            chances[scored["silenced"] == 1] = -1
        rows, indices = np.nonzero(chances > self._keys.min_probability)
        values, mends = np.empty((2, len(rows)), object)
        for index in np.unique(indices):
            these = indices == index
            values[these], mends[these] = self._texts(scored, rows[these], index)
        ours = [
            *(scored.batch[name].take(rows) for name in ("row", "line")),
            pa.array(self._encoder.names, pa.string()).take(indices),
            pa.array(values, pa.string()),
            pa.array(mends, pa.string()),
            pa.array(chances[rows, indices].round(4)),
        ]
        columns = dict(zip(COLUMNS, ours, strict=True))
        if self._keys.names_source:
            columns[_SOURCE] = scored.batch[_SOURCE].take(rows)
        for name in self._keep:
            columns[f"input_{name}" if name in (*COLUMNS, _SOURCE) else name] = scored.cells[name].take(rows)
        self.count += len(rows)
        return pa.record_batch(columns)

    @torch.inference_mode()
    @full_precision()
    def _chances(self, values: np.ndarray) -> np.ndarray:
        """(rows, columns)."""
        features = self._trained.scorer.placed(self._encoder.encode(values).features)
        chances = torch.cat([self._network.chances(block) for block in features.split(BLOCK_ROWS)])
        return np.asarray(chances.cpu().double().numpy()[:, np.argsort(self._encoder.cells)])

    def _texts(self, scored: Scored, rows: np.ndarray, index: int) -> list[list[str]]:
        """Of these cells of one column, as they are written and as they should be."""
        assert scored.input
        name = self._encoder.names[index]
        written = scored.input.text(name).take(rows).fill_null("").to_pylist()
        indices = np.full(len(rows), index)
        values, are_sure = expected(self._trained, scored.values, rows, indices, written, is_quick=False)
        spelt = {value: self._as_written(scored, index, value) for value in np.unique(values[are_sure])}
        mends = [spelt[value] if is_sure else "" for value, is_sure in zip(values, are_sure, strict=True)]
        if loosely(name) in self._plain or self._encoder.columns[index].is_scalar:
            return [written, mends]
        return [[masked(text, name) for text in texts] for texts in (written, mends)]

    def _as_written(self, scored: Scored, index: int, value: float) -> str:
        """As a row nearby writes it, with its unit or its leading zeros, or else as the detector knows it."""
        assert scored.input
        column, usage = self._encoder.columns[index], self._encoder.usages[index]
        if len(alike := np.flatnonzero(scored.values[index] == value)):
            text = str(scored.input.text(column.name)[int(alike[0])].as_py() or "").strip()
        elif usage.holds_numbers:
            text = column.text(value).replace(".", "," if scored.input.decimal == "comma" else ".")
        else:
            name = column.text(value)
            spellings = () if column.has_secrets else column.spellings
            text = next((each.strip() for each, category in spellings if category == name), name)
        return "" if is_gap(text) or is_digest(text) else text
